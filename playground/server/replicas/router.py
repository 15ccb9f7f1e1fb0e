"""The router that chooses a replica for each call, by consistent hashing with bounded loads."""

import weakref
from collections import Counter
from typing import Any

from ray.serve.experimental.consistent_hash_router import ConsistentHashRouter

_SLACK_CALLS, _SLACK_FACTOR = 2, 1.03  # how much busier than the idlest a replica may be and still get its own


class BoundedHashRouter(ConsistentHashRouter):  # type: ignore[misc]
    """A consistent-hash router that passes over a replica much busier than the idlest.

    Ray's own would send all requests with one prompt to one replica. This router counts open calls itself, as Serve's
    queue lengths lag behind a burst and expire in a pause.
    """

    def initialize_state(self, **options: Any) -> None:
        super().initialize_state(**options)
        self._replica_of: dict[str, Any] = {}  # by the ids of open calls
        self._unsent: dict[str, weakref.ref[Any]] = {}  # Serve does not report a call that is given up by then

    async def choose_replicas(self, candidate_replicas: list[Any], pending_request: Any = None) -> list[list[Any]]:
        ranks: list[list[Any]] = await super().choose_replicas(candidate_replicas, pending_request)
        if not ranks or pending_request is None:
            return ranks
        call = pending_request.metadata.internal_request_id
        for stale in [call, *(other for other, request in self._unsent.items() if request() is None)]:
            self.on_request_completed(None, stale)
        loads = Counter(self._replica_of.values())
        most = _SLACK_CALLS + _SLACK_FACTOR * min(loads[rank[0].replica_id] for rank in ranks)
        ranks.sort(key=lambda rank: loads[rank[0].replica_id] > most)
        self._replica_of[call], self._unsent[call] = ranks[0][0].replica_id, weakref.ref(pending_request)
        return ranks

    def on_request_routed(self, pending_request: Any, replica_id: Any, result: Any) -> None:
        if self._unsent.pop(call := pending_request.metadata.internal_request_id, None):  # or it is over already
            self._replica_of[call] = replica_id

    def on_request_completed(self, replica_id: Any, internal_request_id: str) -> None:
        self._replica_of.pop(internal_request_id, None)
        self._unsent.pop(internal_request_id, None)
