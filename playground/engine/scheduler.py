"""Gathers every job's open questions into shared forward passes. It never reads a sampling knob."""

import atexit
import os
import threading
from collections.abc import Callable
from itertools import zip_longest
from time import monotonic

from playground.engine.job import Job
from playground.engine.runner import ROWS_PER_TICK, Runner

Party = list[Job]  # the jobs of one request
_SAMPLING_SECONDS = 0.1  # that a party may take between two passes
_SLOW_TICK_SECONDS = 0.4


class Scheduler:
    def __init__(self, threaded: bool = True) -> None:
        """Without a thread, whoever waits for a result drives `tick`."""
        self._reset(threaded)

    def _reset(self, threaded: bool) -> None:
        self.threaded = threaded
        self.jobs: list[Job] = []
        self.jobs_changed = threading.Condition()
        self._may_let_newcomers_by = False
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
            jobs, began = self.jobs, monotonic()
            parties = _admitted(jobs)
            # After a slow tick, those who came meanwhile get one to themselves, and not a second slow one.
            newcomers = [party for party in parties if self._may_let_newcomers_by and party and not party[0].has_begun]
            parties = newcomers or parties
            _advance(parties)
            for runner in dict.fromkeys(job.runner for party in parties for job in party):
                _answer(runner, [[job for job in party if job.runner is runner] for party in parties])
            _advance(parties)
            self._may_let_newcomers_by = not newcomers and monotonic() - began > _SLOW_TICK_SECONDS
            if any(job.done for job in jobs):
                with self.jobs_changed:
                    self.jobs = [job for job in self.jobs if not job.done]
                    self.jobs_changed.notify_all()

    def wait(self, job: Job, until: Callable[[], object] = lambda: False, timeout: float | None = None) -> None:
        """Return when the job is done, `until()` holds, or `timeout` seconds have passed."""
        if self.threaded:
            return job.wait(until, timeout)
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


def _admitted(jobs: list[Job]) -> list[Party]:
    """The jobs whose turn it is, in order of arrival. The others are told their place in the line."""
    parties: dict[object, Party] = {}
    for job in jobs:
        if not job.end_if_due():
            parties.setdefault(job.party, []).append(job)
    admitted: list[Party] = []
    for number, party in enumerate(parties.values(), 1):
        limits, rows = party[0].limits, 0
        place = max(0, number - limits.running) if limits else 0
        admitted.append([])
        for job in party:
            job.place = place
            if not place and rows < ROWS_PER_TICK:  # more would only take memory
                admitted[-1].append(job)
                rows += job.rows
    return admitted


def _advance(parties: list[Party]) -> None:
    for party in parties:
        until = monotonic() + _SAMPLING_SECONDS
        for job in party:
            job.advance(until)
            if monotonic() > until:
                break


def _answer(runner: Runner, parties: list[Party]) -> None:
    # Every party's first question goes before any party's second, so a huge one cannot starve a small one.
    turns = zip_longest(*([entry for job in party for entry in job.open_questions()] for party in parties))
    asked = [entry for turn in turns for entry in turn if entry]
    if not asked:
        return
    try:
        answers = runner.answer([question for _, question in asked])
    except Exception as error:
        jobs = [job for party in parties for job in party if not job.done]
        if len(jobs) == 1:
            return jobs[0].fail(error)
        for job in jobs:  # find out whose fault it was
            _answer(runner, [[job]])
        return
    for (asker, question), answer in zip(asked, answers, strict=True):
        asker.answers[question] = answer


# All models share one thread, because two would fight over the same cores.
SHARED = Scheduler()
if hasattr(os, "register_at_fork"):
    # Threads do not survive a fork, which is how ZeroGPU runs each call.
    os.register_at_fork(after_in_child=lambda: SHARED._reset(threaded=False))
