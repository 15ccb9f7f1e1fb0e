"""The outcome that a text is tested for: a regular expression, or a function."""

import math
import re
from collections.abc import Callable

from playground.errors import PlaygroundError, brief
from playground.story.patterns import TimedSearch, compiled

OutcomeChoice = str | re.Pattern[str] | Callable[[str], object]

_FLAGS = re.compile(r"\(\?([ims]+)\)")
# What may read any distance past its match: lookaheads, and whatever cannot give characters back.
_READS_FAR = re.compile(r"\(\?[=!]|[*+?}]\+|\(\*|\\[XR]")
_READS_NEXT = re.compile(r"\\[bBZzmM]")  # and $ reads two characters, as it also matches before a last line break
_SECONDS_PER_SEARCH = 0.002  # on average


class Outcome:
    """A yes-or-no test of generated text: a function, or a regex, which gets bounded time as it may be a stranger's."""

    def __init__(self, given: OutcomeChoice) -> None:
        self._reach, self._search = math.inf, TimedSearch()  # how far past its end a match depends on the text
        self._function = given.search if isinstance(given, re.Pattern) else given if callable(given) else None
        if self._function:
            self.name: str = getattr(given, "pattern", None) or getattr(given, "__name__", type(given).__name__)
            return
        if not isinstance(given, str) or not given:
            raise PlaygroundError(f"outcome must be a regular expression, such as died|dead, not {brief(given)}.")
        self.name, flags = given, _FLAGS.match(given)
        self._key = f"/{given[flags.end() :]}/{flags[1]}" if flags else f"/{given}/"
        try:
            compiled(self._key)
        except PlaygroundError as error:
            raise PlaygroundError(
                f"The outcome {brief(given)} is no usable regular expression ({str(error.__context__)[:80]}); "
                "put a backslash before a sign that is meant as itself."
            ) from None
        if not _READS_FAR.search(given):
            self._reach = 2 if "$" in given else 1 if _READS_NEXT.search(given) else 0

    def holds(self, text: str) -> bool:
        """Whether a finished text passes the test."""
        return bool(self._function(text)) if self._function else self._match_end(text) is not None

    def is_certain(self, beginning: str) -> bool:
        """Whether every text with this beginning passes the test. False where that cannot be told."""
        end = self._match_end(beginning) if self._reach < math.inf else None
        return end is not None and end + self._reach <= len(beginning)

    def _match_end(self, text: str) -> int | None:
        self._search.add_token(_SECONDS_PER_SEARCH)
        try:
            match = self._search.search(self._key, text)
        except PlaygroundError:
            raise PlaygroundError(f"The outcome {brief(self.name)} takes too long to look for; simplify it.") from None
        return match.end() if match else None
