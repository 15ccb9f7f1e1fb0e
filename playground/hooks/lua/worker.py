"""The subprocess that holds one run's Lua interpreters. It runs as a script, and imports nothing of ours.

Only numbers, booleans and bytes pass between Lua and Python. A limit ends the process, which no `pcall` can catch.
"""

import faulthandler
import marshal
import os
import signal
import sys
from contextlib import suppress
from typing import Any, NoReturn

_LONGEST_REQUEST = 2**21  # bytes that a script may hand to the server at once
_PROCESS_MEMORY = 2**30


def _send(*message: Any) -> None:
    marshal.dump(marshal.dumps(message), sys.stdout.buffer)
    sys.stdout.buffer.flush()


def _receive() -> Any:
    try:
        return marshal.loads(marshal.load(sys.stdin.buffer))
    except EOFError:
        os._exit(0)


def _end(reason: bytes) -> NoReturn:
    try:
        _send("limit", reason)
    finally:
        os._exit(0)


def _plain(values: tuple[object, ...]) -> list[object]:
    return [value if isinstance(value, bytes | int | float | None) else ... for value in values]


def _ask(*request: object) -> Any:
    try:
        if sum(len(value) for value in request if isinstance(value, bytes)) > _LONGEST_REQUEST:
            return False, b"a text of more than 2 MB cannot leave the script"
        _send("ask", *_plain(request))
        return _receive()
    except BaseException:  # Lua would be handed the exception, which is a Python object
        _end(b"memory")


def _deny(*_: object) -> NoReturn:
    _end(b"python")


def main() -> None:
    packages, memory, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
    sys.path.append(packages)
    from lupa.lua54 import LuaRuntime

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # macOS has no such limit
            resource.setrlimit(resource.RLIMIT_AS, (_PROCESS_MEMORY, _PROCESS_MEMORY))
    states: dict[int, Any] = {}
    while True:
        state, command, *arguments = _receive()
        # Lua counts no instructions inside a pattern match or a finalizer. This timer needs neither it nor the GIL.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            if command == b"create":
                lua = LuaRuntime(
                    encoding=None,
                    register_eval=False,
                    register_builtins=False,
                    unpack_returned_tuples=True,
                    attribute_filter=_deny,
                    max_memory=memory,
                )
                states[state] = lua.execute(arguments[0], _ask, _end, *arguments[1:])
                result: list[object] = [True]
            elif command == b"drop":
                result = [states.pop(state, None) is not None]
            else:
                result = _plain(states[state](command, *arguments))
        except MemoryError:
            _end(b"memory")
        faulthandler.cancel_dump_traceback_later()
        _send("done", *result)


if __name__ == "__main__":
    main()
