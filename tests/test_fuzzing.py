import subprocess
import sys

import pytest

from tests.support.process import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="its memory cap needs Linux")
def test_our_parsers_raise_only_our_error():
    command = [sys.executable, "-m", "tests.support.fuzz", "1000"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert (result.returncode, result.stdout.count("refused")) == (0, 17), result.stderr
