"""Beam search, as transformers does it with `early_stopping=False`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from playground.engine.decoders.teacher_forcing import teacher_force
from playground.engine.job import Interrupted
from playground.engine.model_requests import Decoder
from playground.engine.plan import Plan
from playground.engine.sampling_step import SamplingStep
from playground.engine.sequence import SequenceState
from playground.request import FinishReason, Hypothesis, Step


@dataclass(frozen=True)
class _Beam:
    score: float = 0.0  # the sum of log-probabilities, after penalties
    tokens: tuple[int, ...] = ()
    records: tuple[Step, ...] = ()
    index: int = 0  # among the hypotheses of its last step


def beam_search(plan: Plan, sequences: Sequence[SequenceState]) -> Decoder:
    """Run beam search, as a generator of model requests. At the end, each sequence gets one of the best beams."""
    width = plan.settings.num_beams
    live = [_Beam()]
    finished: list[_Beam] = []
    cut_short: list[_Beam] = []  # the grammar has ended, but no end of text is allowed, as before min_new_tokens

    def normalised_score(beam: _Beam) -> float:
        return float(beam.score / max(1, len(beam.tokens)) ** plan.settings.length_penalty)

    reason: FinishReason = "banned" if plan.most_tokens else "length"
    try:
        for sequence in sequences if plan.request.echo else ():
            yield from teacher_force(plan, sequence)
        while live and plan.most_tokens:
            asked = [plan.logits_requests([*plan.written, *beam.tokens]) for beam in live]
            received = iter((yield [request for requests in asked for request in requests]))
            grown: list[tuple[_Beam, SamplingStep]] = []
            for beam, requests in zip(live, asked, strict=True):
                logits = [next(received) for _ in requests]
                step = yield from plan.sampling_step([*plan.written, *beam.tokens], logits, 0)
                grown += (extensions := list(_extensions(plan, beam, step)))
                if not extensions and plan.dead_end([*plan.written, *beam.tokens], 0) == "stop":
                    cut_short.append(beam)
            live, kept = [], list[Hypothesis]()
            for rank, (beam, step) in enumerate(sorted(grown, key=lambda entry: -entry[0].score)):
                ended = _has_ended(plan, beam)
                if not ended or rank < width:
                    piece = plan.context.last_piece([*plan.written, *beam.tokens])
                    record = replace(step.record(beam.tokens[-1]), piece=piece)
                    longer = replace(beam, records=(*beam.records, record), index=len(kept))
                    (finished if ended else live).append(longer)
                    kept.append(Hypothesis(beam.index, record, beam.score, ended))
                if len(live) == width:
                    break
            if plan.request.watch_beams and kept:
                sequences[0].publish_beams(tuple(kept))
            finished = sorted(finished, key=normalised_score, reverse=True)[:width]
            if live and len(finished) == width and normalised_score(live[0]) <= normalised_score(finished[-1]):
                break
    except Interrupted as interruption:
        reason, finished = interruption.reason, sorted(finished + live, key=normalised_score, reverse=True)
    finished += sorted(cut_short, key=normalised_score, reverse=True)
    for sequence, beam in zip(sequences, finished, strict=False):
        for record in beam.records:
            sequence.add(record)
    for index, sequence in enumerate(sequences):
        is_closed = reason == "banned" and index < len(finished)
        sequence.finish(plan.dead_end(sequence.generated, 0) if is_closed else reason)


def _extensions(plan: Plan, beam: _Beam, step: SamplingStep) -> Iterator[tuple[_Beam, SamplingStep]]:
    final = step.final
    if len(beam.tokens) < len(plan.forced):
        yield replace(beam, tokens=(*beam.tokens, plan.forced[len(beam.tokens)])), step
        return
    # Enough that a full set of beams goes on even if the best candidates all end the text.
    count = (1 + max(1, len(plan.tokenizer.eos_ids))) * plan.settings.num_beams
    tokens = final.top(min(count, len(final)))
    for token, logprob in zip(tokens.tolist(), final.logits_of(tokens).tolist(), strict=True):
        yield replace(beam, score=beam.score + logprob, tokens=(*beam.tokens, token)), step


def _has_ended(plan: Plan, beam: _Beam) -> bool:
    if plan.is_end(beam.tokens[-1]) or len(beam.tokens) >= plan.most_tokens:
        return True
    cannot_end = plan.settings.ban_eos or not plan.tokenizer.eos_ids
    if plan.grammar and cannot_end and plan.grammar.is_exhausted([*plan.written, *beam.tokens], 0):
        return True
    if not plan.settings.stop:
        return False
    before = len(plan.context.text_of([*plan.written, *beam.tokens[:-1]]))
    text = plan.context.text_of([*plan.written, *beam.tokens])
    return any(stop in text[max(0, before - len(stop) + 1) :] for stop in plan.settings.stop)
