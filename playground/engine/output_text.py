"""A sample's text as its tokens arrive: incremental detokenization and stop strings."""

from collections.abc import Sequence

from playground.engine.plan import Plan


class StopScanner:
    """A streaming matcher for stop strings. It holds back text that could be the start of one."""

    def __init__(self, stops: Sequence[str], shown: str = "") -> None:
        """Start after `shown`, the output of the run that this one continues, in which a stop string may begin."""
        self._stops = stops
        self._tail = shown[len(shown) - self._begun(shown) :]
        self._shown = len(self._tail)  # how much of the tail is on screen already
        self.found: str | None = None
        self.retracted = 0  # characters of the stop string that were shown before the pause

    def push(self, text: str) -> str:
        """Feed newly decoded text, and return the part that can no longer belong to a stop string."""
        if not self._stops:
            return text
        self._tail += text
        matches = [
            (start, stop)
            for stop in self._stops
            if (start := self._tail.find(stop, max(0, self._shown - len(stop) + 1))) >= 0
        ]
        if matches:
            start, self.found = min(matches)
            self.retracted = max(0, self._shown - start)
            safe, self._tail = self._tail[self._shown : start], ""
            return safe
        end = len(self._tail) - self._begun(self._tail)
        safe, self._tail, self._shown = self._tail[self._shown : end], self._tail[end:], max(0, self._shown - end)
        return safe

    def release(self) -> str:
        """Returns the text that was held back, for when the sequence ends."""
        held, self._tail = self._tail[self._shown :], ""
        return held

    def _begun(self, text: str) -> int:
        """The length of the longest end of the text that could grow into a stop string."""
        lengths = (
            size
            for stop in self._stops
            for size in range(1, min(len(stop), len(text) + 1))
            if text.endswith(stop[:size])
        )
        return max(lengths, default=0)


class OutputText:
    """Detokenizes one sample incrementally, after any tokens of a run that it resumes, and applies the stop strings."""

    def __init__(self, plan: Plan) -> None:
        self._detokenizer = plan.context.text_decoder()
        self.written_pieces = list(map(self._detokenizer.push, plan.written))
        self.stops = StopScanner(plan.settings.stop, "".join(self.written_pieces))
        self._unscanned = ""

    def replay(self, tokens: Sequence[int]) -> None:
        """Detokenize tokens, and hold their text back until the next `push`."""
        self._unscanned += "".join(map(self._detokenizer.push, tokens))

    def push(self, token: int, is_end: bool) -> tuple[str, str]:
        """The characters that this token completes, and the text that is now safe to show."""
        # Half a character is given up only at the end of text: after any other finish, Continue completes it.
        piece = self._detokenizer.flush() if is_end else self._detokenizer.push(token)
        unscanned, self._unscanned = self._unscanned, ""
        return piece, self.stops.push(unscanned + piece)
