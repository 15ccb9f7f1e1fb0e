"""`Journal`: JSON Lines with a versioned header, to which finished work is appended, so that a killed run resumes."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from playground.errors import PlaygroundError
from playground.files import read_bytes, write_whole

Header = TypeVar("Header", bound=BaseModel)
Entry = TypeVar("Entry", bound=BaseModel)


@dataclass(frozen=True)
class Journal:
    path: Path
    format: str
    version: int  # the newest that is read, and what is written unless the header says otherwise

    def begin(self, header: Mapping[str, Any]) -> None:
        write_whole(self.path, json.dumps({"format": self.format, "version": self.version, **header}).encode() + b"\n")

    def append(self, entries: Iterable[BaseModel]) -> None:
        try:
            with self.path.open("ab") as file:
                file.write("".join(entry.model_dump_json() + "\n" for entry in entries).encode())
        except OSError as error:
            raise PlaygroundError(
                f"{self.path} cannot be written ({error.strerror}); free some space, and resume."
            ) from None

    def read(self, header_type: type[Header], entry_type: type[Entry]) -> tuple[Header, list[Entry]]:
        """The journal's header and entries, validated. A last line that was cut off is removed from the file."""
        *lines, cut_off = read_bytes(self.path).split(b"\n")
        try:
            header = json.loads(lines[0])
            if header["format"] == self.format and header["version"] > self.version:
                raise PlaygroundError(f"{self.path} was written by a newer release; upgrade to resume it.")
            found = header_type.model_validate(header), [entry_type.model_validate_json(line) for line in lines[1:]]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise PlaygroundError(f"{self.path} is damaged; choose another place to start again.") from None
        if cut_off:
            write_whole(self.path, b"".join(line + b"\n" for line in lines))
        return found
