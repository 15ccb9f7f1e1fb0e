"""The models that a server offers, loaded on demand and kept within a memory budget."""

import copy
import gc
import logging
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch

from playground.checkpoints.aliases import step_of, usual_draft
from playground.checkpoints.history import kept_steps, published_steps, weights_stamp
from playground.checkpoints.hub import HubUnreachableError
from playground.checkpoints.loader import NO_DRAFT, load_model
from playground.checkpoints.spec import LoadHost, ModelSpec, by_offered_name
from playground.engine.engine_client import EngineClient, LocalClient
from playground.engine.runner import Runner
from playground.engine.scheduler import SHARED
from playground.errors import PlaygroundError, brief, is_out_of_memory
from playground.language_model import LanguageModel
from playground.model.machine import free_memory, gigabytes, release_freed_memory
from playground.model.precision import check_precision
from playground.server.addons import Addons
from playground.server.drafts import SpareDraft, lend_drafts
from playground.server.exposure import GUEST
from playground.server.guard import ServerGuard
from playground.server.limits import Limits
from playground.server.options import Welcome
from playground.server.workers.gpu_calls import GpuDispatcher
from playground.server.workers.remote import RemoteCall
from playground.server.workers.replicated import ReplicaDispatcher, Replicas
from playground.tokenizer import Tokenizer

LARGE_DOWNLOAD = 2 * 10**9
_RELEASE_SECONDS = 3  # for a request to let go of a model after its runs have ended
_FOLDERS = re.compile(r"(?<!\S)(?:[A-Za-z]:|~|\.+)?[\\/](?:[^\\/;,]+[\\/])*")  # of an absolute path

logger = logging.getLogger(__name__)


class NotOfferedError(PlaygroundError):
    """Raised for a 404: a request names a model that the server does not offer."""


class LargeDownloadError(PlaygroundError):
    """Raised when a download needs the user's consent. Ask, then load again with `large_download=True`."""


class Loading(LoadHost):
    """A pool's entry for one model: its progress while it loads, then the model or the error."""

    def __init__(self, pool: "ModelPool", name: str, spec: ModelSpec, large_download: bool) -> None:
        super().__init__()
        self.name, self.spec = name, spec
        self.stamp = weights_stamp(spec)
        self._pool, self._large_download = pool, large_download
        self.status = f"Loading {name}…"
        self.fraction: float | None = None
        self.checked = threading.Event()  # it has been refused, or only the slow part is left
        self.finished = threading.Event()
        self.outcome: LanguageModel | PlaygroundError | None = None
        self.held = ExitStack()  # closed once the outcome is set

    @property
    def engine(self) -> LocalClient | None:
        """The in-process inference engine of this model, once it is loaded; None before, or if a replica holds it."""
        return self.outcome.client.local if isinstance(self.outcome, LanguageModel) else None

    def result(self) -> LanguageModel:
        self.finished.wait()
        if isinstance(self.outcome, LanguageModel):
            return self.outcome
        raise self.outcome or PlaygroundError(f"Loading {self.name} was interrupted; try again.")

    def downloading(self, name: str, done: int, total: int) -> None:
        if total > LARGE_DOWNLOAD and not self._large_download:
            raise LargeDownloadError(
                f"{self.name} is a download of {gigabytes(total)}; confirm it beside the model picker."
            )
        self.checked.set()
        super().downloading(name, done, total)
        self.status = f"Downloading {self.name}: {gigabytes(done)} of {gigabytes(total)}"
        self.fraction = done / total if total else None

    def available(self, device: torch.device) -> int:
        return self._pool.available(device)

    @contextmanager
    def reserving_memory(self, needed: int, device: torch.device) -> Iterator[None]:
        self.status, self.fraction = f"Loading {self.name}…", None
        self.checked.set()
        # The lock is held until this model counts as loaded, or the next one would be given the same memory.
        self.held.enter_context(self._pool.weights_lock)
        self._pool.make_room(self, needed, device)
        yield


class ModelPool:
    """A server's models by name. The least recently used are unloaded when memory runs short."""

    def __init__(
        self,
        offered: Sequence[ModelSpec],
        *,
        private: bool,
        max_memory: int | None = None,
        limits: Limits | None = None,
        addons: Addons | None = None,
        on_gpu: Callable[[RemoteCall], RemoteCall] | None = None,
        replicas: Replicas | None = None,
    ) -> None:
        # Only on a private server may the page name a model that is not offered.
        self.offered = by_offered_name(offered)
        self.default = next(iter(self.offered))
        self.default_note = ""  # why the default is not the usual one
        self.private, self.limits = private, limits or Limits()
        self.addons = addons or Addons()
        self.welcome = Welcome()
        self.hides_paths = False  # set once visitors can read its errors
        self.loads_drafts = False  # whether a model gets its usual draft unasked
        self._spare_draft: LocalClient | None = None  # that one; it gives way to any model
        self._remote = GpuDispatcher(on_gpu, self.addons.hooks, self.limits) if on_gpu else None
        self._replicated = ReplicaDispatcher(replicas, self.addons.hooks, self.limits) if replicas else None
        self._budget = max_memory
        self._precisions: dict[str, str] = {}  # chosen on the page, by model
        self._entries: OrderedDict[str, Loading] = OrderedDict()  # least recently used first
        self._held: dict[str, Loading] = {}  # loaded by the caller, so never unloaded
        self._lock = threading.Lock()
        self.weights_lock = threading.Lock()  # one model at a time makes room and reads its weights
        self._unloaded: WeakKeyDictionary[Runner, tuple[str, int]] = WeakKeyDictionary()  # still in memory: name, bytes

    def hold(self, name: str, model: LanguageModel) -> None:
        """Serve an already loaded model as `name`. It is never unloaded, and does not count against `max_memory`."""
        entry = self._held[name] = Loading(self, name, self.offered[name], large_download=False)
        # A copy of its client, as the draft that it may borrow is the server's.
        entry.outcome = self._served(copy.copy(model.client), model.tokenizer)
        self._choose_drafts()
        entry.finished.set()

    def get(self, name: str, *, large_download: bool = False) -> LanguageModel:
        """The model with this name, once it is loaded. It loads on this thread, unless another has begun."""
        loading, is_new = self._entry(name, large_download)
        if is_new:
            self._load(loading)
        return loading.result()

    def start(self, name: str, *, large_download: bool = False) -> Loading:
        """Start loading a model in the background, and return the entry that reports its progress and result."""
        loading, is_new = self._entry(name, large_download)
        if is_new:
            threading.Thread(target=self._load, args=(loading,), name="playground-loader", daemon=True).start()
        return loading

    def preload_all(self) -> None:
        """Load every offered model now. ZeroGPU takes only weights that were loaded before the server started."""
        for name in list(self.offered):
            try:
                self.get(name)
            except HubUnreachableError as error:
                logger.warning("%s It is not offered.", error)
                del self.offered[name]
        snapshots = [f"{name}@step{step}" for name, spec in self.offered.items() for step in kept_steps(spec)]
        for name in snapshots:
            self.get(name)
        if self.loaded().keys() != {*self.offered, *snapshots}:
            raise PlaygroundError("On ZeroGPU all models stay loaded, and these do not fit in memory; offer fewer.")

    def stop_replicas(self) -> None:
        """Shut down the Ray Serve replicas, if there are any. Their open jobs fail."""
        if self._replicated:
            self._replicated.close()

    def loaded(self) -> dict[str, LanguageModel]:
        return {name: entry.result() for name, entry in self._held.items()} | self._unloadable()

    def _unloadable(self) -> dict[str, LanguageModel]:
        with self._lock:
            return {
                name: entry.outcome for name, entry in self._entries.items() if isinstance(entry.outcome, LanguageModel)
            }

    def available(self, device: torch.device) -> int:
        """The bytes that one model could have if all the others were unloaded."""
        free = free_memory(device) + sum(model.weight_bytes for model in self._unloadable().values())
        free += spare.info.weight_bytes if (spare := self._spare_draft) else 0
        return min(free, self._budget or free)

    def make_room(self, loading: Loading, needed: int, device: torch.device) -> None:
        """Unload the least recently used models until `needed` bytes fit, and wait for their memory."""
        budget = self.available(device)
        sizes = {name: model.memory_bytes for name, model in self._unloadable().items()}
        if (spare := self._spare_draft) and sum(sizes.values()) + needed + spare.info.memory_bytes > budget:
            self._unloaded[spare.runner] = (spare.info.name, spare.info.memory_bytes)
            self._spare_draft = spare = None
            self._choose_drafts()
        while sizes and sum(sizes.values()) + needed > budget:
            oldest = next(iter(sizes))
            del sizes[oldest]
            self.unload(oldest)
        if self._budget:
            self._wait_for_unloaded(loading, max(0, self._budget - sum(sizes.values()) - needed))

    def unload(self, name: str) -> None:
        """Drop a loaded model. Its memory is freed once the runs that use it have ended."""
        with self._lock:
            self._note_unloaded(self._entries.pop(name, None))
        self._choose_drafts()
        gc.collect()
        release_freed_memory()

    def drop_if_retrained(self, name: str) -> None:
        """Unload a model whose weights have changed on disk, so that its next use reads them again."""
        entry = self._held.get(name) or self._entries.get(name)
        if entry and entry.finished.is_set() and entry.stamp != weights_stamp(entry.spec):
            if name in self._held or self._remote or self._replicated:
                raise PlaygroundError(f"{name} has been trained further since it was loaded; start the server again.")
            self.unload(name)

    def _choose_drafts(self, spare: LocalClient | None = None) -> None:
        """Reassign speculative draft models among the loaded models and `spare`, which is dropped if unused."""
        with self._lock:
            entries = [*self._held.values(), *self._entries.values()]
            engines = [engine for entry in entries if (engine := entry.engine) and engine.runner.speculates]
            self._spare_draft = lend_drafts(engines, spare or self._spare_draft)

    def _draft_behind_first_text(self, spec: ModelSpec, engine: LocalClient | None) -> None:
        is_wanted = self.loads_drafts and engine and engine.runner.speculates and engine.info.device.type == "cpu"
        if is_wanted and engine and (name := usual_draft(spec.name, spec.revision)):
            draft = SpareDraft(name, self._spare_bytes, self.weights_lock, self._choose_drafts)
            engine.after_next_start = draft.load_behind

    def _spare_bytes(self, device: torch.device) -> int:
        return self.available(device) - sum(model.memory_bytes for model in self._unloadable().values())

    def _note_unloaded(self, entry: Loading | None) -> None:
        if entry and entry.engine:
            self._unloaded[entry.engine.runner] = (entry.name, entry.engine.info.memory_bytes)

    def _wait_for_unloaded(self, loading: Loading, allowed: int) -> None:
        """Return once the unloaded models that are still in use take at most `allowed` bytes."""
        status, idle_since = loading.status, time.monotonic()
        while sum(size for _, size in self._unloaded.values()) > allowed:
            names = ", ".join(name for name, _ in self._unloaded.values())
            loading.status = f"Waiting for the runs on {names} to end…"
            if any(runner in self._unloaded for job in SHARED.jobs for runner in (job.runner, job.draft)):
                idle_since = time.monotonic()
            elif time.monotonic() - idle_since > _RELEASE_SECONDS:
                raise PlaygroundError(
                    f"{loading.name} does not fit in --max-memory beside {names}, which is still in use; "
                    "use one model at a time, or raise the limit."
                )
            else:
                gc.collect()  # a failed run's traceback holds its runner in a cycle
            time.sleep(0.05)
        loading.status = status

    def how_to_load(self, name: str) -> tuple[str, dict[str, Any]]:
        """The arguments of `playground.load` that give this model."""
        options, plain = asdict(replace(self.spec(name), code=None)), asdict(ModelSpec(""))
        return options.pop("name"), {option: value for option, value in options.items() if value != plain[option]}

    @property
    def serves_owner(self) -> bool:
        """Whether the current request comes from a private server's owner, who may load any model."""
        return self.private and not GUEST.get()

    def check_offered(self, name: str) -> None:
        if name not in self.offered and not self._offered_snapshot(name):
            raise NotOfferedError(f"This server does not offer {brief(name)}; choose from {', '.join(self.offered)}.")

    def snapshot_steps(self, name: str) -> list[int]:
        """The training steps whose checkpoints load as `NAME@stepN`. Only the owner gets those that need a download."""
        spec = self.spec(name)
        return kept_steps(spec) or (published_steps(spec) if self.serves_owner else [])

    def _offered_snapshot(self, name: str) -> ModelSpec | None:
        model, _, revision = name.rpartition("@")
        spec = self.offered.get(model)
        return replace(spec, revision=revision) if spec and step_of(revision) in kept_steps(spec) else None

    @property
    def takes_precisions(self) -> bool:
        """Whether the current user may choose a model's precision. That affects all users, so only the owner may."""
        return self.serves_owner and not self._replicated

    def set_precision(self, name: str, precision: str) -> None:
        """Set the precision in which a model will be loaded, after it did not fit in memory."""
        if not self.takes_precisions:
            raise PlaygroundError("Only this server's operator can choose a precision, with --precision.")
        check_precision(precision)
        with self._lock:
            if entry := self._held.get(name) or self._entries.get(name):
                if entry.spec.precision != precision:
                    raise PlaygroundError(f"{name} has been loaded in another precision meanwhile; try again.")
            else:
                self._precisions[name] = precision

    def spec(self, name: str) -> ModelSpec:
        given = self._given_spec(name)
        return replace(given, precision=self._precisions.get(name, given.precision))

    def _given_spec(self, name: str) -> ModelSpec:
        if name not in self.offered and (snapshot := self._offered_snapshot(name)):
            return snapshot
        if name in self.offered or not self.serves_owner:
            self.check_offered(name)
            return self.offered[name]
        default = self.offered[self.default]
        draft = NO_DRAFT if default.draft == NO_DRAFT else None
        # Not `of_operator`: a name from the page or a route never runs code, whoever sent it.
        return ModelSpec(name, default.precision, device=default.device, draft=draft, devices=default.devices)

    def _entry(self, name: str, large_download: bool) -> tuple[Loading, bool]:
        if name in self._held:
            return self._held[name], False
        spec = self.spec(name)
        with self._lock:
            if (old := self._entries.get(name)) and old.engine and old.engine.runner.executor.has_stopped:
                del self._entries[name]
            is_new = name not in self._entries
            if is_new:
                # On a public server there is nobody to ask: the operator agreed by offering the model.
                self._entries[name] = Loading(self, name, spec, large_download or not self.private)
            self._entries.move_to_end(name)
            return self._entries[name], is_new

    def _model_for(self, loading: Loading) -> LanguageModel:
        if self._replicated:
            tokenizer = self._replicated.fetch(loading.spec, loading)
            loading.status, loading.fraction = f"Loading {loading.name} on the replicas…", None
            loading.checked.set()
            return self._served(self._replicated.client_for(loading.name), tokenizer)
        loaded = load_model(loading.spec, loading)
        if self._remote and loaded.executor.device.type == "cuda":
            return self._served(self._remote.client_for(loaded), loaded.tokenizer)
        return self._served(LocalClient.of(loaded), loaded.tokenizer)

    def _served(self, client: EngineClient, tokenizer: Tokenizer) -> LanguageModel:
        """Wrap an engine and its tokenizer as a `LanguageModel` that enforces this server's limits."""
        guard = ServerGuard(
            self.limits, tokenizer, lambda: self.serves_owner, lambda: [text for _, text in self.welcome.starters]
        )
        return LanguageModel(client, tokenizer, guard)

    def _load(self, loading: Loading) -> None:
        try:
            loading.outcome = self._model_for(loading)
            self._choose_drafts()
            self._draft_behind_first_text(loading.spec, loading.engine)
        except PlaygroundError as error:
            # Anew, as the traceback would keep a half-built network in memory.
            message = str(error)
            if self.hides_paths:
                logger.warning("%s", message)
                message = _FOLDERS.sub("", message.replace(loading.spec.name, loading.name))
            loading.outcome = copy.copy(error)
            loading.outcome.args = (message,)
        except Exception as error:
            logger.exception("Loading %s failed", loading.name)
            cause = "out of memory" if is_out_of_memory(error) else type(error).__name__
            loading.outcome = PlaygroundError(f"{loading.name} failed to load ({cause}); the log has the details.")
        finally:
            if not isinstance(loading.outcome, LanguageModel):
                self.unload(loading.name)  # so that the next request tries again
            loading.held.close()
            loading.finished.set()
            loading.checked.set()
