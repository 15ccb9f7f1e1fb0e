"""Run the stages in order, and draw from what is left."""

import math
from collections.abc import Callable, Mapping

from playground.sampling.distribution import Distribution, Floats, Ids
from playground.sampling.grammar import GRAMMARS
from playground.sampling.notices import SKIPPED_BY_CONTRAST, SKIPPED_BY_MIROSTAT
from playground.sampling.outcome import Outcome
from playground.sampling.position import ChainState, Position
from playground.sampling.registry import PENALTIES, SHAPING, TRUNCATIONS
from playground.sampling.settings import Settings
from playground.sampling.stages import bans, penalties, truncation
from playground.sampling.stages import temperature as shaping
from playground.sampling.token_sets import as_ids

Stage = Callable[[Distribution, Position], Distribution]

# A stage is the function that bears its knob's name.
_FRONT = (
    "guidance_scale",
    "token_healing",
    *GRAMMARS,
    "logit_bias",
    "banned_phrases",
    "ban_brackets",
    "no_repeat_ngram_size",
    "ban_eos",
    "min_new_tokens",
)
_STAGES: dict[str, Stage] = {
    name: getattr(module, name)
    for module, names in (
        (bans, _FRONT),
        (penalties, (*PENALTIES, "punish_rate", "encoder_repetition_penalty")),
        (shaping, (*SHAPING, "adaptive_target")),
    )
    for name in names
}
_CUTS: dict[str, Stage] = {
    name: getattr(truncation, name) for name in (*TRUNCATIONS, "xtc_probability", "mirostat_tau")
}
_ALSO_SWITCHED_ON_BY = {"temperature": ("dynatemp_range", "temperature_schedule"), "top_k": ("top_k_schedule",)}


class Chain:
    """The stages that these settings switch on."""

    def __init__(self, settings: Settings, hooks: Mapping[str, Stage] | None = None) -> None:
        self._edits = _STAGES | dict(hooks or {})
        changed = settings.changed()
        order = [*map(str, settings.sampler_order), "adaptive_target"]
        self.is_contrastive = False  # whether contrastive search follows the chain, in place of a draw
        if settings.num_beams > 1:
            order = [stage for stage in order if stage in PENALTIES]
        elif settings.mirostat_tau:
            order = [*(stage for stage in order if stage not in SKIPPED_BY_MIROSTAT), "mirostat_tau"]
        elif settings.penalty_alpha and settings.top_k:
            order, self.is_contrastive = [stage for stage in order if stage not in SKIPPED_BY_CONTRAST], True
        self.stages = [
            stage
            for stage in (*_FRONT, *(hooks or ()), "encoder_repetition_penalty", *order)
            if stage in (hooks or ()) or any(knob in changed for knob in (stage, *_ALSO_SWITCHED_ON_BY.get(stage, ())))
        ]

    @property
    def has_state(self) -> bool:
        """Whether a stage's state must be rebuilt, by teacher forcing, before a text can be continued."""
        return "mirostat_tau" in self.stages or "adaptive_target" in self.stages

    def run(self, raw: Distribution, at: Position) -> Outcome:
        live, after = raw, []
        if len(at.token_sets.unwritable_ids):
            live = raw.without(at.token_sets.unwritable_ids)
            after.append(("tokenizer", live))
        shared = None  # what independent filters all judge
        for stage in self.stages:
            if at.settings.independent_filters and shared is None and stage in SHAPING + TRUNCATIONS:
                shared = live
            if stage in self._edits:
                live = self._edits[stage](live, at)
            elif live.size == 1:
                pass  # a truncation always leaves one token
            elif shared is not None and stage in TRUNCATIONS:
                live = live.keep(_CUTS[stage](shared, at).find(live.ids)[1]) or live.only_best()
            else:
                live = _CUTS[stage](live, at) or live.only_best()
            after.append((stage, live))
            if not live.size:
                break
        return Outcome(raw, after)


def draw(final: Distribution, at: Position) -> int:
    if len(final) == 1:
        return int(final.ids[0])
    return int(final.ids[(final.logits + at.noise.gumbel(final.ids)).argmax()])


def state_after(outcome: Outcome, token: int, at: Position) -> ChainState:
    settings = at.settings
    last = outcome.after[-1][0] if outcome.after else ""
    if last not in ("mirostat_tau", "adaptive_target"):
        return at.state
    (position,), (is_live,) = outcome.final.find(as_ids([token]))
    if not is_live:  # picked by hand from outside the cut, so it says nothing about the cut
        return at.state
    if last == "mirostat_tau":
        surprise = -float(outcome.final.logprobs[position]) / math.log(2)
        return ((last, at.state_of(last) - settings.mirostat_eta * (surprise - settings.mirostat_tau)),)
    miss = float(outcome.before([last]).probs[position]) - settings.adaptive_target
    return ((last, settings.adaptive_decay * at.state_of(last) + (1 - settings.adaptive_decay) * miss),)


def contrasted(outcome: Outcome, rivals: Ids, similarities: Floats, alpha: float) -> Outcome:
    """Keep the rival that best weighs its probability against its likeness to an earlier token (Su et al., 2022)."""
    uncut = outcome.before(TRUNCATIONS)
    scores = (1 - alpha) * uncut.probs[uncut.positions_of(rivals)] - alpha * similarities
    winner = outcome.final.keep(outcome.final.ids == rivals[scores.argmax()])
    return Outcome(outcome.raw, [*outcome.after, ("penalty_alpha", winner)])
