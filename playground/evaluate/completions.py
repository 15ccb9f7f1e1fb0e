"""Continue each prompt of a file into a file of results, with a log beside it from which a stopped run resumes."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from tqdm.auto import tqdm

from playground.engine.run import Run
from playground.errors import PlaygroundError
from playground.evaluate.batching import Task, as_finished, until_done
from playground.evaluate.journal import Journal
from playground.files import read_bytes, short_hash, write_whole
from playground.records import Column, beside, encoded
from playground.request import Request
from playground.sampling.noise import fresh_seed
from playground.sampling.registry import sampler_digests

FORMAT, VERSION = "lm-playground-completions", 1
_LEAST_SECONDS, _SAVING_SHARE = 1, 0.05  # between two saves of the results, and of all the time


class _Header(BaseModel):
    seed: int
    recipe: dict[str, Any]  # all else that decides the texts


class _Entry(BaseModel):
    """A line of the resume log: a prompt's samples, or the hash of a results file that is about to be written."""

    index: int | None = None
    digest: str  # of the prompt, or of the file
    samples: list[dict[str, str | int | None]] = []


class Completions:
    """A resumable batch job that continues each prompt of a file. It reuses an earlier run's results in `out`."""

    def __init__(self, column: Column, request: Request, recipe: Mapping[str, Any], out: Path | None) -> None:
        self._column, self._prompts, self._request, self._out = column, column.texts(), request, out
        self._digests = [short_hash(json.dumps(prompt).encode()) for prompt in self._prompts]
        self._samples: dict[int, list[dict[str, Any]]] = {}
        self._journal = Journal(out.with_name(out.name + ".journal"), FORMAT, VERSION) if out else None
        self._saved: set[str] = set()  # the digests of what we have written to `out`
        self.notices: dict[str, None] = {}
        settings = request.settings
        code = {f"version of {name}": digest for name, digest in sampler_digests([settings]).items()}
        whole = to_jsonable_python({**recipe, **settings.but(seed=None).resumable(), **code})
        self._header = _Header(seed=fresh_seed() if settings.seed is None else settings.seed, recipe=whole)
        if self._journal and self._journal.path.exists():
            self._resume(self._journal)
        self._check_output_is_ours()

    def __len__(self) -> int:
        return len(self._samples)

    @property
    def seed(self) -> int:
        """The seed of the first prompt. Prompt i uses `seed + i`, so that prompts draw different random numbers."""
        return self._header.seed

    def write(self, generate: Callable[[Request], Run]) -> None:
        """Generate for the prompts that have no completion yet, saving to the output file as they end or fail."""
        missing = [index for index in range(len(self._prompts)) if index not in self._samples]
        batches, due = as_finished(self._task(generate, index) for index in missing), 0.0
        bar = tqdm(total=len(self._prompts), initial=len(self), unit="prompt", delay=1, mininterval=1, leave=False)
        try:
            with closing(batches), bar:
                for batch in filter(None, batches):
                    self._keep(list(batch.values()))
                    bar.update(len(batch))
                    if (began := time.monotonic()) > due:
                        self._save()
                        due = began + max(_LEAST_SECONDS, (time.monotonic() - began) / _SAVING_SHARE)
        finally:
            self._save()

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each finished sample, in the input's order, with the input's own columns first."""
        records = self._column.records
        names = beside(records, next(iter(self._samples.values()), [{}])[0])
        return [
            records[index].value | {names[name]: value for name, value in sample.items()}
            for index in sorted(self._samples)
            for sample in self._samples[index]
        ]

    def _task(self, generate: Callable[[Request], Run], index: int) -> Task[_Entry]:
        prompt, settings = self._prompts[index], self._request.settings
        seed = None if settings.num_beams > 1 else self.seed + index  # beams draw nothing
        try:
            own = Request(prompt) if isinstance(prompt, str) else Request.of_chat(prompt)
            seeded = replace(self._request, settings=settings.but(seed=seed), candidates=0)
            run = generate(replace(seeded, prompt=own.prompt, messages=own.messages))
            yield from until_done(run)
        except PlaygroundError as error:
            raise PlaygroundError(f"{self._column.where(self._column.records[index])}: {error}") from error
        self.notices |= dict.fromkeys(run.notices)
        samples = [
            {"completion": sample.text, "finish_reason": sample.finish_reason, "tokens": len(sample.token_ids)}
            | {"seed": seed}
            | ({"sample": number} if settings.n > 1 else {})
            for number, sample in enumerate(run.samples)
        ]
        return _Entry.model_validate({"index": index, "digest": self._digests[index], "samples": samples})

    def _keep(self, entries: list[_Entry]) -> None:
        if self._journal:
            if not self._journal.path.exists():  # only now, so that a refused command leaves nothing behind
                self._journal.begin(self._header.model_dump())
            self._journal.append(entries)
        self._samples |= {entry.index: entry.samples for entry in entries if entry.index is not None}

    def _save(self) -> None:
        if self._out and self._journal and self._samples:
            self._check_output_is_ours()
            if (digest := short_hash(content := encoded(self.rows(), self._out))) not in self._saved:
                self._journal.append([_Entry(digest=digest)])
                self._saved.add(digest)
            write_whole(self._out, content)

    def _check_output_is_ours(self) -> None:
        if (
            self._out
            and self._out.exists()
            and (content := read_bytes(self._out))
            and short_hash(content) not in self._saved
        ):
            cause = "was changed since it was written" if self._saved else "exists, and has no run to resume"
            raise PlaygroundError(f"{self._out} {cause}; move it away, or choose another --out.")

    def _resume(self, journal: Journal) -> None:
        earlier, entries = journal.read(_Header, _Entry)
        advice = f"choose another --out, or delete it and {journal.path.name} to start again"
        ours, theirs = ({**header.recipe, "seed": header.seed} for header in (self._header, earlier))
        free = ("seed",) if self._request.settings.seed is None else ()
        for name in sorted((ours.keys() | theirs.keys()).difference(free)):
            if ours.get(name) != theirs.get(name):
                then = f"with {name} {json.dumps(theirs[name])[:100]}" if name in theirs else f"without {name}"
                raise PlaygroundError(f"{self._out} was begun {then}; use the same, {advice}.")
        self._header = earlier
        for entry in entries:
            if (index := entry.index) is None:
                self._saved.add(entry.digest)
            elif 0 <= index < len(self._prompts) and entry.digest == self._digests[index]:
                self._samples[index] = entry.samples
            else:
                raise PlaygroundError(
                    f"{self._out} was begun on other prompts: number {index + 1:,} of {self._column.file_name} has "
                    f"changed or is gone. Add new prompts only at the end, {advice}."
                )
