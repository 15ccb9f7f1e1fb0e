"""Continuous batching: each engine step (tick) gathers all jobs' open requests into one forward pass per model."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from time import monotonic, sleep
from typing import NamedTuple

from playground.engine.job import Job
from playground.engine.job_handle import as_playground_error, is_ctrl_c, never
from playground.engine.policy import FairPolicy, Group, Schedule
from playground.engine.runner import MOST_GUESSES, Runner
from playground.errors import PlaygroundError
from playground.hooks.loading import HOOK_LOCKS

_BLOCKED_SECONDS = 0.05  # when a hook takes longer, another thread ticks, as it may even be waiting for a job
_POLL_SECONDS = 0.002
_PAUSED_SECONDS = 0.02


class _JobCall(NamedTuple):
    """A record of the thread that is running a job's decoding loops, and perhaps a hook, and since when."""

    thread: int
    began: float


class Scheduler:
    """Runs the engine's loop for all of a process's models, in the order that its policy gives."""

    def __init__(self, threaded: bool = True) -> None:
        """Create a scheduler. If `threaded`, an engine thread calls `tick`; else whoever waits for a result does."""
        self._reset(threaded)

    def _reset(self, threaded: bool) -> None:
        self.threaded = threaded
        self.jobs: list[Job] = []
        self.jobs_changed = threading.Condition()
        self._policy = FairPolicy()
        self._thread_in_pass: int | None = None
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
        """Run one engine step: admit jobs, run one forward pass for each model that has work, and sample."""
        with self._lock:
            jobs = self.jobs if only is None else only
            for job in jobs:
                if job.must_stop:
                    self._call(job, job.stop)
            groups = self._policy.admit(ready := list(filter(self._is_ready, jobs)))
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

    def wait(self, job: Job, until: Callable[[], object] = never, timeout: float | None = None) -> None:
        """Return when the job is done, `until()` holds, or `timeout` seconds have passed."""
        if self._thread_in_pass == threading.get_ident():
            raise PlaygroundError("An edit runs inside a forward pass, so it cannot call a model; do that before.")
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
        """Reset the scheduler in a forked child, which inherits no threads but may inherit held locks."""
        inherited = self.jobs
        self._reset(threaded=False)
        _renew_property_locks()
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
        """Start a further engine thread whenever slow hooks block all the existing ones."""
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
        """Run engine steps while any job has hooks, so that a slow hook does not block the other jobs."""
        with self.jobs_changed:
            self._standing_in += 1
        while any(job.hooks for job in self.jobs):
            self._tick_or_fail()
        with self.jobs_changed:
            self._standing_in -= 1
            self.jobs_changed.notify_all()

    def _is_ready(self, job: Job) -> bool:
        """Whether a job can advance: it is neither inside a hook nor waiting for a hook's lock."""
        return not job.hooks or not (job in self._calls or any(map(HOOK_LOCKS.must_wait, job.hooks)))

    def _tick_or_fail(self, only: list[Job] | None = None) -> None:
        """Run one engine step. An error that no single job caused fails all its jobs, so that nobody waits for ever."""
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
        """Call a method that runs the job's decoding loops, without the lock, as their hooks may call a model."""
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
        for job, until in self._policy.sampling_order(groups):
            if self._is_ready(job):
                self._call(job, job.advance, until)

    def _draft(self, groups: list[Group]) -> None:
        """Run the draft models' passes first, so that one target pass verifies all sequences' speculative tokens."""
        for _ in range(MOST_GUESSES + 1):
            drafts = dict.fromkeys(job.draft for group in groups for job in group if job.draft and job.awaits_draft)
            for draft in drafts:
                self._answer(draft, groups, as_draft=True)
            if not drafts:
                return
            self._advance(groups)

    def _answer(self, runner: Runner, groups: list[Group], as_draft: bool = False) -> None:
        groups = [
            [job for job in group if (as_draft or job.runner is runner) and job not in self._calls] for group in groups
        ]
        schedule = self._policy.schedule(runner, groups, self.jobs, as_draft)
        if not schedule.batch:
            return
        try:
            answers = self._run_pass(runner, schedule)
        except Exception as error:
            jobs = [job for group in groups for job in group]
            if len(jobs) == 1:
                return self._call(jobs[0], jobs[0].fail, error)
            for job in jobs:  # one at a time, so that only the job at fault fails
                self._answer(runner, [[job]], as_draft)
            return
        for (state, request), answer in zip(schedule.batch, answers, strict=True):
            state.answers[request] = answer

    def _run_pass(self, runner: Runner, schedule: Schedule) -> list[object]:
        self._thread_in_pass = threading.get_ident()
        try:
            return runner.answer(*schedule)
        finally:
            self._thread_in_pass = None

    def _drop_finished(self) -> None:
        with self.jobs_changed:
            self.jobs = [job for job in self.jobs if not job.done]
            self.jobs_changed.notify_all()


def _renew_property_locks() -> None:
    """Replace the one lock that Python 3.11 gives each `cached_property`, which the engine thread may have held."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("playground.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for member in (member for owner in classes for member in vars(owner).values()):
        if isinstance(member, cached_property) and hasattr(member, "lock"):
            member.lock = threading.RLock()


def _start_thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="playground-engine", daemon=True)
    thread.start()
    return thread


# All models share one thread, because two would fight over the same cores.
SHARED = Scheduler()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SHARED.reset_in_child)
