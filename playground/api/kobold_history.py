"""What Kobold's clients ask about a run after it has ended: its probabilities, and the server's figures."""

import time
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request as HttpRequest

from playground.api.token_texts import Share
from playground.request import Sample
from playground.tokenizer import Tokenizer

_KEPT_SECONDS = 300
_KEPT_TOKENS = 50_000  # over all runs
_LEAST_COST = 50  # tokens that a run counts as, so that empty ones are bounded too
_VISITOR_HEADERS = ("x-forwarded-for", "user-agent", "origin", "authorization", "x-api-key")


def token_entry(share: Share, count: int, tokenizer: Tokenizer) -> dict[str, Any]:
    """The chosen token is always among the alternatives, where mikupad looks for its probability."""
    step = share.step
    assert step.trace
    assert step.chosen
    lines = list(dict.fromkeys((*step.trace.candidates[:count], step.chosen)))
    top = [
        {"token": name, "token_id": line.token_id, "logprob": line.raw_logprob, "bytes": list(name.encode())}
        for line, name in share.named(lines, tokenizer)
    ]
    return top[lines.index(step.chosen)] | {"top_logprobs": top}


@dataclass
class Logprobs:
    tokenizer: Tokenizer
    count: int
    shares: list[Share] = field(default_factory=list)
    touched: float = field(default_factory=time.monotonic)

    @property
    def lines(self) -> int:
        return len(self.shares) * (1 + self.count)

    def table(self) -> dict[str, Any]:
        """KoboldCpp's shape, which holds both of OpenAI's."""
        shares = self.shares[:]  # its run may add more meanwhile
        content, offsets = [token_entry(share, self.count, self.tokenizer) for share in shares], [0]
        for share in shares:
            offsets.append(offsets[-1] + len(share.text))
        return {
            "content": content,
            **{f"{key}s": [entry[key] for entry in content] for key in ("token", "token_id")},
            "token_logprobs": [entry["logprob"] for entry in content],
            "top_logprobs": [{line["token"]: line["logprob"] for line in entry["top_logprobs"]} for entry in content],
            "text_offset": offsets[:-1],
        }


class History:
    def __init__(self) -> None:
        self._logprobs: dict[object, Logprobs] = {}
        self._began = self._last_ended = time.monotonic()
        self._last = {"last_process": 0.0, "last_eval": 0.0, "last_token_count": 0, "last_input_count": 0}
        self._stop_reason, self._total = -1, 0

    def keep(self, http: HttpRequest, genkey: str, logprobs: Logprobs) -> None:
        self._logprobs.pop(_owner(http, genkey), None)
        self._logprobs[_owner(http, genkey)] = logprobs
        self._forget_old()

    def logprobs(self, http: HttpRequest, genkey: str) -> Logprobs | None:
        self._forget_old()
        return self._logprobs.get(_owner(http, genkey))

    def count(self, sample: Sample, prompt_tokens: int, began: float, first_token: float) -> None:
        self._last_ended, self._total = time.monotonic(), self._total + 1
        figures = (first_token - began, self._last_ended - first_token, len(sample.token_ids), prompt_tokens)
        self._last = dict(zip(self._last, figures, strict=True))
        self._stop_reason = 2 if sample.stop_string else int(sample.finish_reason == "stop")

    def figures(self, runs: int) -> dict[str, Any]:
        """They are the whole server's, so they hold no seed."""
        now = time.monotonic()
        return {
            **self._last,
            **{"total_gens": self._total, "stop_reason": self._stop_reason, "queue": runs, "idle": int(not runs)},
            **{"uptime": now - self._began, "idletime": 0 if runs else now - self._last_ended},
        }

    def _forget_old(self) -> None:
        room, now = _KEPT_TOKENS, time.monotonic()
        for owner, logprobs in reversed(list(self._logprobs.items())):
            if room <= 0 or now - logprobs.touched > _KEPT_SECONDS:
                del self._logprobs[owner]
            room -= max(_LEAST_COST, len(logprobs.shares))


def _owner(http: HttpRequest, genkey: str) -> object:
    """Lite's genkeys have four digits, which anyone could guess, so the visitor must look the same too."""
    return genkey, http.client and http.client.host, *map(http.headers.get, _VISITOR_HEADERS)
