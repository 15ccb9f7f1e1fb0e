"""`playground.launch`: a background server on models already in memory, shown inline in a notebook."""

import os
import secrets
import socket
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from html import escape
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, Self

from playground.checkpoints.aliases import offered_name
from playground.checkpoints.spec import ModelSpec
from playground.errors import PlaygroundError, PlaygroundWarning, brief, suggestion
from playground.language_model import LanguageModel
from playground.sampling.custom.files import SAMPLER_FILES
from playground.sampling.presets import INITIAL_PRESET
from playground.sampling.presets.choosing import PresetChoice, dropped_from_opening, public, with_preset
from playground.sampling.settings import KNOBS, Settings
from playground.server.access import Access
from playground.server.addons import Addons
from playground.server.exposure import Exposure
from playground.server.launch import exposure_notices, launch, stop
from playground.server.library.database import Library, usual_folder
from playground.server.limits import Limits
from playground.server.options import TITLE, Welcome, checked_api_key, checked_login, checked_origins
from playground.server.pool import ModelPool
from playground.ui.lessons import read_lessons

_LOADING = [field.name for field in fields(ModelSpec) if field.name not in ("name", "code")]
_LIMITS = [f"limit_{field.name}" for field in fields(Limits)]
_OTHERS = ["host", "port", "share", "root_path", "api_key", "auth", "allow_origin", "hooks", "soft_prompts", "library"]
_OTHERS += ["max_memory", "preset", "open_browser", "inline", "height", "title", "description", "examples", "samplers"]
_OTHERS += ["lessons"]
_PORTS_TRIED = 100


class Page:
    """A handle to a running web page and API server. It serves until it is closed, or the process ends."""

    def __init__(self, pool: ModelPool, access: Access, initial: Settings | None, open_browser: bool) -> None:
        blocks = launch(pool, access, initial, open_browser)
        self._running: tuple[Any, ModelPool] | None = (blocks, pool)
        self._names, self._is_shared = ", ".join(pool.offered), bool(blocks.share_url)
        self.port: int = blocks.server_port
        self.url = str(blocks.local_url)  # for clients on this computer
        root = blocks.share_url or access.exposure.root_path
        self.browser_url = f"{root.rstrip('/')}/" if root else self.url
        self._address = access.address(self.browser_url)
        # A notebook's proxy has a login of its own.
        if access.exposure.share or not access.exposure.listens_on_loopback:
            print(*exposure_notices(blocks, pool, access), sep="\n", file=sys.stderr)

    def __repr__(self) -> str:
        return f"<Page of {self._names}{f' at {self.browser_url}' if self._running else ', closed'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def show(self, height: int = 800) -> None:
        """Put the page into the output of the notebook's current cell."""
        if self._running is None:
            raise PlaygroundError("This page is closed; launch another.")
        if in_colab() and not self._is_shared:  # through Colab's proxy, whose address only the browser knows
            import_module("google.colab.output").serve_kernel_port_as_iframe(self.port, height=height)
        elif in_kernel():
            show_frame(self._address, height)
        else:
            print(f"LM Playground is running at {self._address}", file=sys.stderr)

    def close(self) -> None:
        """End the page's runs and free its port. The models, and runs started in Python, go on working."""
        running, self._running = self._running, None
        if running:
            stop(*running)


def open_page(models: Sequence[object], options: dict[str, Any]) -> Page:
    """Validate the options of `playground.launch`, start the server, and show its page in the notebook."""
    SAMPLER_FILES.load(_listed(options.get("samplers") or ()))  # first, as their knobs are options too
    known = [*_OTHERS, *_LOADING, *_LIMITS, *KNOBS]
    if unknown := [name for name in options if name not in known]:
        hint = suggestion(unknown[0], known) or "; docs/notebooks.md lists them"
        raise PlaygroundError(f"launch has no option {unknown[0]}{hint}.")
    options = {name: value for name, value in options.items() if value is not None}
    for name in ("port", "height", *_LIMITS):
        if name in options and (type(options[name]) is not int or options[name] < 1):
            raise PlaygroundError(f"{name} must be a whole number from 1 up, not {brief(options[name])}.")
    for name in ("share", "open_browser", "inline"):
        if not isinstance(options.get(name, False), bool):
            raise PlaygroundError(f"{name} must be True or False, not {brief(options[name])}.")
    if not isinstance(options.get("host", ""), str):
        raise PlaygroundError(f"host must be an address such as '0.0.0.0', not {brief(options['host'])}.")
    initial = _opening_settings(options.get("preset"), {name: options[name] for name in KNOBS if name in options})
    exposure = Exposure.of(options.get("host"), options.get("port"), options.get("share", False))
    auth = options.get("auth")
    access = Access(
        behind_proxy(exposure, options.get("root_path")),
        checked_api_key(options.get("api_key")),
        checked_origins(_listed(options.get("allow_origin", ()))),
        checked_login(":".join(map(str, auth)) if isinstance(auth, tuple) else auth),  # a pair is Gradio's custom
    )
    if "library" in options:
        # A token for this page alone, as the frame's address is saved with the notebook.
        access.library, access.token = _library(options["library"], access.exposure), secrets.token_urlsafe(24)
    welcome, pool = _welcome(options), _pool(models, options)
    pool.welcome = welcome
    page = Page(pool, access, initial, options.get("open_browser", False))
    if options.get("inline", True):
        page.show(options.get("height", 800))
    return page


def _opening_settings(preset: PresetChoice, knobs: dict[str, Any]) -> Settings | None:
    if preset is None and not knobs:
        return None
    settings = public(with_preset(preset, knobs))
    if preset is None and (dropped := dropped_from_opening(knobs)):
        warnings.warn(
            f"The knobs start from their defaults, so the page opens without its usual {dropped}; "
            f"add preset={INITIAL_PRESET!r} to start from that.",
            PlaygroundWarning,
            stacklevel=4,
        )
    return settings


def _welcome(options: dict[str, Any]) -> Welcome:
    title, examples = options.get("title", TITLE), tuple(_listed(options.get("examples", ())))
    if not all(isinstance(text, str) for text in (title, options.get("description", ""), *examples)):
        raise PlaygroundError("title, description and each of examples must be text.")
    lessons = read_lessons(Path(str(path)) for path in _listed(options.get("lessons", ())))
    return Welcome(title, options.get("description"), examples, lessons)


def _library(folder: object, exposure: Exposure) -> Library:
    if folder is not True and not isinstance(folder, str | PathLike):
        raise PlaygroundError(f"library must be a folder, or True for that of playground serve, not {brief(folder)}.")
    if not exposure.private:
        raise PlaygroundError("A page that is shared or behind a proxy keeps nothing; leave library out.")
    library = Library(Path(folder) if isinstance(folder, str | PathLike) else usual_folder())
    library.open()
    return library


def _pool(models: Sequence[object], options: dict[str, Any]) -> ModelPool:
    loading = {name: options[name] for name in _LOADING if name in options}
    specs: list[ModelSpec] = []
    held: dict[str, LanguageModel] = {}
    for model in models:
        if isinstance(model, LanguageModel):
            name = offered_name(model.name)
            name += f"-{len(specs) + 1}" if name in held else ""  # such as one model in two precisions
            held[name] = model
            specs.append(ModelSpec(name))
        elif isinstance(model, str | PathLike):
            where = model if isinstance(model, str) else str(Path(model).absolute())
            specs.append(ModelSpec.of_operator(where, **loading))
        else:
            raise PlaygroundError(f"launch takes what playground.load returns, or a model's name, not {brief(model)}.")
    if len(held) == len(specs) and (idle := [name for name in (*_LOADING, "max_memory") if name in options]):
        raise PlaygroundError(f"A loaded model is served as it is, so {idle[0]} cannot be set; leave it out.")
    pool = ModelPool(
        specs,
        # Never private: a notebook's ports are often forwarded in ways that its kernel cannot see.
        private=False,
        max_memory=_room(options.get("max_memory"), sum(model.memory_bytes for model in held.values())),
        limits=Limits(**{name.removeprefix("limit_"): options[name] for name in _LIMITS if name in options}),
        addons=Addons(
            _listed(options.get("hooks", ())), [Path(str(path)) for path in _listed(options.get("soft_prompts", ()))]
        ),
    )
    for name, model in held.items():
        pool.hold(name, model)
    pool.get(pool.default)
    return pool


def _room(gigabytes: object, taken: int) -> int | None:
    """The bytes of `max_memory` that are left for loading models, beside the `taken` bytes of those in memory."""
    if gigabytes is None:
        return None
    if not isinstance(gigabytes, int | float) or not taken + 1 <= gigabytes * 1e9 < 1e15:
        raise PlaygroundError(f"max_memory must be a number of GB above {taken / 1e9:g}, not {brief(gigabytes)}.")
    return int(gigabytes * 1e9) - taken


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def in_colab() -> bool:
    return "google.colab" in sys.modules


def in_kernel() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def behind_proxy(exposure: Exposure, root_path: str | None) -> Exposure:
    """The `Exposure` with a reverse proxy's path: `root_path` if given, or else JupyterHub's or Colab's."""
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


def _free_port(host: str) -> int:
    """The first free port from Gradio's default on. Browsers store work by origin, so a stable port matters."""
    first = int(os.environ.get("GRADIO_SERVER_PORT", 7860))
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in range(first, first + _PORTS_TRIED):
        with suppress(OSError), socket.create_server((host.strip("[]"), port), family=family):
            return port
    raise PlaygroundError(f"Cannot listen on {host} from port {first} on; give a free port, or this computer's host.")
