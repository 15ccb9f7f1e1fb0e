"""Convert generated tokens and their sampling records to the JSON that the page and offline reports draw."""

from dataclasses import asdict
from itertools import zip_longest
from typing import Any

from playground.request import Step
from playground.sampling.grammar import GRAMMARS
from playground.sampling.trace import Trace
from playground.tokenizer import Tokenizer

Message = dict[str, Any]


def token_message(step: Step, tokenizer: Tokenizer) -> Message:
    """One token as the page's JSON. Browsers store these, so a change to the keys needs a new storage version."""
    assert step.token_id is not None
    token: Message = {"id": step.token_id, "text": step.piece}
    if (label := tokenizer.label(step.token_id)) != step.piece:
        token["label"] = label
    if (size := len(tokenizer.pieces[step.token_id] or b"")) != len(step.piece.encode()):
        token["size"] = size  # in bytes
    if step.trace and (chosen := step.chosen):
        token |= {
            "lp": round(chosen.raw_logprob, 4),
            "h": round(step.trace.entropy, 3),
            "q": float(f"{chosen.final_probability:.3g}"),
        }
        if chosen.removed_by:
            token["cut"] = chosen.removed_by
        if (taken := _taken_by_grammar(step.trace)) is not None:
            token["g"] = float(f"{taken:.4g}")
        if step.trace.rewinds:
            token["back"] = [[each.knob, each.token_ids[0], each.text] for each in step.trace.rewinds]
        if chosen.at_risk:
            token["risk"] = True
        if (best := step.trace.candidates[0]) is not chosen:
            token["best"] = [tokenizer.label(best.token_id), round(best.raw_logprob, 3)]
    if step.state:
        token["state"] = step.state
    return token


def _taken_by_grammar(trace: Trace) -> float | None:
    """The share of probability that the grammar's mask removed at this step, or None without a grammar."""
    before = 1.0
    for stage in trace.stages:
        if stage.knob in GRAMMARS:
            return max(0.0, 1 - stage.mass_left / before) if before else 0.0
        before = stage.mass_left
    return None


def inspection_message(trace: Trace, tokenizer: Tokenizer) -> Message:
    """The page's JSON for one sampling step: its top tokens, what each logits processor did, and any rank curve."""
    candidates = [
        {"id": line.token_id, "label": tokenizer.label(line.token_id), "lp": line.raw_logprob}
        | {"q": line.final_probability, "cut": line.removed_by, "path": path and asdict(path)}
        for line, path in zip_longest(trace.candidates, trace.paths)
    ]
    return {
        "candidates": candidates,
        "stages": [asdict(stage) for stage in trace.stages],
        "vocabulary": len(tokenizer) - len(tokenizer.padding_ids),
        "entropy": trace.entropy,
        "curve": trace.curve and asdict(trace.curve),
    }
