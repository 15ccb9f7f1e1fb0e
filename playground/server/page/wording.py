"""Rewrite messages for the web page, with knobs' titles for their names: "Top-p" for `top_p`."""

import re

from playground.sampling.settings import KNOBS
from playground.server.page.payloads import Message

_PLAIN = "temperature|seed|stop|n|regex|grammar"  # these name a knob only where a knob's name is expected
_QUOTED = r"""(?<!\w)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_KNOB = re.compile(
    rf"{_QUOTED}|(?<![\w/.\\-])(?:(?!(?:{_PLAIN})\b)\w+"
    rf"|(?:{_PLAIN})(?=,| \(| (?:must|cannot|holds|is|are|and|has|does)\b)"
    rf"|(?<=lower )n|(?<=entry of )stop)(?![\w/-]|\.\w)"
)


def with_titles(text: str) -> str:
    """The text with knobs' names replaced by their titles, except inside quotes and paths."""
    titles = {name: knob.title for name, knob in KNOBS.items()} | {"soft_prompt": "soft prompt"}
    return _KNOB.sub(lambda found: titles.get(found[0], found[0]), text).replace(", not ''.", ", not empty.")


def reworded(message: Message) -> Message:
    """A page message with the knobs' names in its notices replaced by their titles."""
    return message | {"notices": list(map(with_titles, message["notices"]))} if "notices" in message else message
