"""Run many decoding coroutines as one, so that a single analysis job can fill the engine's batches."""

from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from playground.engine.model_requests import Decoder, LogitsRequest, ModelAccess, ModelRequest, UncachedRequest

_SECONDS_AT_ONCE = 0.2  # then other jobs get a turn
Result = TypeVar("Result")
Coroutine = Generator[Sequence[ModelRequest], list[Any], Result]


class AccessRequest(UncachedRequest):
    """A request for the model's executor and tokenizer, which a job sent from another process cannot bring along."""

    def run(self, model: ModelAccess) -> ModelAccess:
        return model


def side_by_side(coroutines: Iterable[Coroutine[Result]], width: int, take: Callable[[Result], None]) -> Decoder:
    """Run `width` coroutines at a time, and call `take` with each result, in the order of `coroutines`.

    Equal requests for logits are made once.
    """
    waiting, due = enumerate(coroutines), 0
    running: dict[int, tuple[Coroutine[Result], Sequence[ModelRequest]]] = {}
    finished: dict[int, Result] = {}
    answers: dict[Hashable, Any] = {}

    def resume(index: int, coroutine: Coroutine[Result], requests: Sequence[ModelRequest] | None = None) -> None:
        try:
            sent: Any = requests and [answers[_key(request)] for request in requests]
            running[index] = coroutine, coroutine.send(sent)
        except StopIteration as end:
            running.pop(index, None)
            finished[index] = end.value

    while True:
        until = monotonic() + _SECONDS_AT_ONCE
        for index, entry in list(running.items()):
            resume(index, *entry)
            if monotonic() > until:
                yield [AccessRequest()]
                until = monotonic() + _SECONDS_AT_ONCE
        while started := list(islice(waiting, width - len(running))):
            for index, coroutine in started:
                resume(index, coroutine)
        while due in finished:
            take(finished.pop(due))
            due += 1
        if not running:
            return
        distinct = {_key(request): request for _, requests in running.values() for request in requests}
        answers.clear()
        answers |= zip(distinct, (yield list(distinct.values())), strict=True)


def _key(request: ModelRequest) -> Hashable:
    return (request.text.key, request.count) if isinstance(request, LogitsRequest) else request
