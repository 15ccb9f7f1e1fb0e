"""Remote tasks as `spaces.GPU` calls. `spaces` must be imported before a model is loaded, on the same thread."""

from collections.abc import Generator
from contextlib import closing
from datetime import timedelta

import gradio as gr
import spaces
import spaces.zero.client

from playground.errors import PlaygroundError
from playground.server.workers.remote import RemoteCall, RemoteTask, RemoteUpdate


def _duration_factor() -> float:
    """The GPU seconds that `spaces` reserves for each second requested, which on some hardware is more than 1."""
    reserved = getattr(spaces.zero.client, "get_duration_seconds", None)  # it is no public name
    return reserved(timedelta(seconds=100), None) / 100 if reserved else 1


def on_gpu(work: RemoteCall) -> RemoteCall:
    """Wrap a function that runs tasks in `spaces.GPU`, so that each call runs in a ZeroGPU worker."""
    wrapped = spaces.GPU(work, duration=lambda tasks, seconds: round(seconds / _duration_factor()))

    def call(tasks: list[RemoteTask], seconds: int) -> Generator[dict[int, RemoteUpdate], None, None]:
        try:
            with closing(wrapped(tasks, seconds)) as updates:
                yield from updates
        except gr.Error as error:  # a spent quota, no free GPU, or a worker that died
            raise PlaygroundError(f"ZeroGPU could not run this: {str(error.message).strip()}") from None

    return call
