"""The notebook around this process: its proxy, and its output area."""

import os
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from html import escape
from importlib import import_module

from playground.errors import PlaygroundError, brief
from playground.server.exposure import Exposure

_PORTS_TRIED = 100


def in_colab() -> bool:
    return "google.colab" in sys.modules


def in_kernel() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def behind_proxy(exposure: Exposure, root_path: str | None) -> Exposure:
    """The exposure with the proxy that was named, or else that of JupyterHub or Colab."""
    if root_path is None:
        hub = os.environ.get("JUPYTERHUB_SERVICE_PREFIX")
        root_path = os.environ.get("GRADIO_ROOT_PATH") or (f"{hub.rstrip('/')}/proxy/{{port}}" if hub else "")
    elif not isinstance(root_path, str) or (root_path and not root_path.startswith(("/", "http://", "https://"))):
        raise PlaygroundError(f"root_path must be a path such as '/proxy/{{port}}', or a URL, not {brief(root_path)}.")
    if "{port}" in root_path:
        exposure = replace(exposure, port=exposure.port or _free_port(exposure.host))
        root_path = root_path.replace("{port}", str(exposure.port))
    return replace(exposure, root_path=root_path.rstrip("/"), proxied=bool(root_path) or in_colab())


def show_frame(url: str, height: int) -> None:
    address = escape(url)
    markup = (
        f'<iframe src="{address}" title="LM Playground" width="100%" height="{height}" allow="clipboard-write" '
        f'style="border:1px solid rgba(128,128,128,.35);border-radius:8px;box-sizing:border-box"></iframe>'
        f'<a href="{address}" target="_blank" rel="noopener">Open in a tab of its own</a>'
    )
    import_module("IPython.display").display({"text/html": markup, "text/plain": f"LM Playground: {url}"}, raw=True)


def show_colab_frame(port: int, height: int) -> None:
    """Only the browser knows the address of Colab's proxy."""
    import_module("google.colab.output").serve_kernel_port_as_iframe(port, height=height)


def _free_port(host: str) -> int:
    """The one that Gradio would take. The browser stores work by address, so it should be the same each time."""
    first = int(os.environ.get("GRADIO_SERVER_PORT", 7860))
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in range(first, first + _PORTS_TRIED):
        with suppress(OSError), socket.create_server((host.strip("[]"), port), family=family):
            return port
    raise PlaygroundError(f"Cannot listen on {host} from port {first} on; give a free port, or this computer's host.")
