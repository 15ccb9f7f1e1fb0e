"""The logits processors that run first: classifier-free guidance, token healing and the grammars."""

from functools import partial

import numpy as np

from playground.sampling.distribution import Distribution
from playground.sampling.grammar import GRAMMARS
from playground.sampling.position import Position
from playground.sampling.registry import stage
from playground.sampling.settings import GRAMMAR, GUIDANCE, Knob, Settings
from playground.sampling.values import GrammarText, JsonSchema, Text


@stage(
    "shaping",
    Knob("Guidance", 1.0, GUIDANCE, (-0.5, 4, 0.05), ge=-100, le=100, aliases="CFG scale, classifier-free guidance"),
    negative_prompt=Knob("Negative prompt", "", form="text", off=False, type=Text, scope="sequence",
        help="What guidance steers away from; if empty, the prompt's last token alone."),
    place="front",
)  # fmt: skip
def guidance_scale(live: Distribution, at: Position) -> Distribution:
    """Above 1, lean towards the prompt and away from the negative prompt."""
    assert at.negative_logits is not None
    negative = live.with_logits(at.negative_logits[live.ids]).logprobs
    return live.with_logits(negative + at.settings.guidance_scale * (live.logprobs - negative))


@stage("ban", Knob("Token healing", False, GUIDANCE, scope="run"), place="front")
def token_healing(live: Distribution, at: Position) -> Distribution:
    """Redraw the prompt's last token, so that a trailing space or half a word goes on naturally."""
    if at.step or at.healing_ids is None:
        return live
    return live.keep(np.isin(live.ids, at.healing_ids))


def _two_grammars(settings: Settings) -> str:
    first, *others = (name for name in GRAMMARS if getattr(settings, name))
    return f"{first} and {others[0]} are both set, and a run follows one; empty the other." if others else ""


_GrammarKnob = partial(
    Knob, default="", group=GRAMMAR, type=GrammarText, form="text", scope="run", refusal=_two_grammars
)
_SCHEMA_ALIASES = "structured output, response format, JSON mode"
_GRAMMAR_ALIASES = "constrained decoding, context-free grammar"


@stage(
    "ban",
    _GrammarKnob("JSON schema", type=JsonSchema, example='{"type": "object"}', aliases=_SCHEMA_ALIASES, common=True),
    place="front",
)
def json_schema(live: Distribution, at: Position) -> Distribution:
    """Write only JSON that fits this schema."""
    return grammar(live, at)


@stage("ban", _GrammarKnob("Regular expression", example="(Yes|No), because [a-z ]+", common=True), place="front")
def regex(live: Distribution, at: Position) -> Distribution:
    """Write only a text that this matches from start to end."""
    return grammar(live, at)


@stage("ban", _GrammarKnob("GBNF or Lark", example='root ::= "yes" | "no"', aliases=_GRAMMAR_ALIASES), place="front")
def grammar(live: Distribution, at: Position) -> Distribution:
    """Write only a text that this grammar allows."""
    assert at.allowed is not None
    return live.keep(at.allowed if live.size == len(at.allowed) else at.allowed[live.ids])
