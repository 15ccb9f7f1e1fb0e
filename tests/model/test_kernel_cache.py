"""The disk cache of compiled kernels, on a copy of the package."""

import os
import shutil
import subprocess
import sys

import pytest

from playground.model.backends import cpu as kernels
from tests.support.process import ROOT

pytestmark = pytest.mark.skipif(bool(kernels.why_unavailable()), reason="no kernels on this machine")

# Adds 1 + 10 and 2 + 20 with the sum kernel, whose helpers are in another file.
SCRIPT = """
import numpy as np
from playground.model.backends.cpu.elementwise import sum_kernel
x, y, out = (np.array(row, np.float32) for row in ([1, 2, 3], [10, 20, 30], [0, 0, 0]))
arguments = np.array([x.ctypes.data, 1, out.ctypes.data, 2, y.ctypes.data])
sum_kernel.ctypes(0, 1, arguments.ctypes.data)
print(out.tolist(), "cached" if sum_kernel.cache_hits else "compiled")
"""


@pytest.fixture
def start(tmp_path):
    shutil.copytree(ROOT / "playground", tmp_path / "playground", ignore=shutil.ignore_patterns("*.nb?"))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run():
        return subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, text=True).strip()

    assert run() == "[11.0, 22.0, 0.0] compiled"
    return run


def test_an_edit_to_a_helper_in_another_file_takes_effect(start, tmp_path):
    assert start() == "[11.0, 22.0, 0.0] cached"
    helpers = tmp_path / "playground" / "model" / "backends" / "cpu" / "vectors.py"
    helpers.write_text(helpers.read_text().replace("(address), count, np.float32", "(address + 4), count, np.float32"))
    assert start() == "[0.0, 22.0, 33.0] compiled"


def test_damaged_entries_are_compiled_again(start, tmp_path):
    def flip_a_bit(content):
        place = content.index(b"\x7fELF") + 100 if b"\x7fELF" in content else len(content) // 2
        return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]

    for pattern, damage in (("*.nbi", lambda content: content[:40]), ("*.nbc", flip_a_bit)):
        for file in (tmp_path / "cache").rglob(pattern):
            file.write_bytes(damage(file.read_bytes()))
        assert start() == "[11.0, 22.0, 0.0] compiled"
    assert start() == "[11.0, 22.0, 0.0] cached"
