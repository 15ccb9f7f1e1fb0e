"""The flags of `playground serve` that run engine replicas on Ray Serve, and their checks."""

import argparse
import re
from importlib.util import find_spec

from playground.cli.arguments import loading_options
from playground.errors import PlaygroundError, brief
from playground.model.environment import is_zero_gpu


def add_replica_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--replicas", type=int, metavar="N", help="run so many copies of the engine, on Ray Serve")
    parser.add_argument(
        "--ray-address",
        metavar="ADDRESS",
        help="the replicas' Ray cluster, as HOST:PORT or auto (default: start one for this computer only)",
    )


def check_replica_arguments(arguments: argparse.Namespace) -> None:
    address, options = arguments.ray_address, loading_options(arguments)
    if arguments.replicas is None:
        if address is not None:
            raise PlaygroundError("--ray-address says where replicas run; say how many with --replicas.")
        return
    if arguments.replicas < 1:
        raise PlaygroundError(f"--replicas must be at least 1, not {arguments.replicas}.")
    if is_zero_gpu():
        raise PlaygroundError("--replicas does not work on ZeroGPU, which lends a GPU for each call; leave it out.")
    if ":" in (options["device"] or ""):
        raise PlaygroundError(
            f"--device {options['device']} does not work with --replicas, as Ray gives out the GPUs; "
            "use --device cuda, and CUDA_VISIBLE_DEVICES to choose among them."
        )
    if options.get("devices") not in (None, 1):
        raise PlaygroundError("--devices does not work with --replicas, which have one device each; give one of them.")
    if address is not None and not re.fullmatch(r"auto|[^/\s]+:\d+", address):
        raise PlaygroundError(
            f"--ray-address must be auto or the HOST:PORT of a cluster's head, not {brief(address)}; "
            "a ray:// client cannot stream, so run this on one of the cluster's machines."
        )
    if find_spec("ray") is None:
        raise PlaygroundError('--replicas needs Ray Serve; install it with: pip install ".[ray]"')
