"""Download from the Hugging Face Hub just the files that a model needs, and check them against its checksums."""

import errno
import hashlib
import io
import logging
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants, errors
from tqdm import tqdm

from playground.checkpoints.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from playground.checkpoints.aliases import Repository, gguf_parts
from playground.checkpoints.readers.gguf_file import readable_file
from playground.checkpoints.readers.hugging_face import (
    CONFIG,
    GENERATION_CONFIG,
    QUANTIZE_CONFIG,
    entry_file,
    shard_names,
)
from playground.errors import PlaygroundError
from playground.files import write_whole
from playground.model.machine import gigabytes
from playground.tokenizer import TOKENIZER_COMPANIONS, TOKENIZER_FILES

Progress = Callable[[int, int], None]  # bytes done, bytes in all
_LISTING_SECONDS = 15
_IMPATIENT_SECONDS = 3  # for a model that could load without an answer

logger = logging.getLogger(__name__)
_CHECKSUM = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")  # Git's SHA-1, or SHA-256 for a large file


class HubUnreachableError(PlaygroundError):
    """Raised when the Hub cannot be reached, as opposed to a model that does not exist."""


class HubModel:
    """A model repository on the Hub. Files in the local cache are used without a network request."""

    def __init__(self, repository: Repository, patience: int = _LISTING_SECONDS) -> None:
        self._repository, self._patience = repository, patience
        self._folder: Path | None = None

    def config_folder(self) -> Path:
        """The cache folder that holds, or will hold, the files of one commit of this model."""
        if self._folder is None:
            self._folder = (self._cached(CONFIG) or self._download_config(self._sizes)).parent
        return self._folder

    @property
    def has_moved(self) -> bool:
        """Whether the repository got a new commit during the download, which leaves `config_folder` incomplete."""
        return self._folder is not None and self._cached(CONFIG) != self._folder / CONFIG

    def missing_weights(self) -> dict[str, int]:
        """The weight files that are absent or damaged, with their sizes."""
        folder = self.config_folder()
        entry = entry_file([file.name for file in folder.iterdir()]) or entry_file(self._sizes)
        if entry is None:
            raise PlaygroundError(
                f"{self._repository} has no safetensors or PyTorch "
                f"weights{self._gguf_choices() or '; choose a repository that has'}."
            )
        names = shard_names(self._cached(entry) or self._download(entry)) if entry.endswith(".json") else [entry]
        return self._missing(names)

    def gguf_names(self) -> list[str]:
        names = gguf_parts(str(self._repository.file))
        if absent := next((name for name in names if not self._cached(name) and name not in self._sizes), None):
            raise PlaygroundError(f"{self._repository.id} has no file {absent}{self._gguf_choices()}.")
        return names

    def gguf_file(self, progress: Progress, check_size: Callable[[int], None]) -> Path:
        missing = self._missing(names := self.gguf_names())
        check_size(sum(missing.values()))
        self.fetch(missing, progress)
        return self._cached(names[0]) or self._download(names[0])

    def is_bare_adapter(self) -> bool:
        """Whether the repository is a PEFT adapter, to be applied to its base model.

        Full weights beside the adapter are ignored, as they usually have it merged in already.
        """
        if self._cached(ADAPTER_CONFIG):
            return True
        if (config := self._cached(CONFIG)) and entry_file([file.name for file in config.parent.iterdir()]):
            self._complete(config.parent, (ADAPTER_CONFIG,))
            return (config.parent / ADAPTER_CONFIG).exists()
        return ADAPTER_CONFIG in self._sizes

    def adapter_folder(self, progress: Progress) -> Path:
        name = next(filter(self._cached, ADAPTER_WEIGHTS), None)
        if name is None:
            name = next((name for name in ADAPTER_WEIGHTS if name in self._sizes), None)
            if name is None or ADAPTER_CONFIG not in self._sizes:
                raise PlaygroundError(
                    f"{self._repository} is no PEFT adapter; it needs {ADAPTER_CONFIG} and {ADAPTER_WEIGHTS[0]}."
                )
            self.tokenizer_file()
        self.fetch(self._missing([name]), progress)
        return (self._cached(ADAPTER_CONFIG) or self._download(ADAPTER_CONFIG)).parent

    def fetch_companions(self) -> None:
        """Download `generation_config.json` and the adapter's config, if the repository has them."""
        self._complete(self.config_folder(), (GENERATION_CONFIG, ADAPTER_CONFIG))

    def _complete(self, folder: Path, names: Collection[str]) -> None:
        """Download the named files that a cached commit has on the Hub, and mark the others as absent in the cache."""
        absences = folder.parents[1] / ".no_exist" / folder.name
        if not (unknown := [name for name in names if not (folder / name).exists() and not (absences / name).exists()]):
            return
        # A cached model stays at its commit, and loads without a network.
        is_online = "_sizes" in vars(self)
        source = self if is_online else HubModel(Repository(self._repository.id, folder.name), _IMPATIENT_SECONDS)
        with suppress(*([] if is_online else [PlaygroundError])):
            for name in unknown:
                if name in source._sizes:
                    source._download(name)
                    continue
                with suppress(OSError):
                    absences.mkdir(parents=True, exist_ok=True)
                    (absences / name).touch()

    def _gguf_choices(self) -> str:
        if not (files := [name for name in self._sizes if name.endswith(".gguf")]):
            return ""
        if choice := readable_file(files):
            return f"; name one of its GGUF files, as in {self._repository.id}/{choice}"
        return "; none of its GGUF files is a model in a supported type, such as Q8_0, Q4_K_M or F16"

    def _missing(self, names: Collection[str]) -> dict[str, int]:
        cached = {name: self._cached(name) for name in names}
        damaged = [name for name, file in cached.items() if file and not is_intact(file)]
        try:
            missing = {name: self._size(name) for name, file in cached.items() if not file or name in damaged}
        except HubUnreachableError as error:
            raise HubUnreachableError(f"{self._damage(damaged[0])}. {error}") if damaged else error from None
        for name in damaged:
            logger.warning("%s, so it is downloaded again.", self._damage(name))
        return missing

    def fetch(self, files: dict[str, int], progress: Progress) -> None:
        total, finished = sum(files.values()), 0
        cache = Path(constants.HF_HUB_CACHE).absolute()
        free = shutil.disk_usage(next(filter(Path.exists, (cache, *cache.parents)))).free
        if total > free:
            raise PlaygroundError(
                f"{self._repository} needs {gigabytes(total)} of disk space and {gigabytes(free)} is free; "
                "free some, or set HF_HOME to a larger disk."
            )

        def report(received: int) -> None:
            progress(min(finished + received, max(0, total - 1)), total)  # 100% comes once, after the checks

        for name, size in files.items():
            report(0)
            file = self._download(name, report, again=self._cached(name) is not None)
            if not is_intact(file, None if file.is_symlink() else self._metadata(name).etag):
                raise PlaygroundError(f"{self._damage(name)}, even as it was just downloaded; try again.")
            finished += size
        if files:
            progress(total, total)

    def tokenizer_file(self) -> Path | None:
        if cached := next(filter(None, map(self._cached, TOKENIZER_FILES)), None):
            self._complete(cached.parent, _companions_of(cached.name))
            return cached
        name = next((name for name in TOKENIZER_FILES if name in self._sizes), None)
        if name is None:
            return None
        # The main file comes last, so that finding it in the cache means the others are there.
        for companion in self._sizes.keys() & _companions_of(name):
            self._download(companion)
        file = self._download(name)
        self._complete(file.parent, _companions_of(name))
        return file

    def _damage(self, name: str) -> str:
        return f"{name} of {self._repository} is damaged: it does not match the Hub's checksum"

    def _download_config(self, listed: Collection[str]) -> Path:
        if CONFIG not in listed:
            raise PlaygroundError(
                f"{self._repository} has no "
                f"{CONFIG}{self._gguf_choices() or '; download its files and name their folder'}."
            )
        if QUANTIZE_CONFIG in listed:
            self._download(QUANTIZE_CONFIG)
        return self._download(CONFIG)

    def _cached(self, name: str) -> Path | None:
        with self._explained():
            path = hub.try_to_load_from_cache(self._repository.id, name, revision=self._repository.revision)
        return Path(path) if isinstance(path, str) else None

    @cached_property
    def _sizes(self) -> dict[str, int | None]:
        # Unlike a download, this fails at once when there is no network.
        with self._explained():
            info = hub.model_info(
                self._repository.id, revision=self._repository.revision, files_metadata=True, timeout=self._patience
            )
        sizes = {file.rfilename: file.size for file in info.siblings or []}
        if self._folder and self._folder.name != info.sha and self._download_config(sizes).parent != self._folder:
            raise PlaygroundError(f"{self._repository} has a new commit; load it again.")
        return sizes

    def _size(self, name: str) -> int:
        return self._sizes.get(name) or self._metadata(name).size or 0  # some mirrors list no sizes

    def _metadata(self, name: str) -> hub.HfFileMetadata:
        with self._explained():
            url = hub.hf_hub_url(self._repository.id, name, revision=self._repository.revision)
            return hub.get_hf_file_metadata(url)

    def _download(self, name: str, report: Callable[[int], None] = lambda _: None, again: bool = False) -> Path:
        """Download one file and return its path. `report` is called with the number of bytes written so far."""

        class Counter(tqdm):  # type: ignore[type-arg]
            def __init__(self, *_: Any, **__: Any) -> None:
                super().__init__(file=io.StringIO(), disable=True)
                self._written = 0

            def update(self, n: float | None = 1) -> None:
                self._written += int(n or 0)
                report(self._written)

            def update_transfer(self, *_: Any, **__: Any) -> None:
                """Ignore Xet's count of network bytes. Without these methods, it gets a second bar of this class."""

            set_transfer_postfix_str = update_transfer

        with self._explained():
            return Path(
                hub.hf_hub_download(
                    self._repository.id,
                    name,
                    revision=self._repository.revision,
                    force_download=again,
                    tqdm_class=Counter,
                )
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except PlaygroundError:
            raise
        except Exception as error:  # the Hub's HTTP client has errors of its own that are no OSError
            raise _refusal(error, self._repository) from error


def _companions_of(tokenizer: str) -> list[str]:
    return [name for name in TOKENIZER_COMPANIONS if name != "merges.txt" or tokenizer == "vocab.json"]


def _refusal(error: BaseException, repository: Repository) -> PlaygroundError:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return PlaygroundError(f"{repository.id} is gated; accept its terms on huggingface.co and run hf auth login.")
    if isinstance(error, errors.RevisionNotFoundError):
        return PlaygroundError(f"{repository.id} has no revision {repository.revision}; check its branches on the Hub.")
    if isinstance(error, errors.HFValidationError | errors.RepositoryNotFoundError) or status in (401, 403, 404):
        return PlaygroundError(
            f"{repository} was not found on the Hub; check the name, or run hf auth login if it is private."
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return PlaygroundError(
            f"The disk filled up while fetching {repository}; free some space, or set HF_HOME to a larger disk."
        )
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS):
        return PlaygroundError(f"{error.filename} cannot be written; set HF_HOME to a folder that can.")
    if constants.HF_HUB_OFFLINE:
        return HubUnreachableError(
            f"{repository} is not on this computer and HF_HUB_OFFLINE is set; unset it to download."
        )
    return HubUnreachableError(
        f"{repository} could not be downloaded because the Hub is unreachable or the connection broke "
        f"({type(error).__name__}); check the network and try again."
    )


def is_intact(file: Path, checksum: str | None = None) -> bool:
    """Whether a file in the Hub's cache matches its checksum. A file whose checksum is unknown passes.

    The cache links each file to a blob that is named by its checksum. Without links, as on Windows, pass `checksum`
    once after the download; later calls remember it.
    """
    place = hashlib.sha256(bytes(file.absolute())).hexdigest()
    stamp_file, stamp = Path(constants.HF_ASSETS_CACHE, "lm-playground", "verified", place), ""
    with suppress(OSError):
        stamp = stamp_file.read_bytes().decode(errors="replace")
    checksum = file.readlink().name if file.is_symlink() else checksum or stamp.partition(" ")[0]
    if not _CHECKSUM.fullmatch(checksum):
        return True
    status = file.stat()
    verified = f"{checksum} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    if stamp == verified:
        return True
    matches = checksum in _digests(file, status.st_size, is_sha256=len(checksum) == 64)
    with suppress(PlaygroundError):  # then the next start hashes it again
        write_whole(stamp_file, (verified if matches else checksum).encode())
    return matches


def _digests(file: Path, size: int, is_sha256: bool) -> Iterator[str]:
    # Git hashes a header too, and some mirrors do not.
    for start in [hashlib.sha256()] if is_sha256 else [hashlib.sha1(b"blob %d\0" % size), hashlib.sha1()]:
        with file.open("rb") as stream:
            yield hashlib.file_digest(stream, start.copy).hexdigest()
