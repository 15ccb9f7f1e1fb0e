"""The Ray Serve deployment of engine replicas, and the calls to it. Serve places, routes to and restarts them."""

import asyncio
import gc
import logging
import queue
import secrets
import threading
import time
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

import ray
from ray import serve
from ray._common.network_utils import build_address, is_localhost
from ray.exceptions import RayError, RayTaskError
from ray.serve._private import replica as serve_replica
from ray.serve.config import RequestRouterConfig

from playground.engine.model_info import ModelInfo
from playground.errors import PlaygroundError
from playground.server.replicas.cluster import RayCluster
from playground.server.replicas.replica import Replica, ReplicaSetup
from playground.server.replicas.router import BoundedHashRouter
from playground.server.workers.remote import RemoteTask, RemoteUpdate
from playground.server.workers.resuming import WorkerLostError

_POLL_SECONDS = 0.4  # how soon a Stop is noticed while the replica is silent
_GRACE_SECONDS = 10  # for a replica to report that it has ended a run at its time limit
_QUIET = {"log_level": "ERROR", "enable_access_log": False}

logger = logging.getLogger(__name__)


class _RayReplica(Replica):
    def __init__(self, setup: ReplicaSetup, first_model: str) -> None:
        # After this constructor, Serve opens a port on all interfaces, and it has no setting for that.
        if is_localhost(host := ray.util.get_node_ip_address()):
            add_port = serve_replica.add_port_to_grpc_server
            serve_replica.add_port_to_grpc_server = lambda server, _: add_port(server, build_address(host, 0))
        gc.freeze()  # or each full collection walks through all that was imported
        super().__init__(setup, first_model)


class RayReplicas:
    """The engine replicas of one Ray Serve deployment, which is created when the first model is asked for."""

    def __init__(self, cluster: RayCluster, count: int, setup: ReplicaSetup) -> None:
        self.count, self._cluster, self._setup = count, cluster, setup
        self._name = f"lm-playground-{secrets.token_hex(4)}"  # a cluster may have other servers' too
        self._handle: Any = None
        self._deploying = threading.Lock()
        self._is_open = False
        self._loop = asyncio.new_event_loop()  # only Serve's asynchronous calls can be given up while they wait

    def connect(self) -> None:
        self._cluster.connect()
        self._is_open = True
        gc.freeze()  # as in a replica; this process holds no weights that it might have to free
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        threading.Thread(target=self._loop.run_forever, name="playground-replicas", daemon=True).start()

    def model_info(self, name: str) -> ModelInfo:
        with self._deploying:
            if self._handle is None:
                self._handle = self._deploy(name)
        info: ModelInfo | PlaygroundError = self._handle.model_info.remote(name).result()
        if isinstance(info, PlaygroundError):
            raise info
        return info

    def call(self, tasks: list[RemoteTask], seconds: int) -> Generator[dict[int, RemoteUpdate], None, None]:
        arrived: queue.SimpleQueue[dict[int, RemoteUpdate] | Future[None]] = queue.SimpleQueue()

        async def listen() -> None:
            response = self._handle.options(method_name="work", stream=True, session_id=tasks[0].opening).remote(
                tasks, seconds
            )
            try:
                async for updates in response:
                    arrived.put(updates)
            except asyncio.CancelledError:
                response.cancel()
                raise

        deadline = time.monotonic() + seconds + _GRACE_SECONDS
        listening = asyncio.run_coroutine_threadsafe(listen(), self._loop)
        listening.add_done_callback(arrived.put)
        try:
            while time.monotonic() < deadline:
                try:
                    item = arrived.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    item = {}
                if isinstance(item, Future):
                    return item.result()
                yield item
            raise PlaygroundError(f"No replica finished this within {seconds} seconds (--limit-seconds); try again.")
        except RayTaskError:  # our own code raised it, and would again
            raise
        except RayError as error:
            raise WorkerLostError(type(error).__name__) from error
        finally:
            listening.cancel()

    def stop(self, task_id: int) -> None:
        replies = self._handle.broadcast("stop", task_id).results_async(return_exceptions=True)
        asyncio.run_coroutine_threadsafe(replies, self._loop)

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        try:
            if self._cluster.address is not None and (self._handle is not None or self._deploying.locked()):
                serve.delete(self._name)
        except Exception:
            logger.exception("The Serve application %s may be left on the cluster", self._name)
        self._cluster.close()

    def _deploy(self, first_model: str) -> Any:
        deployment = serve.deployment(
            _RayReplica,
            name="engine",
            num_replicas=self.count,
            ray_actor_options=self._cluster.replica_resources(self.count, self._setup.offered[0].device),
            max_ongoing_requests=self._setup.limits.queue,  # the engine has a queue of its own, which is fair
            request_router_config=RequestRouterConfig(
                request_router_class=BoundedHashRouter, request_router_kwargs={"num_fallback_replicas": self.count - 1}
            ),
            health_check_period_s=2,
            graceful_shutdown_timeout_s=1,
            max_constructor_retry_count=3,
            logging_config=_QUIET,
        )
        serve.start(proxy_location="Disabled", logging_config=_QUIET)
        try:
            return serve.run(deployment.bind(self._setup, first_model), name=self._name, route_prefix=None)
        except RuntimeError as error:
            logger.error("%s", error)
            raise PlaygroundError(
                "The replicas did not start, as the log explains; each machine needs this package, and any --hook "
                "file at the same path."
            ) from None
