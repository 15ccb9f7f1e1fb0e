"""How many threads are worth using beside whatever else the computer is doing.

A thread that loses its core in the middle of a task holds up all the others, so one thread fewer is then faster.
"""

_WINDOW = 0.03  # seconds of work to judge by: several of the operating system's time slices
_TOLERATED_LOSS = 0.3  # in cores. A thread that shares its core with a busy process loses a half.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 0.4  # seconds until one more thread is tried


class ThreadCount:
    """The adaptive number of kernel threads: it falls when they get too little processor time, and is retried later."""

    def __init__(self, most: int, adapts: bool) -> None:
        self.current = self.most = most
        self.adapts = adapts
        self._wall = self._lost = self._next_trial = 0.0
        self._wait, self._is_in_doubt = _SHORTEST_WAIT, False

    def record(self, began: float, ended: float, processor_seconds: float) -> None:
        """Record the wall and processor time of work on all `current` threads, from which their number adapts."""
        self._wall += ended - began
        self._lost += self.current * (ended - began) - processor_seconds
        if self._wall < _WINDOW or not self.adapts:
            return
        lost_cores, self._wall, self._lost = self._lost / self._wall, 0.0, 0.0
        if lost_cores > _TOLERATED_LOSS and self.current > 1:
            if self._is_in_doubt:  # one bad window alone may be a page being drawn
                self.current = max(1, self.current - max(1, round(lost_cores)))
                self._next_trial, self._wait = ended + self._wait, min(2 * self._wait, _LONGEST_WAIT)
            self._is_in_doubt = not self._is_in_doubt
        elif self.current < self.most and ended >= self._next_trial:
            self.current, self._is_in_doubt = self.current + 1, True
        else:
            if self.current == self.most and not self._is_in_doubt:
                self._wait = _SHORTEST_WAIT
            self._is_in_doubt = False
