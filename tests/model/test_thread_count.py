"""The thread count on a simulated computer, and the pool under a count that changes."""

import math
import random
import re
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from playground.model.backends import cpu as kernels
from playground.model.backends.cpu.thread_count import ThreadCount
from playground.model.panels import pack, pack_levels
from playground.model.switches import KernelActivity

PASS = 0.01  # seconds
needs_kernels = pytest.mark.skipif(bool(kernels.why_unavailable()), reason="no kernels on this machine")


def counts(threads, busy_processes):
    """The count in each pass. There is a core for each thread, and a process takes half of a core that it shares."""
    seen = []
    for number, busy in enumerate(busy_processes):
        seen.append(threads.current)
        shared = max(0, threads.current + busy - threads.most)
        threads.record(number * PASS, (number + 1) * PASS, (threads.current - shared / 2) * PASS)
    return seen


@pytest.mark.parametrize(("cores", "busy"), [(2, 1), (8, 1), (8, 3)])
def test_it_leaves_their_cores_to_other_processes_and_takes_them_back(cores, busy):
    seen = counts(ThreadCount(cores, adapts=True), [0] * 100 + [busy] * 500 + [0] * 100)
    assert set(seen[:100]) == {cores}
    assert cores - busy in seen[100:150]
    assert seen[200:600].count(cores - busy) > 0.85 * 400
    assert set(seen[670:]) == {cores}


def test_short_interruptions_change_nothing():
    assert set(counts(ThreadCount(2, adapts=True), ([0] * 17 + [1] * 3) * 20)) == {2}


def test_one_thread_always_remains():
    assert min(counts(ThreadCount(2, adapts=True), [2] * 200)) == 1


@needs_kernels
@pytest.mark.parametrize(("variable", "fewest"), [(None, 1), ("2", 2)])
def test_omp_num_threads_fixes_the_count(monkeypatch, variable, fewest):
    from playground.model.backends.cpu.thread_pool import ThreadPool

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setenv("OMP_NUM_THREADS", variable) if variable else monkeypatch.delenv("OMP_NUM_THREADS", False)
    pool = ThreadPool()
    pool.match_torch()
    assert min(counts(pool.threads, [1] * 100)) == fewest


@needs_kernels
def test_the_pool_follows_the_count_with_the_same_results(monkeypatch):
    from playground.model.backends.cpu import layers, replay, thread_pool

    pool = thread_pool.ThreadPool()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(layers, "THREAD_POOL", pool)
    monkeypatch.setattr(replay, "THREAD_POOL", pool)
    layer, x = layers.KernelLinear(pack(torch.randn(2000, 256), 4), 2000, None), torch.randn(30, 256)
    expected, pool.threads.adapts = layer(x), False
    for pool.threads.current, asleep in ((1, [True, True]), (3, [False, False]), (2, [False, True])):
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            assert layer(x).equal(expected)
            if [alarm.is_set for alarm in pool._alarms] == asleep:
                break
        else:
            pytest.fail(f"With {pool.threads.current} threads, the wrong workers sleep.")
    pool.wait_until_asleep()


@needs_kernels
def test_the_coarse_clock_of_windows_takes_no_thread_away(monkeypatch):
    from playground.model.backends.cpu import thread_pool

    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.delenv("OMP_NUM_THREADS", False)
    monkeypatch.setattr(thread_pool, "sys", SimpleNamespace(platform="win32"))
    pool, tick, began, chance = thread_pool.ThreadPool(), 1 / 64, 0.0, random.Random(0)
    pool.match_torch()
    for _ in range(500):  # on an idle computer
        ended = began + PASS * chance.uniform(0.5, 1)
        pool.threads.record(began, ended, pool.threads.current * tick * (ended // tick - began // tick))
        assert pool.threads.current == 4
        began = ended + PASS * chance.random()


@needs_kernels
@pytest.mark.parametrize(("triple", "instruction"), [("arm64-apple-darwin", "isb"), ("x86_64-pc-linux-gnu", "pause")])
def test_a_spin_takes_time_on_either_processor(triple, instruction):
    from llvmlite import binding, ir

    from playground.model.backends.cpu.thread_pool import pause

    module = ir.Module()
    module.triple = triple
    build = ir.IRBuilder(ir.Function(module, ir.FunctionType(ir.VoidType(), []), "spin").append_basic_block())
    pause(build)
    build.ret_void()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine()
    assert instruction in machine.emit_assembly(binding.parse_assembly(str(module))).split()


def test_numba_is_held_to_the_release_whose_internals_we_test():
    root = Path(__file__).parents[2]
    pinned, text = ((root / name).read_text() for name in ("constraints.txt", "requirements.txt"))
    major, minor = re.search(r"numba==(\d+)\.(\d+)", pinned).groups()
    assert re.search(rf"^numba>=.*,<{major}\.{int(minor) + 1}$", text, re.MULTILINE)


@pytest.mark.skipif(sys.platform != "linux", reason="OpenMP's setting is out of reach")
def test_weights_are_packed_on_one_thread_only_while_the_kernels_are_in_use(byte_model, monkeypatch):
    def threads_while_packing():
        seen = []

        def read(_):
            seen.append(torch.get_num_threads())
            return torch.zeros(64, 32, dtype=torch.int8), torch.ones(64, 1).half()

        pack_levels(read, 8, 64, 32)
        return seen

    usual = torch.get_num_threads()
    monkeypatch.setattr("playground.model.switches._BUSY_SECONDS", 1000)
    monkeypatch.setattr(KernelActivity, "last_pass", -math.inf)
    assert threads_while_packing() == [usual]
    byte_model.next_logits("A text that no other test has cached")
    assert (threads_while_packing(), torch.get_num_threads()) == ([1], usual)
