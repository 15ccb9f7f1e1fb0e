"""Explain a next-token logit difference by direct attribution: by component, by earlier token, and by layer."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from playground.engine.model_requests import CachedRequest, ModelAccess, finite, of_real_ids
from playground.errors import PlaygroundError, brief
from playground.interpret.attribution import Split, read_out
from playground.model.executor import Work
from playground.results import Drawable, Frame, frame
from playground.sampling.distribution import Floats
from playground.tokenizer import TextDecoder, Tokenizer

_GUESSES = 5
_LARGEST_LEVEL = 2**15 - 1


class Pair(NamedTuple):
    """The two tokens whose logit difference is analysed. One that is None stands for the likeliest other token."""

    token: int | None = None
    versus: int | None = None

    @classmethod
    def of(cls, token: object, versus: object, tokenizer: Tokenizer) -> "Pair":
        pair = cls(_single_token("token", token, tokenizer), _single_token("versus", versus, tokenizer))
        if pair.token is not None and pair.token == pair.versus:
            raise PlaygroundError("token and versus are the same token; name two different ones.")
        return pair

    def settled(self, logits: NDArray[np.floating]) -> tuple[int, int]:
        """The two token ids, with each None replaced by the likeliest other token under these logits."""
        best = (token for token in _best(logits, 3) if token not in self)
        return next(best) if self.token is None else self.token, next(best) if self.versus is None else self.versus


@dataclass(frozen=True)
class LensLayer:
    """The logit lens at one layer: what the model would say if it stopped there."""

    rank: int  # of the token, from 1
    logprob: float
    top_token_ids: list[int]
    top_logprobs: list[float]


@dataclass(frozen=True)
class Findings:
    """The attention, logit lens and direct attribution of a logit difference, as plain data that can be pickled."""

    token: int
    versus: int
    logit_difference: float
    attention: NDArray[np.float32] | None
    split: Split | None
    lens: list[LensLayer]
    lacking: list[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class WhyRequest(CachedRequest):
    """A request to the model runner for the direct attribution of two tokens' logit difference after a text."""

    pair: Pair

    @property
    def extra_cost(self) -> int:
        return 16  # it takes a pass of its own

    def answer(self, model: ModelAccess, part: Work, logits: Floats) -> Findings:
        (logits,) = finite(of_real_ids(logits, model.tokenizer))
        token, versus = self.pair.settled(logits)
        readout = read_out(model.executor, part, (token, versus))
        rows = [] if readout.lens is None else [*of_real_ids(readout.lens, model.tokenizer)[:-1], logits]
        difference, lens = float(logits[token]) - float(logits[versus]), [_lens_layer(row, token) for row in rows]
        return Findings(token, versus, difference, readout.attention, readout.split, lens, readout.lacking)


class Why(Drawable):
    """The direct logit attribution of one token against another, by component, position and layer.

    A part that the model's architecture cannot provide is empty, and `notices` says why.
    """

    def __init__(self, found: Findings, token_ids: Sequence[int], tokenizer: Tokenizer, notices: list[str]) -> None:
        self._tokenizer, split = tokenizer, found.split
        self.token_id, self.versus_id, self.logit_difference = found.token, found.versus, found.logit_difference
        self.token_ids = list(token_ids)  # that the model saw; a soft prompt's are negative
        self.lens, self.notices = found.lens, [*found.lacking, *notices]
        nothing = torch.zeros(0, 0, len(token_ids))
        self.attention = nothing if found.attention is None else torch.from_numpy(found.attention)
        self.reads = nothing if split is None else torch.from_numpy(split.reads)  # `context`, by layer and head
        self.context: list[float] = self.reads.double().sum((0, 1)).tolist() if split else []
        self.contributions: dict[str, float] = {}
        if split:
            self.contributions["embedding"] = split.others["embedding"]
            for layer, heads in enumerate(self.reads.double().sum(2).tolist()):
                self.contributions |= {f"head {layer}.{number}": part for number, part in enumerate(heads)}
                self.contributions[f"mlp {layer}"] = float(split.mlps[layer])
            self.contributions |= split.others

    def __repr__(self) -> str:
        token, versus = map(self._tokenizer.label, (self.token_id, self.versus_id))
        largest = ", ".join(f"{name} {part:+.3f}" for name, part in self.largest(3))
        return f"<Why {token!r}, not {versus!r}: {self.logit_difference:+.3f}{largest and f' ({largest})'}>"

    def to_frame(self, by: str = "token") -> Frame:
        """A DataFrame with a row per "token" of the prompt, per "component" or per "layer" of the logit lens."""
        if by == "component":
            return frame(self.contributions.items(), ("component", "contribution"))
        if by == "layer":
            label = self._tokenizer.label
            layers = [(at, one.rank, one.logprob, label(one.top_token_ids[0])) for at, one in enumerate(self.lens)]
            return frame(layers, ("layer", "rank", "logprob", "top_token"))
        if by != "token":
            raise PlaygroundError(f"by must be 'token', 'component' or 'layer', not {brief(by)}.")
        context, attention = self.context or [np.nan] * len(self.token_ids), self.attention.mean((0, 1)).tolist()
        rows = zip(range(len(context)), self.token_ids, self.words, context, attention, strict=True)
        return frame(rows, ("position", "token_id", "text", "contribution", "attention"))

    def largest(self, count: int) -> list[tuple[str, float]]:
        return sorted(self.contributions.items(), key=lambda entry: -abs(entry[1]))[:count]

    @property
    def words(self) -> list[str]:
        """The text of each of the prompt's tokens."""
        return words_of(self.token_ids, self._tokenizer)

    def to_dict(self) -> dict[str, Any]:
        """The attribution as a dict of JSON values, without the attention."""
        label = self._tokenizer.label
        return {
            "token": {"id": self.token_id, "text": label(self.token_id)},
            "versus": {"id": self.versus_id, "text": label(self.versus_id)},
            **{"logit_difference": self.logit_difference, "contributions": self.contributions},
            **{"token_ids": self.token_ids, "words": self.words, "context": self.context},
            "lens": [vars(layer) | {"top_tokens": list(map(label, layer.top_token_ids))} for layer in self.lens],
            "notices": self.notices,
        }

    def packed_maps(self) -> dict[str, Any]:
        """The attention and the per-position head contributions as int16 in Base64, a tenth of their size in JSON."""
        maps: dict[str, Any] = {"layers": self.attention.shape[0], "heads": self.attention.shape[1]}
        for name, values in (("attention", self.attention.numpy()), ("reads", self.reads.numpy())):
            step = float(np.abs(values).max(initial=1e-9)) / _LARGEST_LEVEL
            maps[name] = {"step": step, "levels": base64.b64encode(np.rint(values / step).astype("<i2")).decode()}
        return maps


def words_of(ids: Sequence[int], tokenizer: Tokenizer) -> list[str]:
    """The text of each token id for display: the characters that it completes, or ▪ for a soft prompt's row."""
    decoder = TextDecoder(tokenizer)
    return ["▪" if token < 0 else decoder.push(token) for token in ids]


def _single_token(name: str, given: Any, tokenizer: Tokenizer) -> int | None:
    if given is None:
        return None
    ids = tokenizer.encode_inside(given) if isinstance(given, str) else tokenizer.checked([given], name)
    if len(ids) != 1:
        parts = brief([tokenizer.label(token) for token in ids])
        raise PlaygroundError(
            f"{name} is {brief(given)}, which is {len(ids)} tokens for this model ({parts}); name one."
        )
    return ids[0]


def _best(logits: NDArray[np.floating], count: int) -> list[int]:
    ids: list[int] = torch.from_numpy(logits).topk(min(count, len(logits))).indices.tolist()
    return ids


def _lens_layer(logits: NDArray[np.floating], token: int) -> LensLayer:
    logprobs, best = torch.from_numpy(logits).log_softmax(-1), _best(logits, _GUESSES)
    rank = 1 + int(np.count_nonzero(logits > logits[token]))
    return LensLayer(rank, float(logprobs[token]), best, logprobs[best].tolist())
