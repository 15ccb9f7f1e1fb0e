"""Build responses in the formats of OpenAI's completions and chat completions, whole or streamed."""

import time
import uuid
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from fastapi.sse import format_sse_event
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from playground.engine.connection import hold
from playground.language_model import LanguageModel
from playground.request import Prompt, Request, Step
from playground.sampling.notices import network_knobs
from playground.server.api.service import Delta, Deltas, follow
from playground.server.api.token_texts import TokenAligner, TokenText, align_prompt, token_name
from playground.server.bodies import long_json, off_the_loop
from playground.server.routing import KEEP_ALIVE, MOST_LINES_ON_THE_LOOP, Json, event, event_stream

_LINE_BYTES = 80  # in the answer, and in the connection's copy of it
_DONE = format_sse_event(data_str="[DONE]")


@dataclass
class Completion:
    model: LanguageModel
    name: str
    logprobs: int | None = None
    trace: bool = False
    prompt_tokens: int = 0
    notices: Callable[[], list[str]] = list
    more: dict[str, Any] = field(default_factory=dict)  # further fields of the response
    more_per_choice: dict[str, Any] = field(default_factory=dict)

    _ID_PREFIX, _OBJECT, _CHUNK_OBJECT = "cmpl", "text_completion", "text_completion"

    def __post_init__(self) -> None:
        self._head = {
            "id": f"{self._ID_PREFIX}-{uuid.uuid4().hex}",
            "object": self._OBJECT,
            "created": int(time.time()),
            "model": self.name,
        }
        self._offsets: dict[int, int] = defaultdict(int)
        self._aligners: dict[int, TokenAligner] = defaultdict(TokenAligner)
        self._new_tokens = 0
        self._begun: set[int] = set()
        self._is_streamed = False

    @property
    def candidates(self) -> int:
        return max(self.logprobs or 0, 20 if self.trace else 0)

    async def echo(self, http: HttpRequest, prompts: list[Prompt], request: Request) -> Deltas:
        """Yield each prompt as the first text of its choices, for OpenAI's `echo`, with logprobs if they are wanted."""
        n, network = request.settings.n, network_knobs(request.settings)
        plain = Request(settings=network, candidates=self.logprobs or 0, soft_prompt=request.soft_prompt)
        steps: list[list[Step]] = [[] for _ in prompts]
        if self.logprobs is not None:
            readings = await run_in_threadpool(
                lambda: [self.model.start_scoring(replace(plain, prompt=prompt)) for prompt in prompts]
            )
            steps = [first for first, _ in readings]
            async with aclosing(follow(http, [run for _, run in readings])) as deltas:
                async for news in deltas:
                    for delta in news:
                        steps[delta.index] += delta.steps
                    if not news:
                        yield []
        hold(n * sum(map(len, steps)) * (1 + self.candidates) * _LINE_BYTES)
        texts = [prompt if isinstance(prompt, str) else self.model.tokenizer.decode(prompt) for prompt in prompts]
        yield [
            Delta(n * number + sample, text, steps[number]) for number, text in enumerate(texts) for sample in range(n)
        ]

    async def whole(self, deltas: Deltas, http: HttpRequest) -> Response:
        merged: dict[int, Delta] = {}
        async with aclosing(deltas):
            async for news in deltas:
                is_long = self._is_long(news)
                for unaligned in news:
                    delta = await off_the_loop(self._aligned, unaligned) if is_long else self._aligned(unaligned)
                    choice = merged.setdefault(delta.index, Delta(delta.index))
                    choice.text, choice.end = choice.text + delta.text, delta.end
                    choice.steps += delta.steps
                    choice.aligned += delta.aligned
        ordered = [merged[index] for index in sorted(merged)]
        if not self._is_long(ordered):
            choices = list(map(self._choice, ordered))
            return Json({**self._head, "choices": choices, "usage": self._usage(), **self._extras()})
        body = bytearray(long_json(self._head)[:-1] + b', "choices": [')
        for delta in ordered:
            body += await off_the_loop(lambda delta: long_json(self._choice(delta)), delta) + b","
            if await http.is_disconnected():
                raise ClientDisconnect
        body[-1:] = b"], " + long_json({"usage": self._usage(), **self._extras()})[1:]
        return Response(memoryview(body), media_type=Json.media_type)

    def _is_long(self, deltas: list[Delta]) -> bool:
        return sum(len(delta.steps) for delta in deltas) * (1 + self.candidates) > MOST_LINES_ON_THE_LOOP

    def streamed(self, deltas: Deltas, with_usage: bool = False) -> Response:
        self._head["object"], self._is_streamed = self._CHUNK_OBJECT, True
        head = self._head | ({"usage": None} if with_usage else {})

        def chunk(delta: Delta) -> dict[str, Any]:
            return {**head, "choices": [self._choice(self._aligned(delta))], **(self._extras() if delta.end else {})}

        def long_event(delta: Delta) -> bytes:
            return format_sse_event(data_str=long_json(chunk(delta)).decode())

        async def events() -> AsyncGenerator[bytes, None]:
            async with aclosing(deltas):
                async for news in deltas:
                    if self._is_long(news):
                        for delta in self._chunks(news):
                            yield await off_the_loop(long_event, delta)
                    else:
                        yield b"".join(map(event, map(chunk, self._chunks(news)))) or KEEP_ALIVE
            if with_usage:
                yield event({**self._head, "choices": [], "usage": self._usage()})
            yield _DONE

        error = {"type": "server_error", "param": None, "code": None}
        return event_stream(events(), lambda message: event({"error": {"message": message, **error}}) + _DONE)

    def _chunks(self, news: list[Delta]) -> list[Delta]:
        return news

    def _aligned(self, delta: Delta) -> Delta:
        if self.logprobs is None:
            return delta
        if delta.steps and delta.steps[0].echoed:
            return replace(delta, aligned=align_prompt(delta.steps, delta.text))
        aligner = self._aligners[delta.index]
        aligned = aligner.push(delta.steps, delta.text, bool(delta.end))
        # lm-eval counts on every token being listed, also one that only ends the text.
        return replace(
            delta, aligned=aligned + [TokenText(step, "") for step in (aligner.waiting if delta.end else ())]
        )

    def _extras(self) -> dict[str, Any]:
        notices = list(dict.fromkeys(self.notices()))
        return self.more | ({"notices": notices} if notices else {})

    def _usage(self) -> dict[str, int]:
        total = self.prompt_tokens + self._new_tokens
        return {"prompt_tokens": self.prompt_tokens, "completion_tokens": self._new_tokens, "total_tokens": total}

    def _choice(self, delta: Delta) -> dict[str, Any]:
        new = [step for step in delta.steps if step.token_id is not None and not step.echoed]
        self._new_tokens += len(new)
        reason = delta.end and ("stop" if delta.end.finish_reason in ("stop", "banned") else "length")
        logprobs = None if self.logprobs is None else self._logprobs(delta, self.logprobs)
        content = self._content(delta, delta.index not in self._begun)
        self._begun.add(delta.index)
        choice = {**content, "index": delta.index, "logprobs": logprobs, "finish_reason": reason}
        if self.trace:
            choice["trace"] = [
                {"token_id": step.token_id, "text": step.piece, **asdict(step.trace)} for step in new if step.trace
            ]
        return choice | self.more_per_choice

    def _content(self, delta: Delta, is_first: bool) -> dict[str, Any]:
        return {"text": delta.text}

    def _logprobs(self, delta: Delta, count: int) -> dict[str, Any]:
        table: dict[str, list[Any]] = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        is_respelt = any(step.echoed and text != step.piece for step, text in delta.aligned)
        for step, text in delta.aligned:
            name = text if is_respelt and step.echoed else self._name(step, text)
            top: dict[str, float] = {}
            if step.trace and step.chosen:
                # The chosen token comes first, so that it has its plain name here as in `tokens`.
                lines = list(dict.fromkeys((step.chosen, *step.trace.candidates[:count])))
                for line, other in TokenText(step, name).named(lines, self.model.tokenizer):
                    top[f"token_id:{line.token_id}" if other in top else other] = line.raw_logprob
            ranked = dict(sorted(top.items(), key=lambda entry: -entry[1])) or None
            row = (name, step.logprob, ranked, self._offsets[delta.index])
            for column, value in zip(table.values(), row, strict=True):
                column.append(value)
            self._offsets[delta.index] += len(text)
        return table

    def _name(self, step: Step, text: str) -> str:
        """A token's entry in `logprobs.tokens`: its text, or a name for a partial character or the end of text."""
        assert step.token_id is not None
        tokenizer = self.model.tokenizer
        name = token_name(step.token_id, tokenizer)
        is_partial = name.encode() != tokenizer.pieces[step.token_id]
        return name if is_partial or (step.token_id in tokenizer.eos_ids and not step.echoed and not text) else text


class ChatCompletion(Completion):
    _ID_PREFIX, _OBJECT, _CHUNK_OBJECT = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _chunks(self, news: list[Delta]) -> list[Delta]:
        """The deltas to stream, with a role-only chunk first: OpenAI's client counts a first chunk's logprobs twice."""
        return [*map(Delta, sorted({delta.index for delta in news} - self._begun)), *news]

    def _content(self, delta: Delta, is_first: bool) -> dict[str, Any]:
        message = {**({"role": "assistant"} if is_first else {}), "content": delta.text}
        return {"delta": message} if self._is_streamed else {"message": {**message, "refusal": None}}

    def _logprobs(self, delta: Delta, count: int) -> dict[str, Any]:
        entries = []
        for step in delta.steps:
            # The end of text is no part of the content.
            if step.token_id is None or (step.token_id in self.model.tokenizer.eos_ids and not step.piece):
                continue
            best = step.trace.candidates[:count] if step.trace else ()
            top = [self._entry(line.token_id, line.raw_logprob) for line in best]
            entries.append({**self._entry(step.token_id, step.logprob), "top_logprobs": top})
        return {"content": entries, "refusal": None}

    def _entry(self, token: int, logprob: float | None) -> dict[str, Any]:
        piece = self.model.tokenizer.pieces[token] or b""
        return {"token": token_name(token, self.model.tokenizer), "logprob": logprob, "bytes": list(piece)}
