"""Round-robin order for the streamed tokens of samples that speculate, and so gain tokens at different rates."""

from collections import deque
from collections.abc import Callable

from playground.request import Step


class RoundRobin:
    """Reorders streamed tokens so that samples alternate token by token, as they do without speculation."""

    def __init__(self, publish: Callable[[Step], None], samples: int) -> None:
        """Create a queue for each sample. With fewer than two `samples`, steps pass straight through."""
        self._publish = publish
        self._held: list[deque[Step]] = [deque() for _ in range(samples)]
        self._order = deque(range(samples if samples > 1 else 0))

    def add(self, step: Step, is_finished: Callable[[int], bool]) -> None:
        if step.echoed or not self._order:
            return self._publish(step)
        self._held[step.sample].append(step)
        self.release(is_finished)

    def release(self, is_finished: Callable[[int], bool]) -> None:
        while self._order:
            if held := self._held[self._order[0]]:
                self._publish(held.popleft())
                self._order.rotate(-1)
            elif is_finished(self._order[0]):
                self._order.popleft()
            else:
                return
