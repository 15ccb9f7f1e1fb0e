"""Responses in the shape of OpenAI's chat completions."""

from typing import Any

from playground.server.api.completions import Completion
from playground.server.api.service import Delta
from playground.server.api.token_texts import token_name


class ChatCompletion(Completion):
    _ID_PREFIX, _OBJECT, _CHUNK_OBJECT = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _chunks(self, news: list[Delta]) -> list[Delta]:
        """A choice opens with its role alone. OpenAI's client would count a first chunk's log-probabilities twice."""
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
