"""Where the server listens, and whether other computers can reach it: directly, by a share link, a proxy or a Space."""

import ipaddress
import os
from contextvars import ContextVar
from dataclasses import dataclass

from playground.errors import PlaygroundError

GUEST = ContextVar("guest", default=False)  # whether the request being served lacks the owner's token


@dataclass(frozen=True)
class Exposure:
    host: str = "127.0.0.1"
    port: int | None = None
    share: bool = False
    space: bool = False
    proxied: bool = False  # whether a reverse proxy, such as JupyterHub's, leads here
    root_path: str | None = None  # that proxy's prefix or URL; None leaves it to GRADIO_ROOT_PATH

    @classmethod
    def of(cls, host: str | None, port: int | None, share: bool) -> "Exposure":
        if port is not None and not 0 < port < 2**16:
            raise PlaygroundError(f"--port must be from 1 to 65535, not {port}.")
        space = "SPACE_ID" in os.environ
        # A Space says in GRADIO_SERVER_NAME where to listen; elsewhere only --host opens the server up.
        usual = os.environ.get("GRADIO_SERVER_NAME", "0.0.0.0") if space else "127.0.0.1"
        if space and share:
            raise PlaygroundError("A Space has a public address of its own; leave --share out.")
        return cls(host or usual, port, share, space, bool(os.environ.get("GRADIO_ROOT_PATH", "").strip("/")))

    @property
    def listens_on_loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def is_local(self) -> bool:
        return self.listens_on_loopback and not self.space and not self.proxied

    @property
    def private(self) -> bool:
        """Whether only this computer's user can connect: the server is on loopback, with no proxy or share tunnel."""
        return self.is_local and not self.share


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
