"""Turn chat messages into a prompt's token ids. Special tokens' names inside a message stay ordinary text."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from playground.errors import PlaygroundError, brief
from playground.tokenizer.base import Tokenizer
from playground.tokenizer.templates import ChatTemplate

ROLES = ("system", "user", "assistant")
_NO_TEXT = ("tool_calls", "function_call", "audio", "images")  # other fields of a message are bookkeeping
_PART_OF_AN_ANSWER = ("", "<think>", "</think>")  # added tokens that a template may write, and that end no turn
_SAMPLE = ("\ue000a", "\ue000b", "\ue000c")  # stand for three messages, to find what a template puts between them


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    reasoning_content: str = ""  # what the assistant thought; its template decides whether the model sees it

    def to_dict(self) -> dict[str, str]:
        """The message in OpenAI's form, without `reasoning_content` if that is empty."""
        return {name: text for name, text in vars(self).items() if text or name == "content"}


def read_messages(given: Any) -> tuple[Message, ...]:
    """Validate chat messages in OpenAI's form, whose content is a string or a list of text parts."""
    if not isinstance(given, list | tuple) or not given:
        raise PlaygroundError(
            f'messages must be a list such as [{{"role": "user", "content": "Hi"}}], not {brief(given)}.'
        )
    return tuple(
        entry if isinstance(entry, Message) else _message(entry, number) for number, entry in enumerate(given, 1)
    )


def _message(entry: Any, number: int) -> Message:
    if not isinstance(entry, Mapping):
        raise PlaygroundError(f"Message {number} must have a role and a content, and is {brief(entry)}.")
    role, content = "system" if entry.get("role") == "developer" else entry.get("role"), entry.get("content")
    if role not in ROLES:
        raise PlaygroundError(f"Message {number} has the role {brief(role)}; use system, user or assistant.")
    if extra := [key for key in _NO_TEXT if entry.get(key)]:
        raise PlaygroundError(f"Message {number} has {brief(extra[0])}, which is not supported; send its text alone.")
    if content is None and (role == "assistant" or "content" in entry):
        content = entry.get("refusal") or ""
    if isinstance(content, list):
        texts: list[Any] = [
            part.get("text") if isinstance(part, Mapping) and part.get("type") == "text" else None for part in content
        ]
        content = "\n".join(texts) if all(isinstance(text, str) for text in texts) else None
    if not isinstance(content, str):
        raise PlaygroundError(
            f"The content of message {number} must be a string or text parts; nothing else is supported."
        )
    thought = entry.get("reasoning_content") or entry.get("reasoning")
    named = f"{entry['name']}: {content}" if entry.get("name") else content
    return Message(str(role), named, thought if isinstance(thought, str) else "")


class ChatFormat:
    """A chat template bound to a tokenizer: renders conversations to token ids, and knows how an answer ends."""

    def __init__(self, template: ChatTemplate, tokenizer: Tokenizer) -> None:
        self._template, self._tokenizer = template, tokenizer
        sample = self._render(map(Message, ("user", "assistant", "user"), _SAMPLE))
        opening, *between = re.split("|".join(_SAMPLE), sample)
        self.opening_ids = tuple(tokenizer.encode(opening, prefix=False))  # in front of every first message
        frame = {token for text in between for token in tokenizer.encode_inside(text)}
        self._turn_ids = {
            token
            for token in (frame & (tokenizer.added_ids | tokenizer.special_ids)) | tokenizer.eos_ids
            if tokenizer.label(token).strip(" \n\t") not in _PART_OF_AN_ANSWER
        }
        names = {tokenizer.label(token) for token in self._turn_ids | tokenizer.special_ids}
        self._starts_a_name = re.compile(f"(?s)(?={'|'.join(map(re.escape, names)) or '(?!)'})(.)")
        self.stop = self._end_of_answer(between[1] if len(between) > 2 else "")

    def _end_of_answer(self, after: str) -> str:
        """The stop string that ends the assistant's turn; empty if the template ends it with an end-of-text token."""
        tokenizer = self._tokenizer
        first = next(iter(tokenizer.encode_inside(after.lstrip())), None)
        if first in tokenizer.eos_ids:
            return ""
        return tokenizer.label(first) if first in self._turn_ids else re.split(r"(?<=\S)\n", after.rstrip())[0]

    def prompt_ids(
        self, messages: Sequence[Message], start: str, variables: str = "", cache_salt: int = 0
    ) -> list[int]:
        """The token ids of a conversation, up to an answer that begins with `start`.

        `variables` are the `chat_template_kwargs` as JSON, and `cache_salt` separates visitors' cached renderings.
        """
        messages = [*messages, Message("assistant", start)] if start else messages
        texts = [text for message in messages for text in (message.content, message.reasoning_content) if text]
        taken = set(self._template.source).union(variables, *texts)
        unused = (chr(code) for code in range(0x10FFFD, 0, -1) if chr(code) not in taken)
        mark, end = next(unused), next(unused)

        def marked(text: str) -> str:
            """The text with a marker inside each special token's name, at which encoding splits the name into text."""
            text = self._starts_a_name.sub(rf"\1{mark}", text)
            if text and (found := self._turn_ids.intersection(self._encode(text, mark))):
                name = brief(self._tokenizer.label(min(found)))
                raise PlaygroundError(f"A message holds what this model can only read as the token {name}; remove it.")
            return text

        safe = [Message(each.role, marked(each.content), marked(each.reasoning_content)) for each in messages]
        if not start:
            return self._encode(self._render(safe, variables, cache_salt), mark)
        # As transformers' continue_final_message: the answer is rendered as a turn, and cut at its end.
        safe[-1] = replace(safe[-1], content=f"{safe[-1].content}{end} ")
        begun, found, rest = self._render(safe, variables, cache_salt, add_generation_prompt=False).rpartition(end)
        if not found:
            raise PlaygroundError("The chat template leaves out the start of the answer; send the messages without it.")
        return self._encode(begun if rest.startswith(" ") else begun.rstrip(), mark)

    def unread_notices(self, variables: str) -> list[str]:
        """A notice of the `chat_template_kwargs` that the template never mentions, if there are any."""
        names = set(re.findall(r"\w+", self._template.source)) if variables else set()
        unread = [name for name in json.loads(variables or "{}") if name not in names]
        return [f"chat_template_kwargs has {brief(unread)}, which this template does not use."] if unread else []

    def _encode(self, text: str, mark: str) -> list[int]:
        first, *others = text.split(mark)
        return self._tokenizer.encode(first, prefix=False) + [
            token for part in others for token in self._tokenizer.encode_inside(part)
        ]

    def _render(
        self, messages: Iterable[Message], variables: str = "", cache_salt: int = 0, add_generation_prompt: bool = True
    ) -> str:
        usual = {**self._tokenizer.named_tokens, "tools": None, "documents": None}
        fixed = {"messages": list(map(Message.to_dict, messages)), "add_generation_prompt": add_generation_prompt}
        return self._template.render(usual | json.loads(variables or "{}") | fixed, cache_salt)


def chat_format(tokenizer: Tokenizer) -> ChatFormat:
    if tokenizer.chat_template is None:
        raise PlaygroundError(
            "This model has no chat template, so it can only continue text; choose an instruct model, "
            "or name a template with --chat-template (chat_template= in Python)."
        )
    return _formats(tokenizer.chat_template, tokenizer)


_formats = lru_cache(8)(ChatFormat)
