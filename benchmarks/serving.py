"""A server in a process of its own, for the benchmarks that use it over HTTP."""

import os
import re
import socket
import sys
import time
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import psutil

_START_UP = re.compile(r"is running at (?P<url>[^\s#]+).*\nYour work is kept.*\n")


class ServerProcess:
    """`playground serve` on the CPU and on loopback, with an empty library. It ends with its `with` block."""

    def __init__(self, *flags: str, environment: dict[str, str] | None = None) -> None:
        self._folder = TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with socket.create_server(("127.0.0.1", 0)) as free:
            place = ["--port", str(free.getsockname()[1]), "--library", str(Path(self._folder.name, "library"))]
        command = [sys.executable, "-m", "playground", "serve", "--no-browser", "--device", "cpu", *place, *flags]
        with self._log.open("w") as log:
            self.process = psutil.Popen(command, stderr=log, env=environment or os.environ)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()
        self._folder.cleanup()

    @cached_property
    def url(self) -> str:
        """Its address. Waits until it listens."""
        while not (found := _START_UP.search(self._log.read_text())):
            if self.process.poll() is not None:
                sys.exit(self._log.read_text())
            time.sleep(0.01)
        return found["url"]

    @property
    def logged(self) -> str:
        """What it has printed since its address."""
        return _START_UP.split(self._log.read_text())[-1]
