"""Recent KoboldAI requests, kept for clients that poll for the text so far, logprobs or performance figures."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any
from weakref import ref

from starlette.requests import Request as HttpRequest

from playground.engine.run import Run
from playground.errors import PlaygroundError
from playground.server.api.token_texts import TokenText
from playground.server.connections import visitor_of
from playground.tokenizer import Tokenizer

_KEPT_SECONDS = 300
_KEPT_TOKENS = 50_000  # over all runs
_LEAST_COST = 50  # tokens that a run counts as, so that empty ones are bounded too
_NO_RUN = {"last_process": 0.0, "last_eval": 0.0, "last_token_count": 0, "last_input_count": 0, "stop_reason": -1}


def token_entry(token: TokenText, count: int, tokenizer: Tokenizer) -> dict[str, Any]:
    """One token's logprobs entry in OpenAI's chat form. Its `top_logprobs` always include the chosen token."""
    step = token.step
    assert step.trace
    assert step.chosen
    lines = list(dict.fromkeys((*step.trace.candidates[:count], step.chosen)))
    top = [
        {"token": name, "token_id": line.token_id, "logprob": line.raw_logprob, "bytes": list(name.encode())}
        for line, name in token.named(lines, tokenizer)
    ]
    return top[lines.index(step.chosen)] | {"top_logprobs": top}


@dataclass
class Logprobs:
    tokenizer: Tokenizer
    count: int
    aligned: list[TokenText] = field(default_factory=list)
    touched: float = field(default_factory=time.monotonic)

    @property
    def lines(self) -> int:
        return len(self.aligned) * (1 + self.count)

    def table(self) -> dict[str, Any]:
        """The logprobs in KoboldCpp's form, which combines those of OpenAI's completions and chat."""
        aligned = self.aligned[:]  # its run may add more meanwhile
        content = [token_entry(token, self.count, self.tokenizer) for token in aligned]
        return {
            "content": content,
            **{f"{key}s": [entry[key] for entry in content] for key in ("token", "token_id")},
            "token_logprobs": [entry["logprob"] for entry in content],
            "top_logprobs": [{line["token"]: line["logprob"] for line in entry["top_logprobs"]} for entry in content],
            "text_offset": list(accumulate((len(token.text) for token in aligned), initial=0))[:-1],
        }


@dataclass
class KeptRun:
    """The record of one KoboldAI request, kept while it generates and for five minutes after."""

    logprobs: Logprobs  # of the first sample
    run: "ref[Run]"  # it goes with its request
    figures: dict[str, float] | None = None  # once it has ended

    @property
    def open_run(self) -> Run | None:
        run = self.run()
        return run if run and not (run.exhausted or run.cancelled) else None


class History:
    """Recent KoboldAI requests, keyed by user and `genkey`: the client's request id, which alone is guessable."""

    def __init__(self) -> None:
        self._runs: dict[tuple[Hashable, str], KeptRun] = {}
        self._began = self._last_ended = time.monotonic()
        self._total = 0

    def keep(self, http: HttpRequest, genkey: str, run: Run, logprobs: Logprobs) -> KeptRun:
        if (other := self.find(http, genkey)) and other.open_run:
            run.cancel()
            raise PlaygroundError("genkey belongs to a run of yours that is in progress; choose another.")
        self._runs.pop((visitor_of(http), genkey), None)
        kept = self._runs[visitor_of(http), genkey] = KeptRun(logprobs, ref(run))
        return kept

    def find(self, http: HttpRequest, genkey: str) -> KeptRun | None:
        """The caller's request with this `genkey`, or None. An empty one never matches, as users may look alike."""
        self._forget_old()
        return self._runs.get((visitor_of(http), genkey)) if genkey else None

    def count(self, kept: KeptRun, run: Run, began: float, first_token: float) -> None:
        self._last_ended, self._total, sample = time.monotonic(), self._total + 1, run.samples[0]
        reason = 2 if sample.stop_string else int(sample.finish_reason == "stop")
        figures = (
            first_token - began,
            self._last_ended - first_token,
            len(sample.token_ids),
            run.prompt_tokens,
            reason,
        )
        kept.figures = dict(zip(_NO_RUN, figures, strict=True))

    def figures(self, http: HttpRequest, runs: int) -> dict[str, Any]:
        """The answer of `/api/extra/perf`: the server's load, and the timings of the caller's last request."""
        now, visitor = time.monotonic(), visitor_of(http)
        own = (kept.figures for (owner, _), kept in reversed(self._runs.items()) if owner == visitor)
        return {
            **next(filter(None, own), _NO_RUN),
            **{"total_gens": self._total, "queue": runs, "idle": int(not runs)},
            **{"uptime": now - self._began, "idletime": 0 if runs else now - self._last_ended},
        }

    def _forget_old(self) -> None:
        budget, now = _KEPT_TOKENS, time.monotonic()
        for key, kept in reversed(list(self._runs.items())):
            if (budget <= 0 or now - kept.logprobs.touched > _KEPT_SECONDS) and not kept.open_run:
                del self._runs[key]
            budget -= max(_LEAST_COST, len(kept.logprobs.aligned))
