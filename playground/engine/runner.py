"""The model runner: packs many sequences' decode steps and prefill chunks into one forward pass."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from playground.engine.cache_scope import UNSCOPED, CacheScope
from playground.engine.prefix_cache import PrefixCache, footprint
from playground.engine.speculation.pass_costs import PassCosts
from playground.interpret.why import Findings, Pair
from playground.model.executor import Executor, Work
from playground.model.interventions import Variant
from playground.request import SoftPrompt
from playground.sampling.distribution import Distribution, Floats, Ids
from playground.tokenizer import Tokenizer

DECODES_PER_TICK = 64  # sequences that advance by one token
DECODES_BESIDE_NEWCOMERS = 4  # at least, so that no stream stands still
MOST_GUESSES = 11  # in one pass
_CPU_WORK_PER_TICK = 4 * 10**10  # multiplications; bounds a prefill chunk, so that Stop acts quickly
_HASTE, _LEAST_CHUNK = 3, 16  # a server's chunks are so many times shorter, as a request may arrive
_DECODE_COST = 3  # in prefilled tokens, with its logits and its sampling
_LOOKUPS_PER_TICK = 2**17  # in the cache, for sequences that did not advance in the last tick
_MOST_PASSED_OVER = 32  # questions in a server's tick that turn out to need a prefill when none is left
_DRAFT_IDS = 256
_FIRST_CACHE_SLOTS, _FIRST_CACHE_BYTES = 1024, 2**28  # the larger is the room that a CPU's cache starts with
_WHY_COST = 16  # in decode steps, as it takes a pass of its own
_ATTENTION_COST = 8  # of a multiplication there, relative to one in a matmul on a CPU


@dataclass(frozen=True, eq=False)
class Question:
    """A request for the logits after these tokens. The runner works out how much of it is cached."""

    tokens: tuple[int, ...]
    count: int = 1  # the answer has a row of logits for each of this many last tokens
    soft_prompt: SoftPrompt | None = None  # its ids stand first in `tokens`
    similarity: bool = False  # the answer is instead `Executor.similarity` of the last token
    variant: Variant | None = None
    why: Pair | None = None  # the answer is instead the `Findings` on these two tokens
    guesses: int = 0  # so many last tokens may never be written
    branches: tuple[tuple[int, ...], ...] = ()  # second guesses, each behind some of the first ones
    draft: "Runner | None" = None  # it is for this other model, and the answer is a `Distribution` over likely ids
    scope: CacheScope = UNSCOPED

    def with_guesses(self, guesses: Sequence[int], branches: Sequence[tuple[int, ...]] = ()) -> "Question":
        """Its answer has a further row after each guess, and then one after each branch."""
        if not (count := len(guesses)):
            return self
        return replace(self, tokens=(*self.tokens, *guesses), count=1 + count, guesses=count, branches=tuple(branches))

    def row_for(self, other: "Question") -> int | None:
        """The row of its answer that is the other's answer, if any is."""
        sure = len(self.tokens) - self.guesses
        if not self.guesses or other.key[:sure] != self.key[:sure]:
            return None
        if (tail := other.tokens[sure:]) == self.tokens[sure : sure + len(tail)]:
            return len(tail)
        return self.count + self.branches.index(tail) if tail in self.branches else None

    @cached_property
    def key(self) -> tuple[int, ...]:
        """Its path in the prefix cache."""
        return self.key_of(self.tokens)

    def key_of(self, tokens: tuple[int, ...]) -> tuple[int, ...]:
        """The path of other tokens under the same variant and scope."""
        return self.scope.key((tokens[0] + self.variant.tag, *tokens[1:]) if self.variant else tokens)


class QuestionSet:
    """The questions that one decoder needs answered before it can go on, as with guidance or beams."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self.answers: dict[Question, Any] = dict.fromkeys(questions)
        self.exceeds_cache = False  # set by the runner if they cannot all be cached at once
        self.prefilled = 0  # tokens, counted by the runner


Asked = Sequence[tuple[QuestionSet, Question]]


class Haste(NamedTuple):
    """What a server tells a runner."""

    urgent: int  # so many first questions are for first tokens; the others get the time that these leave
    awaited: Sequence[tuple[int, ...]]  # the texts of open runs, to stay cached while they wait their turn


class Runner:
    def __init__(self, executor: Executor, tokenizer: Tokenizer, speculates: bool = False) -> None:
        self.speculates = speculates
        self.costs, self.draft_costs = PassCosts(), PassCosts()  # the second is for its passes as another's draft
        self.batch_size = 0  # of the last pass
        config, slots = executor.config, executor.slots
        self.executor, self.device = executor, executor.device
        self._vocabulary_size, self._padding_ids = len(tokenizer), tokenizer.padding_ids
        self.context = min(config.context, slots)
        self.cache_bytes = slots * executor.slot_bytes
        on_cpu = self.device.type == "cpu"
        room = max(_FIRST_CACHE_SLOTS, _FIRST_CACHE_BYTES // max(1, executor.slot_bytes)) if on_cpu else slots
        self._prefixes = PrefixCache(slots, room)
        self.chunk = min(512, max(32, _CPU_WORK_PER_TICK // config.matrix_parameters)) if on_cpu else 2048
        attending = 2 * config.layers * config.heads * config.head_size * _ATTENTION_COST
        self._cost_per_position = attending / config.matrix_parameters if on_cpu else 0
        self._process, self._is_mid_pass = os.getpid(), False
        self.forward_passes = 0
        self.tokens_processed = 0

    def uncached(self, tokens: Sequence[int]) -> int:
        """How many of a text's tokens would have to be prefilled now. Safe from any thread."""
        return len(tokens) - len(self._prefixes.walk(tokens))

    @torch.inference_mode()
    def answer(self, asked: Asked, haste: Haste | None = None) -> list[Any]:
        """Logits for each question; None where it must be asked again, as when its prefill has not finished.

        Earlier questions have priority.
        """
        if self._process != os.getpid():
            self._recover_from_fork()
        self._is_mid_pass = True
        self._prefixes.next_tick(haste.awaited if haste else ())
        work: list[Work] = []
        began = perf_counter()
        try:
            finished = self._plan(asked, work, haste)
            logits, answers = self._execute(work), list[Any]([None] * len(asked))
            for number, part in finished.items():
                rows = part.count + len(asked[number][1].branches)
                answers[number] = self._answer_to(asked[number][1], part, logits[:rows])
                logits = logits[rows:]
        except BaseException:
            for part in reversed(work):  # their keys and values may not have been written
                self._prefixes.forget(part.slots[len(part.slots) - part.new :])
            raise
        finally:
            self._is_mid_pass = False
        self._measure(asked, work, perf_counter() - began)
        return answers

    def _measure(self, asked: Asked, work: list[Work], seconds: float) -> None:
        is_draft = any(part.is_draft for part in work)
        if not is_draft:
            self.batch_size = len(asked)
        rows = sum(part.new for part in work)
        if 0 < rows <= MOST_GUESSES + 1 and all(part.new == part.count or is_draft for part in work):
            (self.draft_costs if is_draft else self.costs).record(rows, seconds)

    def _answer_to(self, question: Question, part: Work, logits: Floats) -> Floats | Findings | Distribution:
        if question.draft:
            return self._likeliest(logits[0])
        if question.similarity:
            return np.array([[self.executor.similarity(part)]])
        if question.why is None or not np.isfinite(logits.max()):  # the job refuses such logits
            return logits
        pair = question.why.settled(logits[0])
        readout = self.executor.read_out(part, pair)
        return Findings.of(pair, logits[0], readout, None if readout.lens is None else self._of_real_ids(readout.lens))

    def _likeliest(self, logits: Floats) -> Distribution:
        listed = self.executor.draft_ids
        places = logits.argpartition(-min(_DRAFT_IDS, len(logits)))[-_DRAFT_IDS:]
        ids = places if listed is None else listed[places]
        order = ids.argsort()
        ids, logits = ids[order], logits[places[order]].astype(np.float64)
        likeliest = Distribution(ids, logits).keep(np.isfinite(logits) & (ids < self._vocabulary_size))
        return likeliest.without(np.array(self._padding_ids)) if self._padding_ids else likeliest

    def _recover_from_fork(self) -> None:
        self._process = os.getpid()
        torch.set_num_threads(1)  # OpenMP would wait for ever for the parent's threads
        if self._is_mid_pass:  # the trie lists slots whose keys and values were not written yet
            self._prefixes = PrefixCache(self._prefixes.capacity)

    def _plan(self, asked: Asked, work: list[Work], haste: Haste | None) -> dict[int, Work]:
        """Fill in this pass's `work`. Returns the parts that finish a question, by its number."""
        finished: dict[int, Work] = {}
        whole_chunk, urgent = (max(_LEAST_CHUNK, self.chunk / _HASTE), haste.urgent) if haste else (self.chunk, 0)
        decodes, chunk = float(DECODES_PER_TICK), float(whole_chunk)
        spare = whole_chunk / 4  # beyond the chunk, for short prompts that are behind a long one
        reserved: dict[QuestionSet, dict[Question, Ids] | None] = {}
        patience = _MOST_PASSED_OVER + urgent if haste else math.inf
        for number, (owner, question) in enumerate(asked):
            if number == urgent > 0:
                decodes = min(decodes, max(DECODES_BESIDE_NEWCOMERS, chunk / _DECODE_COST))
            if (decodes <= 0 and chunk <= 0) or (owner not in reserved and self._prefixes.walked > _LOOKUPS_PER_TICK):
                continue
            if owner not in reserved:
                reserved[owner] = self._reserve_together(owner) if len(owner.answers) > 1 else {}
            if (prefixes := reserved[owner]) is None:
                continue
            slots = self._prefixes.longest_prefix(question.key, prefixes.get(question), question.guesses)
            missing = len(question.tokens) - len(slots)
            is_decode = missing <= question.count == 1 + question.guesses
            if number < urgent and not is_decode and max(0, chunk) < missing <= spare:
                spare, chunk = spare - missing, missing
            if not is_decode and chunk <= 0 and (patience := patience - 1) < 0:
                break
            more = 0 if prefixes else missing + len(question.branches)
            if (decodes if is_decode else chunk) <= 0 or not self._prefixes.reserve(slots, more):
                continue
            # Half of the chunk is left for those behind, so that a short prompt need not wait for a long one.
            share = chunk if number < urgent or number == len(asked) - 1 else min(chunk, whole_chunk / 2)
            cost = min(4, 1 + len(slots) * self._cost_per_position)  # tokens far into a text take longer
            new = missing if is_decode else min(missing, math.ceil(share / cost))
            if new:
                fresh = question.key[len(slots) : len(slots) + new]
                slots = self._prefixes.extend(slots, fresh, question.guesses if new == missing else 0)
            soft, count = question.soft_prompt, question.count if new == missing else 0
            soft_rows, is_draft = soft.rows if soft else None, question.draft is not None
            work.append(Work(slots, new, question.tokens, count, soft_rows, question.variant, is_draft))
            if count:
                finished[number] = work[-1]
                for end in range(len(slots) - question.guesses, len(slots) + 1):  # the text may go on from any
                    self._prefixes.remember(question.key[:end], slots[:end])
                for branch in question.branches:
                    self._plan_branch(question, branch, finished[number], work)
                decodes -= _WHY_COST if question.why else len(question.branches)
            if is_decode:
                decodes -= question.count * max(1, cost / 2)
            else:
                chunk -= max(new * cost, question.count)
                owner.prefilled += new
        return finished

    def _plan_branch(self, question: Question, branch: tuple[int, ...], trunk: Work, work: list[Work]) -> None:
        sure = len(question.tokens) - question.guesses
        key = question.key_of(question.tokens[:sure] + branch)
        slots = self._prefixes.longest_prefix(key, trunk.slots[: len(key) - 1])
        if new := len(key) - len(slots):
            slots = self._prefixes.extend(slots, key[-1:], guesses=1)
        else:
            self._prefixes.pin(slots[-1:])
        self._prefixes.remember(key, slots)
        work.append(Work(slots, new, question.tokens[:sure] + branch, 1, trunk.soft_rows, trunk.variant))

    def _reserve_together(self, owner: QuestionSet) -> dict[Question, Ids] | None:
        """Reserve slots for a whole set, or its sequences would evict each other at every step.

        Returns each question's cached prefix; None if the set must wait for earlier ones; nothing if it can never fit.
        """
        prefixes = {
            question: self._prefixes.longest_prefix(question.key, None, question.guesses) for question in owner.answers
        }
        for question, slots in prefixes.items():
            self._prefixes.remember(question.key, slots)
        held, missing = footprint([(question.key, slots) for question, slots in prefixes.items()])
        if len(held) + missing > self._prefixes.capacity:
            owner.exceeds_cache = True
            return {}
        return prefixes if self._prefixes.reserve(held, missing) else None

    def _execute(self, work: list[Work]) -> Floats:
        result = self.executor.run(work)
        if new := sum(part.new for part in work):
            self.forward_passes += 1
            self.tokens_processed += new
        if result is None:
            return np.empty(0)
        logits = result.float().cpu().numpy()
        return logits if work[0].is_draft else self._of_real_ids(logits)

    def _of_real_ids(self, logits: Floats) -> Floats:
        logits = logits[:, : self._vocabulary_size]
        if self._padding_ids:
            logits[:, self._padding_ids] = -np.inf
        return logits
