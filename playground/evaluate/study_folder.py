"""A study's `out` folder: a journal to resume from, and the results."""

import json
from collections.abc import Sequence
from pathlib import Path

from playground.errors import PlaygroundError
from playground.evaluate.study import FORMAT, VERSION, Study, header_of
from playground.evaluate.study_design import Design, Written
from playground.files import read_bytes, write_whole

JOURNAL = "journal.jsonl"  # the design, then a line for each text


def resume(folder: Path, design: Design, takes_its_seeds: bool) -> tuple[Design, list[Written]]:
    """The texts that are done. An empty folder gets a new journal."""
    path = folder / JOURNAL
    if not path.exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise PlaygroundError(f"{folder} is not empty and has no study to resume; choose another place for it.")
        write_whole(path, json.dumps(header_of(design)).encode() + b"\n")
        return design, []
    *lines, cut_off = read_bytes(path).split(b"\n")
    try:
        header = json.loads(lines[0])
        if header["format"] == FORMAT and header["version"] > VERSION:
            raise PlaygroundError(f"{path} was written by a newer release; upgrade to resume it.")
        earlier, texts = Design.model_validate(header), [Written.model_validate_json(line) for line in lines[1:]]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise PlaygroundError(f"{path} is damaged; choose another place to start again.") from None
    free = {"seeds"} if takes_its_seeds else set()
    if other := [name for name, value in design if name not in free and value != getattr(earlier, name)]:
        raise PlaygroundError(f"{folder} holds a study with other {other[0]}; use the same, or choose another place.")
    if cut_off:
        write_whole(path, b"".join(line + b"\n" for line in lines))
    return earlier, texts


def append(folder: Path, texts: Sequence[Written]) -> None:
    try:
        with (folder / JOURNAL).open("ab") as journal:
            journal.write("".join(text.model_dump_json() + "\n" for text in texts).encode())
    except OSError as error:
        raise PlaygroundError(f"{folder} cannot be written ({error.strerror}); free some space, and resume.") from None


def files_of(study: Study) -> dict[str, str]:
    return {
        **{"table.csv": study.table_csv(), "samples.csv": study.samples_csv()},
        **{"study.json": study.to_json(), "figure.svg": study.figure()},
    }


def write_results(folder: Path, study: Study) -> None:
    for name, content in files_of(study).items():
        write_whole(folder / name, content.encode())
