"""The model runner: packs many sequences' decode steps and prefill chunks into one forward pass."""

import os
from collections.abc import Callable, Sequence
from itertools import accumulate
from time import perf_counter
from typing import Any

import torch

from playground.engine.job_handle import as_playground_error
from playground.engine.model_requests import (
    CachedRequest,
    DraftRequest,
    LogitsRequest,
    ModelRequest,
    PendingRequests,
    Rows,
    UncachedRequest,
)
from playground.engine.pass_costs import PassCosts
from playground.engine.prefix_cache import PrefixCache, footprint
from playground.engine.token_budget import TokenBudget
from playground.model.executor import Executor, Work
from playground.sampling.distribution import LONG, Ids
from playground.sampling.summary import Cut
from playground.tokenizer import Tokenizer

MOST_GUESSES = 11  # in one pass
_CPU_WORK_PER_TICK = 4 * 10**10  # multiplications; bounds a prefill chunk, so that Stop acts quickly
_LOOKUPS_PER_TICK = 2**17  # in the cache, for sequences that did not advance in the last tick
_FIRST_CACHE_SLOTS, _FIRST_CACHE_BYTES = 1024, 2**28  # a CPU's cache starts with the larger of these
_ATTENTION_COST = 8  # of a multiplication there, relative to one in a matmul on a CPU

Batch = Sequence[tuple[PendingRequests, ModelRequest]]


class Runner:
    """The model runner: owns one model's executor and prefix cache, and runs each engine step's forward pass."""

    def __init__(self, executor: Executor, tokenizer: Tokenizer, speculates: bool = False) -> None:
        self.executor, self.tokenizer, self.speculates = executor, tokenizer, speculates
        self.costs, self.draft_costs = PassCosts(), PassCosts()  # the second is for its passes as another's draft
        self.batch_size = 0  # of the last pass
        config, slots, on_cpu = executor.config, executor.slots, executor.device.type == "cpu"
        self.context = min(config.context, slots)
        self.cache_bytes = slots * executor.slot_bytes
        first_size = max(_FIRST_CACHE_SLOTS, _FIRST_CACHE_BYTES // max(1, executor.slot_bytes)) if on_cpu else slots
        self._prefixes = PrefixCache(slots, first_size)
        self.chunk = min(512, max(32, _CPU_WORK_PER_TICK // config.matrix_parameters)) if on_cpu else 2048
        attending = 2 * config.layers * config.heads * config.head_size * _ATTENTION_COST
        self.cost_per_position = attending / config.matrix_parameters if on_cpu else 0
        self._process, self._is_mid_pass = os.getpid(), False
        self.forward_passes = self.tokens_processed = self._uncached_ticks = 0
        self._next_uncached_at = 0.0
        size = min(len(tokenizer), config.vocab_size)
        self._summarise = executor.summariser(size) if size > LONG and not tokenizer.padding_ids else None

    def uncached(self, key: Sequence[int]) -> int:
        """How many of a text's tokens would have to be prefilled now. Safe from any thread."""
        return len(key) - len(self._prefixes.walk(key))

    def answer(self, batch: Batch, budget: TokenBudget, keep_cached: Sequence[tuple[int, ...]] = ()) -> list[Any]:
        """Run one pass, and return each request's answer, or None if it must wait for a later pass.

        Earlier requests have priority. `keep_cached` has the keys of texts that will be asked for soon.
        """
        if self._process != os.getpid():
            self._recover_from_fork()
        answers = self._answer_cached(batch, budget, keep_cached)
        uncached = [(number, *entry) for number, entry in enumerate(batch) if isinstance(entry[1], UncachedRequest)]
        # Such work gets at most half of the time while there are sequences to advance.
        if uncached and (len(uncached) == len(batch) or perf_counter() > self._next_uncached_at):
            number, owner, request = min(uncached, key=lambda entry: entry[1].last_uncached_tick)
            assert isinstance(request, UncachedRequest)
            owner.last_uncached_tick = self._uncached_ticks = self._uncached_ticks + 1
            began = perf_counter()
            with torch.inference_mode(False), torch.no_grad():
                answers[number] = _or_refusal(request.run, self)
            self._next_uncached_at = 2 * perf_counter() - began
        return answers

    @torch.inference_mode()
    def _answer_cached(self, batch: Batch, budget: TokenBudget, keep_cached: Sequence[tuple[int, ...]]) -> list[Any]:
        self._is_mid_pass = True
        self._prefixes.next_tick(keep_cached)
        work: list[Work] = []
        began = perf_counter()
        try:
            finished = self._plan(batch, budget, work)
            logits = self._execute(work, [(request.cut, rows) for _, request, _, rows in finished])
            answers: list[Any] = [None] * len(batch)
            for (number, request, part, _), rows in zip(finished, logits, strict=True):
                answers[number] = _or_refusal(request.answer, self, part, rows)
        except BaseException:
            for part in reversed(work):  # their keys and values may not have been written
                self._prefixes.forget(part.slots[len(part.slots) - part.new :])
            raise
        finally:
            self._is_mid_pass = False
        self._measure(len(batch), work, perf_counter() - began)
        return answers

    def _measure(self, requests: int, work: list[Work], seconds: float) -> None:
        is_draft = any(part.is_draft for part in work)
        if not is_draft:
            self.batch_size = requests
        rows = sum(part.new for part in work)
        if 0 < rows <= MOST_GUESSES + 1 and all(part.new == part.count or is_draft for part in work):
            (self.draft_costs if is_draft else self.costs).record(rows, seconds)

    def _recover_from_fork(self) -> None:
        self._process = os.getpid()
        torch.set_num_threads(1)  # OpenMP would wait for ever for the parent's threads
        if self._is_mid_pass:  # the trie lists slots whose keys and values were not written yet
            self._prefixes = PrefixCache(self._prefixes.capacity)

    def _plan(self, batch: Batch, budget: TokenBudget, work: list[Work]) -> list[tuple[int, CachedRequest, Work, int]]:
        """Choose the tokens of this forward pass within the token budget, and append them to `work`.

        Returns each request that the pass finishes, with its index in `batch`, its `Work` and its count of logit rows.
        """
        finished = []
        reserved: dict[PendingRequests, dict[CachedRequest, Ids] | None] = {}
        for number, (owner, request) in enumerate(batch):
            if budget.is_spent(number) or not isinstance(request, CachedRequest):
                continue
            if owner not in reserved:
                if self._prefixes.walked > _LOOKUPS_PER_TICK:
                    continue
                reserved[owner] = self._reserve_together(owner) if len(owner.answers) > 1 else {}
            if (prefixes := reserved[owner]) is None:
                continue
            text, (guesses, branches) = request.text, _speculation_of(request)
            slots = self._prefixes.longest_prefix(text.key, prefixes.get(request), guesses)
            cached, missing = len(slots), len(text.tokens) - len(slots)
            is_decode = missing <= request.count == 1 + guesses
            new = budget.offer(number, cached, missing, is_decode)
            if new is None or not self._prefixes.reserve(slots, 0 if prefixes else missing + len(branches)):
                continue
            count = request.count if new == missing else 0
            if new:
                slots = self._prefixes.extend(slots, text.key[cached : cached + new], guesses if count else 0)
            is_draft = isinstance(request, DraftRequest)
            work.append(part := Work(slots, new, text.tokens, count, text.soft_rows, text.intervention, is_draft))
            if count:
                finished.append((number, request, part, count + len(branches)))
                for end in range(len(slots) - guesses, len(slots) + 1):  # the text may go on from any
                    self._prefixes.remember(text.key[:end], slots[:end])
                for branch in branches:
                    self._plan_branch(request, text.tokens[:-guesses] + branch, part, work)
            budget.spend(cached, new, request.count, is_decode, request.extra_cost if count else 0)
            owner.prefilled += 0 if is_decode else new
        return finished

    def _plan_branch(self, request: CachedRequest, tokens: tuple[int, ...], trunk: Work, work: list[Work]) -> None:
        key = request.text.with_tokens(tokens).key
        slots = self._prefixes.longest_prefix(key, trunk.slots[: len(key) - 1])
        if new := len(key) - len(slots):
            slots = self._prefixes.extend(slots, key[-1:], guesses=1)
        else:
            self._prefixes.pin(slots[-1:])
        self._prefixes.remember(key, slots)
        work.append(Work(slots, new, tokens, 1, trunk.soft_rows, trunk.intervention))

    def _reserve_together(self, owner: PendingRequests) -> dict[CachedRequest, Ids] | None:
        """Reserve KV cache slots for all of one decoding loop's sequences at once, or they would evict each other.

        Returns each one's cached prefix; None if they must wait; an empty dict if they can never fit together.
        """
        prefixes = {
            request: self._prefixes.longest_prefix(request.text.key, None, _speculation_of(request)[0])
            for request in owner.answers
            if isinstance(request, CachedRequest)
        }
        for request, slots in prefixes.items():
            self._prefixes.remember(request.text.key, slots)
        held, missing = footprint([(request.text.key, slots) for request, slots in prefixes.items()])
        if len(held) + missing > self._prefixes.capacity:
            owner.exceeds_cache = True
            return {}
        return prefixes if self._prefixes.reserve(held, missing) else None

    def _execute(self, work: list[Work], wanted: list[tuple[Cut | None, int]]) -> list[Rows]:
        """Run the forward pass, and return each request's logits. `wanted` has each one's top-p hint and row count."""
        summarise = self._summarise if any(cut for cut, _ in wanted) else None
        logits = self.executor.run_on_device(work) if summarise else self.executor.run(work)
        if new := sum(part.new for part in work):
            self.forward_passes += 1
            self.tokens_processed += new
        if logits is None:
            return []
        ends = accumulate(rows for _, rows in wanted)
        parts = [(cut, slice(end - rows, end)) for (cut, rows), end in zip(wanted, ends, strict=True)]
        if not summarise or logits.device.type != self.executor.device.type:
            on_host = logits.float().cpu().numpy()
            return [on_host[part] for _, part in parts]
        logits, cuts = logits.float(), [cut or Cut() for cut, rows in wanted for _ in range(rows)]
        summaries = summarise(logits[:, : len(self.tokenizer)], cuts)
        return [summaries[part] if cut else logits[part].cpu().numpy() for cut, part in parts]


def _speculation_of(request: CachedRequest) -> tuple[int, tuple[tuple[int, ...], ...]]:
    return (request.guesses, request.branches) if isinstance(request, LogitsRequest) else (0, ())


def _or_refusal(answer: Callable[..., Any], *arguments: object) -> Any:
    """Call `answer`, and return any `PlaygroundError` as its result, so that only that request's job fails."""
    try:
        return answer(*arguments)
    except Exception as error:
        return as_playground_error(error)
