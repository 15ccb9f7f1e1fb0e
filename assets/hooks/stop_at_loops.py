"""End the text as soon as it repeats a long passage of its own."""

from playground.hooks import Draft, Stop

_LONG = 60  # characters


def on_token(draft: Draft) -> Stop | None:
    text = draft.text
    return Stop() if len(text) > _LONG and text[-_LONG:] in text[:-1] else None
