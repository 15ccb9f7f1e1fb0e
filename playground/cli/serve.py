"""Open the playground in a browser."""

import argparse
import re
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path

from playground.cli.arguments import (
    MODEL_HELP,
    add_hook_argument,
    add_knob_arguments,
    add_loading_arguments,
    add_welcome_arguments,
    check_options_have_a_model,
    loading_options,
    opening_settings,
    welcome_from,
)
from playground.cli.terminal import long_lived_imports, say
from playground.errors import PlaygroundError, brief
from playground.model.environment import is_zero_gpu
from playground.server.exposure import Exposure
from playground.server.library.database import FOLDER_VARIABLE, Library, LibraryError, usual_folder
from playground.server.limits import Limits, limit_flag
from playground.server.options import AUTH_VARIABLE, KEY_VARIABLE, checked_api_key, checked_login, checked_origins

_ZERO_GPU_SECONDS = 55  # with its margin, half of an anonymous visitor's daily quota
_BUNDLED_MODEL = "tales-byte"
_USUAL_MODELS = ("pythia-160m", "pythia-70m", "pythia-410m", "gpt2", "smollm2-135m-instruct", _BUNDLED_MODEL)
_PRIVATE_MODELS = ("gpt-j-6b",)  # too large a download for a visitor to start


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", action="append", help=f"{MODEL_HELP}; repeat it to offer several, the default first")
    add_loading_arguments(parser)
    parser.add_argument(
        "--max-memory", type=float, metavar="GB", help="for loaded models and their caches (default: what is free)"
    )
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1, this computer only)")
    parser.add_argument("--port", type=int, help="default: the first free port from 7860")
    parser.add_argument("--share", action="store_true", help="ask Gradio for a public link")
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser window")
    parser.add_argument(
        "--library",
        type=Path,
        metavar="FOLDER",
        help=f"where a private server keeps your work (default: {FOLDER_VARIABLE}, or in your data folder)",
    )
    parser.add_argument(
        "--api-key", help=f"required by the API, and by the page as its password (or set {KEY_VARIABLE})"
    )
    parser.add_argument(
        "--auth", metavar="USER:PASSWORD", help=f"required by the page and by every route (or set {AUTH_VARIABLE})"
    )
    parser.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="URL",
        help="let pages from this origin, or *, use the API",
    )
    add_hook_argument(parser, " that visitors can switch on")
    parser.add_argument(
        "--soft-prompt",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="a soft prompt to offer, or a folder of them",
    )
    parser.add_argument("--replicas", type=int, metavar="N", help="run so many copies of the engine, on Ray Serve")
    parser.add_argument(
        "--ray-address",
        metavar="ADDRESS",
        help="the replicas' Ray cluster, as HOST:PORT or auto (default: start one for this computer only)",
    )
    add_welcome_arguments(parser)
    limits = parser.add_argument_group("Limits")
    for limit in fields(Limits):
        default = _ZERO_GPU_SECONDS if limit.name == "seconds" and is_zero_gpu() else limit.default
        text = f"the most {limit.metadata['counts']} (default: {default:,})"
        limits.add_argument(limit_flag(limit.name), type=int, default=default, metavar="N", help=text)
    add_knob_arguments(parser)


def _check_replica_arguments(arguments: argparse.Namespace) -> None:
    address = arguments.ray_address
    if arguments.replicas is None:
        if address is not None:
            raise PlaygroundError("--ray-address says where replicas run; say how many with --replicas.")
        return
    if arguments.replicas < 1:
        raise PlaygroundError(f"--replicas must be at least 1, not {arguments.replicas}.")
    if is_zero_gpu():
        raise PlaygroundError("--replicas does not work on ZeroGPU, which lends a GPU for each call; leave it out.")
    if ":" in (arguments.device or ""):
        raise PlaygroundError(
            f"--device {arguments.device} does not work with --replicas, as Ray gives out the GPUs; "
            "use --device cuda, and CUDA_VISIBLE_DEVICES to choose among them."
        )
    if arguments.devices != 1:
        raise PlaygroundError("--devices does not work with --replicas, which have one device each; give one of them.")
    if address is not None and not re.fullmatch(r"auto|[^/\s]+:\d+", address):
        raise PlaygroundError(
            f"--ray-address must be auto or the HOST:PORT of a cluster's head, not {brief(address)}; "
            "a ray:// client cannot stream, so run this on one of the cluster's machines."
        )
    if find_spec("ray") is None:
        raise PlaygroundError('--replicas needs Ray Serve; install it with: pip install ".[ray]"')


def _library(folder: Path | None, exposure: Exposure) -> Library | None:
    """Open the on-disk store of the user's saved texts, or return None for a server that others can reach.

    If the default folder cannot be used, this only warns, as the browser keeps the texts too.
    """
    if not exposure.private:
        if folder:
            raise PlaygroundError("A server that others can reach keeps nothing; leave --library out.")
        return None
    library = Library(folder or usual_folder())
    try:
        library.open()
    except LibraryError as error:
        if folder:
            raise
        say(f"{error} Until that is mended, or --library names another, only the browser keeps work.")
    return library


def run(arguments: argparse.Namespace) -> None:
    initial = opening_settings(arguments)
    exposure = Exposure.of(arguments.host, arguments.port, arguments.share)
    check_options_have_a_model(arguments)
    if arguments.max_memory is not None and not 0 < arguments.max_memory < 1e6:
        raise PlaygroundError(f"--max-memory must be a positive number of GB, not {arguments.max_memory}.")
    _check_replica_arguments(arguments)
    limits = Limits(**{limit.name: getattr(arguments, f"limit_{limit.name}") for limit in fields(Limits)})
    api_key, login = checked_api_key(arguments.api_key), checked_login(arguments.auth)
    origins = checked_origins(arguments.allow_origin)
    welcome = welcome_from(arguments)
    library = _library(arguments.library, exposure)

    # These take seconds to import, so they come after the checks. ZeroGPU's must be the first.
    with long_lived_imports():
        if is_zero_gpu():
            from playground.server.workers.zero_gpu import on_gpu
        from playground.checkpoints.spec import ModelSpec
        from playground.server.access import Access
        from playground.server.addons import Addons
        from playground.server.launch import DefaultModel, serve
        from playground.server.pool import ModelPool

    names = arguments.model or _USUAL_MODELS + (_PRIVATE_MODELS if exposure.private else ())
    offered = [ModelSpec.of_operator(name, **loading_options(arguments)) for name in names]
    max_memory = arguments.max_memory and int(arguments.max_memory * 1e9)
    replicas = None
    if arguments.replicas:
        from playground.server.replicas.cluster import RayCluster
        from playground.server.replicas.replica import ReplicaSetup

        cluster = RayCluster(arguments.ray_address)  # before Ray is imported

        from playground.server.replicas.deployment import RayReplicas

        setup = ReplicaSetup(offered, arguments.hook, limits, max_memory, hides_paths=not exposure.private)
        replicas = RayReplicas(cluster, arguments.replicas, setup)
    pool = ModelPool(
        offered,
        private=exposure.private and not is_zero_gpu(),
        limits=limits,
        addons=Addons(arguments.hook, arguments.soft_prompt),
        max_memory=max_memory,
        on_gpu=on_gpu if is_zero_gpu() else None,
        replicas=replicas,
    )
    pool.welcome, pool.loads_drafts = welcome, True
    default = DefaultModel(pool, fallback=None if arguments.model else _BUNDLED_MODEL)
    if is_zero_gpu():
        default.wait()
        pool.preload_all()
    try:
        if replicas:
            replicas.connect()
        access = Access(exposure, api_key, origins, login, library=library, token=library.token if library else None)
        serve(pool, access, initial, not arguments.no_browser, default)
    finally:
        pool.stop_replicas()
