"""The processes of a sharded model: starting them, asking them all, and ending them together.

Fabric's own launchers run the user's script again or fork it, and make the user's process rank 0. Here every rank is a
fresh interpreter, and this process is in no process group.
"""

import logging
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

from playground.errors import PlaygroundError
from playground.model.machine import usable_cores
from playground.model.parallel.messages import Failure, receive, send

PASS_SECONDS = 300.0  # after which a silent rank counts as dead
_EXIT_SECONDS = 0.5  # for a rank's death to show, once its connections have closed
# Of a launcher around the user's program, which is not that of the ranks.
_FOREIGN_VARIABLES = ("LT_", "TORCHELASTIC_", "MASTER_", "GLOO_", "RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE")

logger = logging.getLogger(__name__)


class _Processes:
    """The ranks' subprocesses and sockets. Watcher threads hold this and not `Ranks`, so the model can be freed."""

    def __init__(self) -> None:
        self.all: list[subprocess.Popen[bytes]] = []
        self.connections: list[socket.socket] = []
        self.folder, self.owner = tempfile.mkdtemp(prefix="playground-ranks-"), os.getpid()
        self.death = ""  # of the first one that ended unasked
        self.is_ending = threading.Event()

    def watch(self, rank: int) -> None:
        code = self.all[rank].wait()
        if not self.is_ending.is_set():
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            self.death = self.death or f"the process of rank {rank} {how}"
            self._kill()

    def end(self) -> None:
        if os.getpid() == self.owner:  # a fork inherits this object, but not the processes
            self._kill()
            for connection in self.connections:
                connection.close()

    def _kill(self) -> None:
        self.is_ending.set()
        for process in self.all:
            process.kill()
        for process in self.all:
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


class Ranks:
    """The worker processes of a tensor-parallel model. Any failure ends all, as some may wait in an all-reduce."""

    def __init__(self, name: str, program: str, count: int, environment: Mapping[str, str]) -> None:
        """Start `count` processes of the module `program`, each given its socket, our pid and a rendezvous folder."""
        self._name, self._failure = name, ""
        self._processes = processes = _Processes()
        self._end = weakref.finalize(self, processes.end)
        try:
            for rank in range(count):
                self._start(program, {**_environment(rank, count), **environment})
        except OSError as error:
            self._end()
            raise PlaygroundError(f"No processes could be started for {name} ({error}); try again.") from None
        for rank in range(count):
            threading.Thread(target=processes.watch, args=[rank], name="playground-rank-watcher", daemon=True).start()

    def _start(self, program: str, environment: Mapping[str, str]) -> None:
        processes, (ours, theirs) = self._processes, socket.socketpair()
        ours.settimeout(PASS_SECONDS)
        processes.connections.append(ours)
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", program, str(theirs.fileno()), str(processes.owner), processes.folder],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C stops a run, and not the model
            )
        processes.all.append(process)

    @property
    def process_ids(self) -> list[int]:
        return [process.pid for process in self._processes.all]

    @property
    def have_ended(self) -> bool:
        return self._processes.is_ending.is_set()

    def ask(self, message: object, may_take_long: bool = False) -> list[Any]:
        """Send a message to all ranks, and return their replies in rank order."""
        if os.getpid() != self._processes.owner:
            raise PlaygroundError(f"{self._name} is on several devices, which a forked child cannot use; load it here.")
        if not self._failure:
            try:
                return self._exchange(message, None if may_take_long else PASS_SECONDS)
            except BaseException as error:
                self._failure = self._explained(error)
                self._end()
                if not isinstance(error, Exception):
                    raise
        raise PlaygroundError(self._failure)

    def _exchange(self, message: object, seconds: float | None) -> list[Any]:
        connections = self._processes.connections
        for connection in connections:
            send(connection, message)
        replies: dict[socket.socket, Any] = {}
        while awaited := [connection for connection in connections if connection not in replies]:
            if not (ready := wait(awaited, seconds)):
                raise TimeoutError
            for rank, connection in enumerate(connections):
                if connection in ready:
                    replies[connection] = reply = receive(connection)
                    if isinstance(reply, Failure):
                        raise _RankError(rank, reply)
        return [replies[connection] for connection in connections]

    def _explained(self, error: BaseException) -> str:
        if isinstance(error, _RankError) and not error.failure.traceback:
            return error.failure.cause
        with suppress(KeyboardInterrupt):  # the processes must still be ended
            self._processes.is_ending.wait(_EXIT_SECONDS)
        if self._processes.death:  # the others then fail too
            cause = self._processes.death
        elif isinstance(error, _RankError):
            logger.error("Rank %d of %s failed:\n%s", error.rank, self._name, error.failure.traceback)
            cause = f"rank {error.rank} failed with {error.failure.cause}"
        elif isinstance(error, TimeoutError):
            cause = f"a rank gave no answer for {PASS_SECONDS:g} seconds"
        elif isinstance(error, OSError | EOFError | pickle.UnpicklingError):
            cause = f"the connection to a rank broke: {error}"
        else:
            cause = f"a pass was interrupted by {type(error).__name__}"
        advice = "On a server, just try again; in Python, load it again."
        return f"{self._name} has stopped on all its devices, as {cause}. {advice}"


class _RankError(Exception):
    def __init__(self, rank: int, failure: Failure) -> None:
        self.rank, self.failure = rank, failure


def _environment(rank: int, count: int) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN_VARIABLES)}
    threads = torch.get_num_threads()
    threads = threads if "OMP_NUM_THREADS" in os.environ else min(threads, usable_cores())
    root, paths = str(Path(__file__).parents[3]), [str(Path(path).absolute()) for path in sys.path]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return kept | {
        "PYTHONPATH": os.pathsep.join(paths if root in paths else [root, *paths]),
        "LOCAL_RANK": str(rank),  # it tells Fabric that the processes exist already
        "OMP_NUM_THREADS": str(max(1, threads // count)),
        # Both would listen on an address that other machines can reach.
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
