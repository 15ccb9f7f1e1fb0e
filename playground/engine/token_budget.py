"""The token budget of one forward pass, for chunked prefill beside decode steps."""

import math

DECODES_PER_TICK = 64  # sequences that advance by one token
DECODES_BESIDE_PREFILL = 4  # at least, so that no stream stands still
_SERVER_CHUNK_DIVISOR, _LEAST_CHUNK = 3, 16  # a server's passes are shorter, as a request may arrive during one
_DECODE_COST = 3  # in prefilled tokens, with its logits and its sampling
_MOST_PASSED_OVER = 32  # requests in a server's pass that turn out to need a prefill when none is left


class TokenBudget:
    """How many decode steps and prefill tokens a pass has left. The runner spends it on requests in their order."""

    def __init__(self, chunk: float, cost_per_position: float, requests: int, first_tokens: int | None = None) -> None:
        """Set the budget. On a server, the leading `first_tokens` requests await a first token and have priority."""
        is_served, self._first_tokens = first_tokens is not None, first_tokens or 0
        self._whole_chunk = max(_LEAST_CHUNK, chunk / _SERVER_CHUNK_DIVISOR) if is_served else chunk
        self._decodes, self._chunk = float(DECODES_PER_TICK), float(self._whole_chunk)
        self._spare = self._whole_chunk / 4  # beyond the chunk, for short prompts that are behind a long one
        self._may_pass_over = _MOST_PASSED_OVER + self._first_tokens if is_served else math.inf
        self._cost_per_position, self._last = cost_per_position, requests - 1

    def is_spent(self, number: int) -> bool:
        """Whether no budget is left for the request at this index. Call it for each index in order."""
        if number == self._first_tokens > 0:
            self._decodes = min(self._decodes, max(DECODES_BESIDE_PREFILL, self._chunk / _DECODE_COST))
        return (self._decodes <= 0 and self._chunk <= 0) or self._may_pass_over < 0

    def offer(self, number: int, cached: int, missing: int, is_decode: bool) -> int | None:
        """How many of a request's uncached (`missing`) tokens this pass takes, or None if the request must wait."""
        if is_decode:
            return missing if self._decodes > 0 else None
        is_first_token = number < self._first_tokens
        if is_first_token and max(0, self._chunk) < missing <= self._spare:
            self._spare, self._chunk = self._spare - missing, missing
        if self._chunk <= 0:
            self._may_pass_over -= 1
            return None
        # Half of the chunk is left for those behind, so that a short prompt need not wait for a long one.
        most = self._chunk if is_first_token or number == self._last else min(self._chunk, self._whole_chunk / 2)
        return min(missing, math.ceil(most / self._token_cost(cached)))

    def spend(self, cached: int, new: int, rows: int, is_decode: bool, extra_decodes: int) -> None:
        """Deduct a request's `new` tokens, which follow `cached` ones and need `rows` of logits."""
        cost = self._token_cost(cached)
        self._decodes -= extra_decodes + (rows * max(1, cost / 2) if is_decode else 0)
        self._chunk -= 0 if is_decode else max(new * cost, rows)

    def _token_cost(self, position: int) -> float:
        return min(4, 1 + position * self._cost_per_position)  # tokens far into a text take longer
