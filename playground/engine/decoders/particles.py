"""Sequential Monte Carlo: sample a whole text in proportion to its probability ** `power`, under the constraints.

A particle (candidate text) is weighted by its probability before the grammar and the bans remove tokens. At each step
all one-token extensions are resampled together without replacement, so no two particles are the same.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from playground.engine.decoders.teacher_forcing import teacher_force
from playground.engine.job import Interrupted
from playground.engine.model_requests import Decoder, ModelRequest
from playground.engine.output_text import StopScanner
from playground.engine.sampling_step import SamplingStep
from playground.engine.sequence import SequenceState
from playground.request import FinishReason, Hypothesis, Step
from playground.sampling.noise import Noise
from playground.sampling.position import ChainState
from playground.sampling.registry import constraints
from playground.sampling.resampling import Candidates, Survivor, resample

_NEGLIGIBLE = 0.002  # a share of the weight at which the unfinished texts are given up; theirs can only fall
_NEAR_ONE = 1.5


@dataclass(frozen=True)
class _Particle:
    text: str  # with that of `Request.written`, and without a stop string
    state: ChainState = ()
    grammar_state: int = 0
    tokens: tuple[int, ...] = ()
    records: tuple[Step, ...] = ()
    logprob: float = 0.0  # of its drawn tokens, under the other knobs
    weight: float = 0.0  # a logarithm
    chance: float = 0.0  # the log-probability that it came through all lotteries
    index: int = 0  # among the hypotheses of its last step


def particle_filter(sequence: SequenceState) -> Decoder:
    """Run sequential Monte Carlo, as a generator of model requests. At the end, the sequence gets the drawn text."""
    population = _Population(sequence)
    try:
        population.begin((yield from teacher_force(sequence.plan, sequence)))
        while population.live:
            yield from population.advance()
    except Interrupted as interruption:
        population.finish(interruption.reason)
    else:
        population.finish(None)


class _Population:
    """The particles (weighted candidate texts) of one sequential Monte Carlo sample, growing or ended."""

    def __init__(self, sequence: SequenceState) -> None:
        self._sequence, self._plan, self._settings = sequence, sequence.plan, sequence.plan.settings
        self._sample, self._grammar = sequence.sample.noise_index, sequence.plan.grammar
        self.live: list[_Particle] = []  # in the order of their tokens, which no rounding changes
        self._ended: list[_Particle] = []
        self._ended_weight = self._ended_variance = -math.inf  # logarithms
        self._unfinished: list[_Particle] = []  # at the length limit, in the middle of the grammar
        self._dead: list[_Particle] = []  # the last ones, if none is left
        self._effective = float(self._settings.particles)
        self._has_weighed = False

    def begin(self, state: ChainState) -> None:
        plan = self._plan
        key = self._grammar.fork(self._sample) if self._grammar else 0
        self._file(_Particle(plan.context.text_of(plan.written), state, key), has_stopped=False)

    def advance(self) -> Generator[Sequence[ModelRequest], list[Any], None]:
        """Extend the still growing particles by one token, and resample them."""
        plan, parents, steps = self._plan, self.live, []
        texts = [[*plan.written, *particle.tokens] for particle in parents]
        asked = list(map(plan.logits_requests, texts))
        received = iter((yield [request for requests in asked for request in requests]))
        for particle, text, requests in zip(parents, texts, asked, strict=True):
            logits = [next(received) for _ in requests]
            steps.append(
                (yield from plan.sampling_step(text, logits, self._sample, particle.state, particle.grammar_state))
            )
        forced = plan.forced[len(parents[0].tokens) :][:1]
        survivors = [Survivor(0, forced[0], 0.0, 0.0)] if forced else self._survivors(steps)
        self.live, heirs, hypotheses = [], Counter(each.parent for each in survivors), list[Hypothesis]()
        for place, parent in enumerate(parents):
            if self._grammar and place not in heirs:
                self._grammar.release(parent.grammar_state)
        total = _log_sum([self._ended_weight, *(each.weight for each in survivors)])
        ranks = np.argsort(np.argsort([-each.weight for each in survivors], kind="stable")).tolist()
        for survivor, rank in zip(survivors, ranks, strict=True):
            parent, step = parents[survivor.parent], steps[survivor.parent]
            heirs[survivor.parent] -= 1
            child, has_stopped = self._child(parent, step, survivor, is_last=not heirs[survivor.parent])
            has_ended = self._file(replace(child, index=rank), has_stopped)
            hypotheses.append(Hypothesis(parent.index, child.records[-1], child.weight - total, has_ended))
        if plan.request.watch_beams and hypotheses:
            self._sequence.publish_beams(tuple(hypotheses[place] for place in np.argsort(ranks)))

    def _survivors(self, steps: Sequence[SamplingStep]) -> list[Survivor]:
        plan, most, power = self._plan, self._settings.particles, self._settings.power
        noise, groups = Noise(plan.seed, self._sample, len(plan.written) + len(self.live[0].tokens)), []
        for place, (particle, step) in enumerate(zip(self.live, steps, strict=True)):
            ids, weights = step.final.ids, np.zeros(0)
            if len(ids):
                weights = np.subtract(step.final.logits, step.unconstrained.log_total, dtype=np.float64)
            luck = noise.gumbel(ids + place * len(plan.tokenizer))
            groups.append(Candidates.shortlist(ids, particle.weight + power * weights, luck, most))
        self._has_weighed, totals = True, [group.total for group in groups]
        if (weight := _log_sum(totals)) == -math.inf:
            if not self._ended:
                self._die(steps)
            return []
        self._measure([replace(each, weight=total) for each, total in zip(self.live, totals, strict=True)])
        # As texts end, fewer places serve the rest as well.
        share = math.exp(weight - _log_sum([weight, self._ended_weight]))
        return resample(groups, math.ceil(most * min(1, 2 * share))) if share > _NEGLIGIBLE else []

    def _child(self, parent: _Particle, step: SamplingStep, won: Survivor, is_last: bool) -> tuple[_Particle, bool]:
        """The particle with one more token, and whether that is an end of text or completes a stop string."""
        plan, tokens = self._plan, (*parent.tokens, won.token)
        is_end, piece = plan.is_end(won.token), plan.context.last_piece([*plan.written, *tokens])
        record, stops = replace(step.record(won.token), piece=piece), StopScanner(self._settings.stop, parent.text)
        added = "" if is_end else stops.push(piece) + stops.release()
        logprob = parent.logprob
        if len(tokens) > len(plan.forced):
            logprob += float(step.final.logits_of(np.array([won.token]))[0]) - step.unconstrained.log_total
        child = _Particle(
            parent.text[: len(parent.text) - stops.retracted] + added,
            record.state,
            self._grammar.fork(parent.grammar_state, copy=not is_last) if self._grammar else 0,
            tokens,
            (*parent.records, record),
            logprob,
            won.weight,
            parent.chance + won.chance,
        )
        return child, is_end or stops.found is not None

    def _file(self, particle: _Particle, has_stopped: bool) -> bool:
        """Store a new particle as growing, ended, or cut off in mid-grammar. Returns whether its text is over."""
        plan, grammar, settings = self._plan, self._grammar, self._settings
        text, key = [*plan.written, *particle.tokens], particle.grammar_state
        is_whole = has_stopped or not grammar or grammar.is_complete(text, key)
        if grammar and is_whole and not has_stopped and len(particle.tokens) >= len(plan.forced):
            starts_anew = settings.ignore_eos and plan.tokenizer.eos_ids and not settings.ban_eos
            has_stopped = not starts_anew and grammar.is_exhausted(text, key)
        if not has_stopped and len(particle.tokens) < plan.most_tokens:
            self.live.append(particle)
            return False
        if is_whole or plan.request.most_tokens == 1:  # a single step is a pause, which no text has to fit in
            self._ended.append(particle)
            self._ended_weight = _log_sum([self._ended_weight, particle.weight])
            self._ended_variance = _log_sum([self._ended_variance, _log_variance(particle)])
        else:
            self._unfinished.append(particle)
        if grammar:
            grammar.release(key)
        return True

    def _measure(self, live: Sequence[_Particle]) -> None:
        """Update the lowest effective sample size so far: Kish's, where a particle sure to be kept adds no error."""
        weight = _log_sum([self._ended_weight, *(particle.weight for particle in live)])
        variance = _log_sum([self._ended_variance, *map(_log_variance, live)])
        if 2 * weight - variance < math.log(self._effective):
            self._effective = math.exp(2 * weight - variance)

    def _die(self, steps: Sequence[SamplingStep]) -> None:
        self._dead, banning, cutting = self.live, constraints(self._settings), dict[str, None]()
        for step in steps:
            stages = [stage for stage in step.trace([]).stages if stage.knob not in banning]
            lefts = [len(self._plan.tokenizer), *(stage.tokens_left for stage in stages)]
            cutting |= {
                stage.knob: None
                for stage, before in zip(stages, lefts, strict=False)
                if stage.changed and stage.tokens_left < before and stage.knob not in ("tokenizer", "token_healing")
            }
        remedy = "use more particles, or loosen the constraints"
        if cutting:
            remedy = (
                f"with particles they choose among the tokens that other knobs leave, so loosen {', '.join(cutting)}"
            )
        self._notify("none left", f"No particle is left, as the constraints allowed none of them to go on; {remedy}.")

    def finish(self, interrupted: FinishReason | None) -> None:
        """Draw one particle by weight, and append its tokens to the output sequence."""
        plan, sample = self._plan, self._sequence.sample
        pool = _by_text(self._ended, self._settings.power) + self.live or self._unfinished or self._dead
        if not interrupted and self._has_weighed:
            self._report()
        drawn = _Particle("")
        if pool:
            luck = Noise(plan.seed, self._sample, -1 - len(plan.written)).gumbel(np.arange(len(pool)))
            drawn = pool[int((luck + [particle.weight for particle in pool]).argmax())]
        for record in drawn.records:
            self._sequence.add(record)
        if sample.finish_reason is None:
            self._sequence.finish(interrupted or ("banned" if self._dead else "stop" if plan.most_tokens else "length"))

    def _report(self) -> None:
        sample, unfinished = self._sequence.sample, _log_sum(particle.weight for particle in self._unfinished)
        if self._settings.power == 1 and constraints(self._settings):  # a power's particles miss most of that mass
            sample.constraint_logprob = min(0.0, self._ended_weight if self._ended else unfinished)
        if self._dead:
            sample.effective_particles = 0.0
            return
        self._measure([] if self._ended else self._unfinished)
        sample.effective_particles = self._effective
        if self._effective < _NEAR_ONE:
            self._notify(
                "one left",
                "The effective number of particles fell to about one, so the text rests on one lucky guess and may "
                "not keep the model's odds; use more particles.",
            )
        if self._ended and unfinished > self._ended_weight:
            self._notify(
                "cut short",
                "Most of the particles' weight was on texts that had not finished their grammar at max_new_tokens, "
                "so this text is one of the few that fit; raise it.",
            )

    def _notify(self, topic: str, notice: str) -> None:
        self._plan.stage_notices.setdefault(f"particles: {topic}", notice)


def _by_text(ended: Sequence[_Particle], power: float) -> list[_Particle]:
    """The particles, reweighted so that `power` applies to a text's probability summed over its tokenizations."""
    spellings = defaultdict[str, list[float]](list)
    for particle in ended:
        spellings[particle.text].append(particle.logprob)
    gains = {
        text: power * _log_sum(logprobs) - _log_sum(power * logprob for logprob in logprobs)
        for text, logprobs in spellings.items()
    }
    return [replace(particle, weight=particle.weight + gains[particle.text]) for particle in ended]


def _log_variance(particle: _Particle) -> float:
    """The logarithm of a particle's part in the variance of the total weight, as Horvitz and Thompson estimate it."""
    return 2 * particle.weight + math.log(-math.expm1(particle.chance)) if particle.chance else -math.inf


def _log_sum(logs: Iterable[float]) -> float:
    return float(np.logaddexp.reduce(list(logs), initial=-math.inf))
