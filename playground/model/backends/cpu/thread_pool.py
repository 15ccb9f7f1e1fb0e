"""The thread pool that runs a kernel's tasks.

OpenMP will not do. Once a process has more of its threads than cores, as soon as a second thread has
called PyTorch, they sleep between calls, and waking them costs more than a small matmul. Ours spin
while a pass is under way. They take tasks one at a time, so a thread that loses its core to the
browser holds up one task and not half of the work. If that keeps happening, fewer of them are used.

Each thread starts on a range of neighbouring tasks, so that what one task prefetches is in the next one's cache.
"""

import atexit
import ctypes
import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from playground.model.backends.cpu.compiling import entry_point
from playground.model.backends.cpu.thread_count import ThreadCount
from playground.model.backends.cpu.vectors import I32, I64, Vectors, address_of, integers_at
from playground.model.switches import KernelActivity

# Byte offsets in the work queue, which holds one launch at a time. Each counter has a cache line to itself.
_DONE, _THREADS, _LAUNCH, _UNCLAIMED = 0, 128, 256, 512  # the last is a counter for each thread
_APART, _MOST_THREADS = 128, 512
_IDLE_SPINS = 400_000  # some milliseconds: longer than the sampling between two passes
_LIBC: Any = ctypes.PyDLL(None) if sys.platform == "linux" else None
_LONG_PASS = 24  # rows; from here on a stalled task costs less than a thread fewer would, even beside a busy process
ARGUMENTS = 15  # of every kernel, padded with zeros, so that one compiled `_run` serves them all


@intrinsic
def _fetch_and_add(_: Any, address: Any, amount: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, given: Any) -> Any:
        return build.atomic_rmw("add", build.inttoptr(given[0], I64.as_pointer()), given[1], "seq_cst")

    return types.int64(types.int64, types.int64), generate


@intrinsic
def _store_release(_: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        build.store_atomic(given[1], build.inttoptr(given[0], I64.as_pointer()), "release", 8)

    return types.void(types.int64, types.int64), generate


def pause(build: Any) -> None:
    """Emit a CPU pause instruction for spin loops. Arm's `yield` takes no time, so it gets `isb`."""
    if build.module.triple.startswith("x86"):
        Vectors(build).call("llvm.x86.sse2.pause", ir.VoidType())
    else:
        Vectors(build).call("llvm.aarch64.isb", ir.VoidType(), I32(15))


@intrinsic
def _spin_load(_: Any, address: Any) -> Any:
    """Read a counter, after a pause that tells the processor that this is a waiting loop."""

    def generate(context: Any, build: Any, signature: Any, given: Any) -> Any:
        pause(build)
        return build.load_atomic(build.inttoptr(given[0], I64.as_pointer()), "acquire", 8)

    return types.int64(types.int64), generate


@intrinsic
def _call(_: Any, function: Any, task: Any, tasks: Any, arguments: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, given: Any) -> None:
        build.call(build.inttoptr(given[0], ir.FunctionType(ir.VoidType(), [I64] * 3).as_pointer()), given[1:])

    return types.void(*[types.int64] * 4), generate


@numba.njit
def _run_tasks(queue: int, number: int) -> None:
    """Run the tasks assigned to thread `number`, and then steal the other threads' unclaimed tasks."""
    threads, launch, done = integers_at(queue + _THREADS, 1), integers_at(queue + _LAUNCH, 2), 0
    ranges = threads[0]
    for turn in range(ranges):
        owner = (number + turn) % ranges
        # The launch is read only after a task is claimed, and cannot change until that task counts as done.
        while True:
            left = _fetch_and_add(queue + _UNCLAIMED + _APART * owner, -1)
            if left <= 0:
                break
            _call(launch[0], (owner + 1) * launch[1] // threads[0] - left, launch[1], queue + _LAUNCH + 16)
            done += 1
    _fetch_and_add(queue + _DONE, done)


@entry_point(types.int64, types.int64)
def _spin_for_work(queue: int, number: int) -> None:
    """A worker thread's loop: spin and run tasks, until it has been idle for a while or is no longer wanted."""
    idle = 0
    while idle < _IDLE_SPINS and number < integers_at(queue + _THREADS, 1)[0]:
        idle += 1
        if _spin_load(queue + _UNCLAIMED + _APART * number) > 0:
            _run_tasks(queue, number)
            idle = 0


@numba.njit
def _dispatch(queue: int, launch: Any) -> None:
    posted = integers_at(queue + _LAUNCH, len(launch))
    for place in range(len(launch)):
        posted[place] = launch[place]
    if launch[1] == 1:
        _call(launch[0], 0, 1, queue + _LAUNCH + 16)
        return
    _store_release(queue + _DONE, 0)
    threads = integers_at(queue + _THREADS, 1)[0]
    for owner in range(threads):
        tasks = (owner + 1) * launch[1] // threads - owner * launch[1] // threads
        _store_release(queue + _UNCLAIMED + _APART * owner, tasks)
    _run_tasks(queue, 0)
    while _spin_load(queue + _DONE) < launch[1]:
        pass


@entry_point(types.int64, types.UniTuple(types.int64, 2 + ARGUMENTS))
def _run(queue: int, launch: Any) -> None:
    _dispatch(queue, launch)


@entry_point(types.int64, types.int64[:, ::1])
def _run_all(queue: int, launches: Any) -> None:
    for number in range(len(launches)):
        _dispatch(queue, launches[number])


class _Alarm:
    """An event that wakes one sleeping worker thread, on another core than the caller's.

    In a virtual machine Linux often wakes a thread on the caller's core, and leaves both there long enough to look like
    a busy computer.
    """

    def __init__(self) -> None:
        self._event = threading.Event()
        self._sleeper: int | None = None
        self._cores: set[int] = set()  # the worker's own, while it is held to fewer

    def sleep(self) -> None:
        self._event.clear()
        self._sleeper = threading.get_native_id()
        self._event.wait()
        if sys.platform == "linux" and self._cores:
            with suppress(OSError):
                os.sched_setaffinity(0, self._cores)
            self._cores = set()

    @property
    def is_set(self) -> bool:
        """Whether the worker sleeps."""
        return self._sleeper is not None

    def ring(self) -> None:
        sleeper, self._sleeper = self._sleeper, None
        if sys.platform == "linux" and sleeper:
            with suppress(OSError):  # there may be no other core
                self._cores = os.sched_getaffinity(sleeper)
                os.sched_setaffinity(sleeper, self._cores - {_LIBC.sched_getcpu()})
        self._event.set()


class ThreadPool:
    def __init__(self) -> None:
        self._memory = np.zeros((_UNCLAIMED + _APART * _MOST_THREADS) // 8, np.int64)
        self._queue = address_of(self._memory)
        self._launch_lock = threading.Lock()
        self._alarms: list[_Alarm] = []  # one for each worker
        self.threads = ThreadCount(1, adapts=False)
        self._is_pass_long = False

    @property
    def size(self) -> int:
        return self.threads.most

    def match_torch(self) -> None:
        """Grow to PyTorch's thread count, which respects the container's quota. OMP_NUM_THREADS fixes the count."""
        with self._launch_lock:
            if (size := min(torch.get_num_threads(), _MOST_THREADS)) != self.size:
                # Windows counts processor time in ticks of 16 ms, by which an idle computer often looks busy.
                adapts = "OMP_NUM_THREADS" not in os.environ and sys.platform != "win32"
                self.threads = ThreadCount(size, adapts)
            for number in range(len(self._alarms) + 1, size):
                self._alarms.append(_Alarm())
                threading.Thread(target=self._serve, args=[number], name="playground-kernels", daemon=True).start()

    def begin_pass(self, rows: int) -> None:
        self._is_pass_long, KernelActivity.last_pass = rows >= _LONG_PASS, time.monotonic()

    def run(self, launch: tuple[int, ...]) -> None:
        """Run one kernel on the pool's threads. `launch` is its address, its number of tasks and its arguments."""
        if launch[1] > 1:
            self._share(_run, launch)
        else:
            with self._launch_lock:
                _run(self._queue, launch)

    def run_all(self, launches: Any) -> None:
        """Run several kernel launches, one per row of a table, one after another."""
        self._share(_run_all, launches)

    def _share(self, run: Any, work: Any) -> None:
        with self._launch_lock:
            self._memory[_THREADS // 8] = wanted = self.size if self._is_pass_long else self.threads.current
            for alarm in self._alarms[: wanted - 1]:
                if alarm.is_set:
                    alarm.ring()
            began, used = time.perf_counter(), time.process_time()
            run(self._queue, work)
            if not self._is_pass_long:
                self.threads.record(began, time.perf_counter(), time.process_time() - used)

    def wait_until_asleep(self) -> None:
        """Wait for the workers to leave their compiled code, which is freed when Python exits."""
        deadline = time.monotonic() + 1
        while not all(alarm.is_set for alarm in self._alarms) and time.monotonic() < deadline:
            time.sleep(0.005)

    def _serve(self, number: int) -> None:
        while True:
            _spin_for_work(self._queue, number)
            self._alarms[number - 1].sleep()


THREAD_POOL = ThreadPool()
atexit.register(THREAD_POOL.wait_until_asleep)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: ThreadPool.__init__(THREAD_POOL))
