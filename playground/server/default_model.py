"""Load the server's default model in the background while the page comes up, with a fallback for being offline."""

import sys

from playground.checkpoints.hub import HubUnreachableError
from playground.server.pool import Loading, ModelPool


class DefaultModel:
    def __init__(self, pool: ModelPool, fallback: str | None) -> None:
        """Load the pool's default model, or `fallback` if the Hub is unreachable."""
        self._pool, self._fallback = pool, fallback
        self._loading: Loading | None = None

    def begin(self) -> None:
        """Start loading, and return once the quick checks have passed, so that a bad model fails early."""
        self._loading = loading = self._pool.start(self._pool.default, large_download=True)
        loading.checked.wait()
        try:
            if loading.finished.is_set():
                loading.result()
        except HubUnreachableError as error:
            self._fall_back(error)
            self.begin()

    def wait(self) -> None:
        """Block until the model is loaded. Without `begin`, it loads on this thread."""
        loading, self._loading = self._loading, None  # or the model could never be unloaded
        try:
            loading.result() if loading else self._pool.get(self._pool.default, large_download=True)
        except HubUnreachableError as error:
            self._fall_back(error)
            self.wait()

    def _fall_back(self, error: HubUnreachableError) -> None:
        if self._fallback is None:
            raise error
        pool = self._pool
        pool.default, self._fallback = self._fallback, None
        pool.default_note = f"{error} Meanwhile, this is the bundled {pool.default}."
        print(pool.default_note, file=sys.stderr)
