"""Continuous batching: each tick gathers all jobs' open questions into one forward pass per model."""

import atexit
import os
import threading
from collections.abc import Callable
from itertools import islice
from time import monotonic, sleep
from typing import NamedTuple

from playground.engine.admission import Admission, Group, by_visitor, in_turns
from playground.engine.fork import renew_property_locks
from playground.engine.job import Job, as_playground_error, is_ctrl_c
from playground.engine.runner import MOST_GUESSES, Haste, Runner
from playground.errors import PlaygroundError
from playground.hooks.loading import TURNS

_SAMPLING_SECONDS = 0.1  # that a visitor may take between two passes
_FIRST_QUESTIONS = 2  # of a job: those of its first sample, if it has guidance
_BLOCKED_SECONDS = 0.05  # when a hook takes longer, another thread ticks, as it may even be waiting for a job
_POLL_SECONDS = 0.002
_PAUSED_SECONDS = 0.02


class _JobCall(NamedTuple):
    """A thread that is inside a job's decoders, and so perhaps inside a hook."""

    thread: int
    began: float


class Scheduler:
    def __init__(self, threaded: bool = True) -> None:
        """With `threaded`, an engine thread calls `tick`. Without it, whoever waits for a result does."""
        self._reset(threaded)

    def _reset(self, threaded: bool) -> None:
        self.threaded = threaded
        self.jobs: list[Job] = []
        self.jobs_changed = threading.Condition()
        self._admission = Admission()
        self._lock = threading.Lock()  # held through a tick, except inside `_call`
        self._calls: dict[Job, _JobCall] = {}
        self._thread: threading.Thread | None = None
        self._watcher: threading.Thread | None = None  # while a job has hooks
        self._stand_ins: list[threading.Thread] = []
        self._standing_in = 0
        self._is_idle = True

    def submit(self, job: Job) -> None:
        with self.jobs_changed:
            if self.threaded and self._thread is None:
                self._thread = _start_thread(self._serve)
                atexit.register(self.cancel_all)  # a daemon thread killed inside PyTorch aborts the process
            self.jobs = [*self.jobs, job]
            self.jobs_changed.notify_all()
            if self.threaded and job.hooks and self._watcher is None:
                self._watcher = _start_thread(self._watch)

    def tick(self, only: list[Job] | None = None) -> None:
        """Sample, run one forward pass for each model that has work, and sample again."""
        with self._lock:
            jobs = self.jobs if only is None else only
            for job in jobs:
                if job.must_stop:
                    self._call(job, job.stop)
            groups = self._admission.admitted(ready := list(filter(self._is_ready, jobs)))
            self._advance(groups)
            self._draft(groups)
            for runner in dict.fromkeys(job.runner for group in groups for job in group):
                if runner is not None:
                    self._answer(runner, groups)
            self._advance(groups)
            if any(job.done for job in jobs):
                self._drop_finished()
        if not groups and any(job.is_paused for job in jobs):
            sleep(_PAUSED_SECONDS)
        elif not ready and any(not job.done for job in jobs):
            sleep(_POLL_SECONDS)

    def wait(self, job: Job, until: Callable[[], object] = lambda: False, timeout: float | None = None) -> None:
        """Return when the job is done, `until()` holds, or `timeout` seconds have passed."""
        callers = [caller for caller, call in self._calls.copy().items() if call.thread == threading.get_ident()]
        if self.threaded and not callers:
            return job.wait(until, timeout)
        start = monotonic()
        while not (job.done or until()):
            if job in callers:
                raise PlaygroundError("A hook cannot wait for the run that called it.")
            if job in self._calls:
                sleep(_POLL_SECONDS)
            else:  # a hook that calls a model has paused this thread's tick, so it ticks for that job itself
                self._tick_or_fail([job] if callers else None)
            if timeout is not None and monotonic() - start >= timeout:
                return

    def cancel_all(self, timeout: float = 30, error: PlaygroundError | None = None) -> None:
        with self.jobs_changed:
            for job in self.jobs:
                job.cancel(error)
            # After the last job, the engine thread may still be freeing a model that only the job held.
            self.jobs_changed.wait_for(
                lambda: not (self.jobs or self._standing_in) and self._is_idle, timeout if self.threaded else 0
            )

    def reset_in_child(self) -> None:
        """After a fork, which leaves the child no threads, and the parent's locks as they were."""
        inherited = self.jobs
        self._reset(threaded=False)
        renew_property_locks()
        for job in inherited:
            job.changed = threading.Condition()
            job.abandon(PlaygroundError("This run began before a fork and goes on in the parent; start a new one."))

    def _serve(self) -> None:
        while True:
            with self.jobs_changed:
                if not self.jobs:
                    self._is_idle = True
                    self.jobs_changed.notify_all()
                    self.jobs_changed.wait_for(lambda: self.jobs)
                self._is_idle = False
            self._tick_or_fail()

    def _watch(self) -> None:
        """Start a stand-in whenever all the threads that tick are held by hooks."""
        while True:
            sleep(_BLOCKED_SECONDS / 2)
            with self.jobs_changed:
                if not any(job.hooks for job in self.jobs):
                    self._watcher = None
                    return
            since = monotonic() - _BLOCKED_SECONDS
            held = {call.thread for job, call in self._calls.copy().items() if job.hooks and call.began < since}
            self._stand_ins = [thread for thread in self._stand_ins if thread.is_alive()]
            if all(thread.ident in held for thread in (self._thread, *self._stand_ins) if thread):
                self._stand_ins.append(_start_thread(self._stand_in))

    def _stand_in(self) -> None:
        """It stays while a job has hooks, so that a hook that is slow at every token holds up the others only once."""
        with self.jobs_changed:
            self._standing_in += 1
        while any(job.hooks for job in self.jobs):
            self._tick_or_fail()
        with self.jobs_changed:
            self._standing_in -= 1
            self.jobs_changed.notify_all()

    def _is_ready(self, job: Job) -> bool:
        """One that is in a hook, or would wait for one, gives up its place, perhaps to a job that the hook needs."""
        return not job.hooks or not (job in self._calls or any(map(TURNS.must_wait, job.hooks)))

    def _tick_or_fail(self, only: list[Job] | None = None) -> None:
        """An error that no single job caused fails all of the tick's jobs, so that nobody waits for ever."""
        try:
            self.tick() if only is None else self.tick(only)
        except BaseException as error:
            failure = str(as_playground_error(error))
            with self._lock:
                for job in only or self.jobs:
                    if job not in self._calls:
                        job.abandon(PlaygroundError(failure))
            self._drop_finished()
            if is_ctrl_c(error):
                raise

    def _call(self, job: Job, method: Callable[..., None], *arguments: object) -> None:
        """Call a method that runs the job's decoders. The lock is released, as their hooks may call a model."""
        if job.done or job in self._calls:
            return
        self._calls[job] = _JobCall(threading.get_ident(), monotonic())
        self._lock.release()
        try:
            method(*arguments)
        finally:
            self._lock.acquire()
            del self._calls[job]

    def _advance(self, groups: list[Group]) -> None:
        """Each visitor gets the same time, for those of its requests first that have waited longest."""
        for requests in sorted(by_visitor(groups), key=lambda requests: sum(map(len, requests))):
            until = monotonic() + _SAMPLING_SECONDS
            requests.sort(key=lambda group: (not group[0].is_newcomer, max(job.advanced_at for job in group)))
            for job in (job for group in requests for job in group if job.can_advance and self._is_ready(job)):
                self._call(job, job.advance, until)
                if monotonic() > until:
                    break

    def _draft(self, groups: list[Group]) -> None:
        """Let draft models make all their guesses first, so that every sequence's are checked in one pass."""
        for _ in range(MOST_GUESSES + 1):
            drafts = dict.fromkeys(draft for group in groups for job in group for draft in job.awaited_drafts())
            for draft in drafts:
                self._answer(draft, groups, as_draft=True)
            if not drafts:
                return
            self._advance(groups)

    def _answer(self, runner: Runner, groups: list[Group], as_draft: bool = False) -> None:
        draft = runner if as_draft else None
        groups = [
            [job for job in group if (as_draft or job.runner is runner) and job not in self._calls] for group in groups
        ]
        # Visitors take turns, and so do each one's requests, so a huge one cannot starve a small one.
        asked = list(
            in_turns(
                in_turns([entry for job in group for entry in job.open_questions(draft)] for group in requests)
                for requests in by_visitor(groups)
            )
        )
        newcomers = [group[0] for group in groups if group and group[0].is_newcomer]
        urgent = [entry for job in newcomers for entry in islice(job.open_questions(draft), _FIRST_QUESTIONS)]
        asked = list(dict.fromkeys([*urgent, *asked])) if urgent else asked
        if not asked:
            return
        is_served = urgent or any(group[0].limits for group in groups if group)
        try:
            answers = runner.answer(asked, Haste(len(urgent), self._awaited(runner)) if is_served else None)
        except Exception as error:
            jobs = [job for group in groups for job in group]
            if len(jobs) == 1:
                return self._call(jobs[0], jobs[0].fail, error)
            for job in jobs:  # one at a time, so that only the job at fault fails
                self._answer(runner, [[job]], as_draft)
            return
        for (state, question), answer in zip(asked, answers, strict=True):
            state.answers[question] = answer

    def _awaited(self, runner: Runner) -> list[tuple[int, ...]]:
        jobs = [job for job in self.jobs if job.runner is runner and not job.is_paused]
        return [question.key for job in jobs for _, question in islice(job.open_questions(), _FIRST_QUESTIONS)]

    def _drop_finished(self) -> None:
        with self.jobs_changed:
            self.jobs = [job for job in self.jobs if not job.done]
            self.jobs_changed.notify_all()


def _start_thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="playground-engine", daemon=True)
    thread.start()
    return thread


# All models share one thread, because two would fight over the same cores.
SHARED = Scheduler()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SHARED.reset_in_child)
