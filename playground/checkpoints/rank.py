"""The worker process of one tensor-parallel rank. `model/parallel/ranks.py` starts and kills it."""

import os
import shutil
import socket
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from playground.errors import PlaygroundError, PlaygroundWarning, is_out_of_memory
from playground.model.parallel.messages import Failure, receive, send

_WATCH_SECONDS = 0.2


def _leave(folder: Path) -> NoReturn:
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # an orderly exit could wait for the other ranks


def _leave_with(parent: int, folder: Path) -> None:
    """Exit when the parent process does. This polls, as the parent's forks keep the socket open."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    _leave(folder)


def _serve(connection: socket.socket, folder: Path) -> None:
    # These take seconds to import, so the parent is watched first.
    from playground.checkpoints.build import load_shard
    from playground.checkpoints.loader import fingerprint
    from playground.checkpoints.opening import open_model
    from playground.checkpoints.spec import LoadHost, ModelSpec
    from playground.model.machine import choose_device
    from playground.model.parallel.shards import RankInfo

    options, expected, slots = receive(connection)
    spec = ModelSpec(**options)
    device, rank_info = choose_device(spec.device), RankInfo(int(os.environ["LOCAL_RANK"]), spec.devices)
    checkpoint = open_model(spec, LoadHost(), device)[0]
    if fingerprint(checkpoint) != expected:
        raise PlaygroundError(f"{spec.name} changed while it was loading; load it again.")
    shard, note = load_shard(checkpoint, spec.precision, device, rank_info, slots, folder / "rendezvous")
    send(connection, note)
    while True:
        send(connection, shard.answer(receive(connection)))


def _failure(error: Exception) -> Failure:
    if isinstance(error, PlaygroundError):
        return Failure(str(error))
    cause = "too little memory" if is_out_of_memory(error) else f"an unexpected {type(error).__name__}"
    return Failure(cause, "".join(traceback.format_exception(error)))


def main() -> None:
    connection, parent, folder = socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), Path(sys.argv[3])
    connection.setblocking(True)
    threading.Thread(target=_leave_with, args=[parent, folder], daemon=True).start()
    warnings.simplefilter("ignore", PlaygroundWarning)  # the parent has shown them
    try:
        _serve(connection, folder)
    except Exception as error:
        with suppress(OSError):
            send(connection, _failure(error))
            while connection.recv(4096):  # until it is killed, as an exit would be taken for the cause
                pass
    _leave(folder)


if __name__ == "__main__":
    main()
