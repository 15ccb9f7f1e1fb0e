"""Find lessons on disk: the operator's, and the course that comes with the package."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from playground.errors import PlaygroundError
from playground.files import ASSETS, read_bytes
from playground.ui.lessons.parser import LARGEST, parse_lesson
from playground.ui.lessons.records import Lesson

COURSE = ASSETS / "lessons"
_SUFFIXES = (".md", ".markdown")


def read_lessons(paths: Iterable[Path]) -> tuple[Lesson, ...]:
    """The lessons in these files and folders. A folder's files are sorted by name, and its README is skipped."""
    lessons: dict[str, Lesson] = {}
    for file in (file for path in paths for file in _files(path)):
        lesson = parse_lesson(read_bytes(file, LARGEST + 1), file.name)
        if lessons.setdefault(lesson.name, lesson) is not lesson:
            raise PlaygroundError(f"Two lessons would be named {lesson.name}; rename {file}.")
    return tuple(lessons.values())


@cache
def course() -> tuple[Lesson, ...]:
    """The built-in lessons."""
    return read_lessons([COURSE])


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (file for file in path.glob("[!.]*") if file.suffix.lower() in _SUFFIXES and file.stem.lower() != "readme")
    if files := sorted(found, key=_in_order):
        return files
    raise PlaygroundError(f"{path} holds no lesson; each is a file that ends in .md.")


def _in_order(file: Path) -> tuple[int, str]:
    """A natural sort key for lesson files, which puts 2-a.md before 10-b.md."""
    return len(file.name) - len(file.name.lstrip("0123456789")), file.name
