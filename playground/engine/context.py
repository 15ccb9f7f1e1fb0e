"""The token ids that precede the generated ones: a prompt, a rendered chat, or a KoboldAI-style story's context."""

from array import array
from collections.abc import Sequence
from dataclasses import replace

from playground.engine.window import ChatWindow, ContextLengthError, Window
from playground.errors import PlaygroundError, brief
from playground.request import Prompt, Request
from playground.sampling.distribution import Ids
from playground.sampling.settings import Settings
from playground.sampling.token_sets import as_ids
from playground.story.context import assemble_with
from playground.story.scanning import Active, Scanner
from playground.tokenizer import TextDecoder, Tokenizer
from playground.tokenizer.chat import Message, chat_format

_LEFT_OUT = "World info that the model called up does not fit in the context, and was left out."
_ENOUGH_TOKENS = 8  # that a character cannot reach back into the prompt


def prompt_ids(prompt: Prompt, tokenizer: Tokenizer) -> list[int]:
    if isinstance(prompt, bytes):
        raise PlaygroundError(f"The prompt must be text or a list of token ids; decode {brief(prompt)} first.")
    return tokenizer.encode(prompt) if isinstance(prompt, str) else tokenizer.checked(prompt, "The prompt")


def start_ids(settings: Settings, tokenizer: Tokenizer) -> tuple[int, ...]:
    """The start tokens of a text, which survive truncation: the tokenizer's own, or the one that `start_token` adds."""
    return tokenizer.prefix_ids or ((tokenizer.start_id,) if settings.start_token else ())


def with_end_of_turn(request: Request, tokenizer: Tokenizer) -> Request:
    """A conversation's request with a stop string, if the template does not end an answer with an end-of-text token."""
    settings = request.settings
    stop = chat_format(tokenizer).stop if request.messages else ""
    if not stop or stop in settings.stop or settings.ignore_eos:
        return request
    return replace(request, settings=settings.but(stop=(*settings.stop, stop)))


class PromptContext:
    """The prompt's ids, or a story's memory, world info and latest turns, with token healing applied.

    A story's context changes when the model writes the keyword of a world info (lore) entry. The context depends only
    on the seed and the generated ids, so resumed runs, branches and beams all see what an unbroken run would.
    """

    def __init__(self, request: Request, tokenizer: Tokenizer, window: Window, seed: int, cache_salt: int) -> None:
        self._tokenizer, self._story = tokenizer, request.story
        self._start = list(window.prefix) if request.settings.start_token else []
        self._budget = window.length - request.settings.max_new_tokens - len(window.prefix) + len(tokenizer.prefix_ids)
        self._submitted = request.prompt if isinstance(request.prompt, str) else ""
        if self._story and not isinstance(request.prompt, str):
            raise PlaygroundError("With a story, the prompt is its next turn and must be text, not token ids.")
        self.may_change = bool(self._story and self._story.dynamic and self._story.entries)
        self._scanner = Scanner(self._story, self._submitted, seed) if self._story else None

        variables = request.settings.chat_template_kwargs

        def render(messages: Sequence[Message]) -> list[int]:
            return chat_format(tokenizer).prompt_ids(messages, self._submitted, variables, cache_salt)

        if request.messages:
            if self._story or not isinstance(request.prompt, str):
                raise PlaygroundError("A conversation cannot be combined with a story or with token ids; give one.")
            ids = render(request.messages)
        else:
            ids = self._story_ids(self._scanner.active()) if self._scanner else prompt_ids(request.prompt, tokenizer)
        self.length = len(self._started(ids))
        if request.must_fit and self.length > window.length:
            part = "messages" if request.messages else "prompt"
            raise ContextLengthError(  # clients look for OpenAI's words
                f"This model's maximum context length is {window.length} tokens. However, your {part} resulted in "
                f"{self.length} tokens. Please reduce the length of the {part}."
            )
        self.notices: list[str] = []
        if request.messages:
            self.notices += chat_format(tokenizer).unread_notices(variables)
        elif variables:
            self.notices.append("chat_template_kwargs has no effect without a conversation.")
        if self._start and ids[: len(self._start)] == self._start:
            self.notices.append("start_token has no effect, as the prompt begins with that token already.")
        self._healed = ids[-1] if ids and request.settings.token_healing and self._can_heal(ids[-1]) else None
        self.ids = self._healed_ids(ids)
        self.chat: ChatWindow | None = None
        if request.messages:
            self.chat = ChatWindow(
                request.messages,
                lambda kept: self._healed_ids(render(kept)),
                self.ids,
                window,
                tokenizer,
                not request.must_fit,
            )
            self.length -= len(self.ids) - len(self.chat.ids(len(request.written)))
        self.healing_ids: Ids | None = None
        self._healed_bytes = 0
        if self._healed is not None:
            self.healing_ids = as_ids(tokenizer.starting_with(tokenizer.pieces[self._healed] or b""))
            self._healed_bytes = len(tokenizer.piece(self._healed, self.ids[-1]))
        self._by_entries: dict[object, Sequence[int]] = {}

    def before(self, generated: Sequence[int]) -> Sequence[int]:
        """The prompt's ids, with any world info entries that the `generated` tokens have triggered."""
        if self.chat:
            return self.chat.ids(len(generated))
        if self._scanner is None or not self.may_change:
            return self.ids
        entries = self._scanner.active(self.text_of(generated))
        if entries not in self._by_entries:
            try:
                self._by_entries[entries] = self._healed_ids(self._story_ids(entries))
            except PlaygroundError:
                self._by_entries[entries] = self.ids
                self.notices += [] if _LEFT_OUT in self.notices else [_LEFT_OUT]
        return self._by_entries[entries]

    def opening_bytes(self, token: int) -> bytes:
        """The bytes that a token adds to the output if it is generated first, less any healed prefix."""
        return self._tokenizer.piece(token, self.ids[-1])[self._healed_bytes :]

    def text_decoder(self) -> TextDecoder:
        """An incremental detokenizer, positioned at the end of the context."""
        return TextDecoder(self._tokenizer, self.ids, self._healed_bytes)

    def text_of(self, generated: Sequence[int]) -> str:
        return "".join(map(self.text_decoder().push, generated))

    def last_piece(self, generated: Sequence[int]) -> str:
        """The characters that the last `generated` token adds to the decoded text."""
        if len(generated) > _ENOUGH_TOKENS:
            return TextDecoder(self._tokenizer, generated[:-1]).push(generated[-1])
        return list(map(self.text_decoder().push, generated))[-1]

    def _story_ids(self, entries: Active) -> list[int]:
        assert self._story is not None
        return assemble_with(entries, self._story, self._tokenizer, self._budget, self._submitted).ids

    def _healed_ids(self, ids: list[int]) -> Sequence[int]:
        """The ids without the last token if token healing removes it; the start token if none is left."""
        return array("q", self._started(ids[:-1] if ids[-1:] == [self._healed] else ids) or [self._tokenizer.start_id])

    def _started(self, ids: list[int]) -> list[int]:
        """The ids with the start token in front, if the settings ask for one and they lack it."""
        return ids if ids[: len(self._start)] == self._start else self._start + ids

    def _can_heal(self, token: int) -> bool:
        tokenizer = self._tokenizer
        return token not in tokenizer.special_ids and len(tokenizer.starting_with(tokenizer.pieces[token] or b"")) > 1
