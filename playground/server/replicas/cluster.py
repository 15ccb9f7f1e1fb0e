"""Join a Ray cluster, or start a local one that listens only on loopback and contacts no other host."""

import logging
import math
import os
import secrets
from contextlib import suppress
from unittest.mock import patch

import psutil
import torch

from playground.errors import PlaygroundError, brief
from playground.model.machine import usable_cores

_OBJECT_STORE_BYTES = 2**28  # only large prompts and logits pass through it; Ray would take 30% of the memory
_LOCAL_ENVIRONMENT = {
    # Despite its name it holds on Linux too: Ray takes loopback as its address, and does not look for a route out.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # or any user of this computer could run code through Ray's ports
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # it would copy the working directory and install its packages again
    # These would open ports on all interfaces.
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "0",
}
_LOCAL_DEFAULTS = {
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",  # the controller takes its time from the replicas' cores
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",  # a replica's methods never block
    "PYTHONWARNINGS": "ignore::DeprecationWarning",  # Serve warns of its own calls
}


class RayCluster:
    """A connection to a Ray cluster: the one at `address`, or else a local one that this process starts."""

    def __init__(self, address: str | None) -> None:
        """Set Ray's environment variables and import it. Ray reads them on import, so nothing may import it earlier."""
        self.address = address
        self._processes: list[psutil.Process] = []
        if address is None:
            os.environ.update(_LOCAL_ENVIRONMENT)
            for name, value in {**_LOCAL_DEFAULTS, "RAY_AUTH_TOKEN": secrets.token_hex(32)}.items():
                os.environ.setdefault(name, value)
        try:
            import ray.serve  # noqa: F401
        except ImportError as error:
            raise PlaygroundError(
                f'--replicas needs Ray Serve ({brief(error)}); install it with: pip install ".[ray]"'
            ) from None

    def connect(self) -> None:
        """Join or start the cluster. Call it on the main thread, as Ray's processes end with their parent thread."""
        import ray

        if self.address is not None:
            try:
                ray.init(self.address, logging_level=logging.ERROR)
            except Exception as error:
                raise PlaygroundError(
                    f"Cannot join the Ray cluster at {self.address} ({brief(error, 200)}); check --ray-address."
                ) from None
            return
        server = psutil.Process()
        others = server.children()
        # Even with the dashboard and usage reports off, this process would ask three clouds' metadata addresses.
        with patch("ray._private.services.start_api_server", return_value=(None, None)):
            ray.init(
                "local",
                num_cpus=usable_cores(),
                num_gpus=torch.cuda.device_count(),
                resources={"TPU": 0},  # on finding one, Ray would ask Google's metadata address
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
                _system_config={"enable_metrics_collection": False},
            )
        self._processes = [child for child in server.children() if child not in others]

    def replica_resources(self, replicas: int, device: str | None) -> dict[str, float]:
        """The cores and GPUs of each replica, if they are spread evenly over the machines."""
        import ray

        machines = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        return even_resources(machines, replicas, device)

    def close(self) -> None:
        """Disconnect from the cluster, and kill all of its processes if this process started it."""
        import ray

        processes = self._processes
        for process in processes[:]:
            with suppress(psutil.Error):
                processes += process.children(recursive=True)
        ray.shutdown()
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=1)


def even_resources(machines: list[dict[str, float]], replicas: int, device: str | None) -> dict[str, float]:
    """The `num_cpus` and `num_gpus` of each replica, spread evenly over the machines, or those with a GPU if any."""
    with_gpus = [machine for machine in machines if machine.get("GPU")] if device in (None, "auto", "cuda") else []
    if not (machines := with_gpus or machines):
        raise PlaygroundError("The Ray cluster has no machine that offers CPUs; add one with ray start.")
    each = math.ceil(replicas / len(machines))
    cores = min(machine["CPU"] for machine in machines) / each
    gpus = 1 / math.ceil(each / min(machine["GPU"] for machine in machines)) if with_gpus else 0
    return {"num_cpus": _grantable(cores), "num_gpus": _grantable(gpus)}


def _grantable(amount: float) -> float:
    """Round a resource amount down to what Ray grants: whole units, or a fraction of one."""
    return math.floor(amount) or math.floor(amount * 1000) / 1000
