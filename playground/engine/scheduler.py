"""Gathers every job's open questions into shared forward passes. It never reads a sampling knob."""

import atexit
import os
import threading
from collections.abc import Callable
from itertools import zip_longest
from time import monotonic

from playground.engine.job import Job
from playground.engine.runner import Runner


class Scheduler:
    def __init__(self, threaded: bool = True) -> None:
        """Without a thread, whoever waits for a result drives `tick`."""
        self._reset(threaded)

    def _reset(self, threaded: bool) -> None:
        self.threaded = threaded
        self.jobs: list[Job] = []
        self.jobs_changed = threading.Condition()
        self._ticking = threading.RLock()
        self._thread: threading.Thread | None = None

    def submit(self, job: Job) -> None:
        with self.jobs_changed:
            self.jobs = [*self.jobs, job]
            self.jobs_changed.notify_all()
            if self.threaded and self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="playground-engine", daemon=True)
                self._thread.start()
                atexit.register(self.cancel_all)  # a daemon thread killed inside PyTorch aborts the process

    def tick(self) -> None:
        """One forward pass for each model that has work."""
        with self._ticking:
            jobs = self.jobs
            for job in jobs:
                job.advance()
            for runner in dict.fromkeys(job.runner for job in jobs):
                self._answer(runner, [job for job in jobs if job.runner is runner and not job.done])
            for job in jobs:
                job.advance()
            if any(job.done for job in jobs):
                with self.jobs_changed:
                    self.jobs = [job for job in self.jobs if not job.done]
                    self.jobs_changed.notify_all()

    def wait(self, job: Job, until: Callable[[], object] = lambda: False, timeout: float | None = None) -> None:
        """Return when the job is done, `until()` holds, or `timeout` seconds have passed."""
        if self.threaded:
            with job.changed:
                job.changed.wait_for(lambda: job.done or until(), timeout)
            return
        start = monotonic()
        while not (job.done or until()):
            self.tick()
            if timeout is not None and monotonic() - start >= timeout:
                return

    def cancel_all(self, timeout: float = 30) -> None:
        with self.jobs_changed:
            for job in self.jobs:
                job.cancel()
            self.jobs_changed.wait_for(lambda: not self.jobs, timeout if self.threaded else 0)

    def _serve(self) -> None:
        while True:
            with self.jobs_changed:
                self.jobs_changed.wait_for(lambda: self.jobs)
            self.tick()

    def _answer(self, runner: Runner, jobs: list[Job]) -> None:
        # Every job's first question goes before any job's second, so a huge job cannot starve a small one.
        turns = zip_longest(*(job.open_questions() for job in jobs))
        asked = [entry for turn in turns for entry in turn if entry]
        if not asked:
            return
        try:
            answers = runner.answer([question for _, question in asked])
        except Exception as error:
            if len(jobs) == 1:
                return jobs[0].fail(error)
            for job in jobs:  # find out whose fault it was
                self._answer(runner, [job])
            return
        for (asker, question), answer in zip(asked, answers, strict=True):
            asker.answers[question] = answer


# All models share one thread, because two would fight over the same cores.
SHARED = Scheduler()
if hasattr(os, "register_at_fork"):
    # Threads do not survive a fork, which is how ZeroGPU runs each call.
    os.register_at_fork(after_in_child=lambda: SHARED._reset(threaded=False))
