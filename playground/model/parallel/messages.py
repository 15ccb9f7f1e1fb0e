"""The pickled messages between a tensor-parallel model's process and its ranks, over a private socket pair."""

import pickle
import socket
from typing import Any, NamedTuple

_ALLOWED = {
    "playground.interpret.attribution": {"Readout", "Split", "read_out"},
    "playground.model.executor": {"Work"},
    "playground.model.parallel.messages": {"Failure"},
    "playground.model.interventions": {"Intervention", "MeanOf", "Steering"},
    "playground.model.sites": {"Site"},
    "numpy": {"dtype", "ndarray"},
    **{f"numpy.{core}.numeric": {"_frombuffer"} for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray": {"_reconstruct", "scalar"} for core in ("core", "_core")},
}


class Failure(NamedTuple):
    """The error that a rank sends instead of a result."""

    cause: str
    traceback: str = ""  # empty if the cause is a refusal, with its own remedy


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} has no place in a rank's messages")
        return super().find_class(module, name)


def send(connection: socket.socket, message: object) -> None:
    connection.sendall(pickle.dumps(message, protocol=5))


def receive(connection: socket.socket) -> Any:
    """Read one message. Requests and replies alternate, so the buffer never holds a part of the next."""
    with connection.makefile("rb") as stream:
        return _Unpickler(stream).load()
