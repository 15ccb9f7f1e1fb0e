"""Prefix cache isolation between a server's users (visitors), like vLLM's `cache_salt`.

A cache hit is quicker than a miss, so a shared cache would tell one visitor what another has sent.
"""

from dataclasses import dataclass
from itertools import takewhile
from operator import eq


@dataclass(frozen=True)
class CacheScope:
    """One visitor's prefix cache salt, and the public texts whose prefixes all may share. The default shares all."""

    salt: int = 0
    public: tuple[tuple[int, ...], ...] = ()  # the operator's own texts, whose prefixes all visitors share

    def key(self, tokens: tuple[int, ...]) -> tuple[int, ...]:
        """A token sequence's key in the prefix cache: its ids, salted from where it leaves the public texts."""
        if not self.salt:
            return tokens
        shared = max((sum(takewhile(bool, map(eq, text, tokens))) for text in self.public), default=0)
        if shared == len(tokens):
            return tokens
        return (*tokens[:shared], tokens[shared] + (self.salt << 160), *tokens[shared + 1 :])


UNSCOPED = CacheScope()
