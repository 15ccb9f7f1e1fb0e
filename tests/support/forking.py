"""Python processes forked from an interpreter that has imported PyTorch, for tests that are not about starting."""

import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

if "forkserver" in multiprocessing.get_all_start_methods():
    _CONTEXT = multiprocessing.get_context("forkserver")
    # Not Gradio, the Hub's client or Numba, which read the environment when they are imported.
    _CONTEXT.set_forkserver_preload(["torch", "torch._dynamo", "fastapi", "httpx", "pandas", "pytest"])
else:
    _CONTEXT = multiprocessing.get_context("spawn")


class Forked:
    """Runs a script, or `-m` and a module, as Python would. It has the methods of `Popen` that our tests use."""

    def __init__(self, arguments, log, folder=ROOT, environment=os.environ):
        self._process = _CONTEXT.Process(target=_run, args=(list(map(str, arguments)), log, folder, dict(environment)))
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._process.name, timeout)
        return self.poll()


def _run(arguments, log, folder, environment):
    with Path(log).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry not in ("", str(ROOT)))]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
