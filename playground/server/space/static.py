"""Export lessons as HTML that needs no server: one as an offline report, or several as a static Hugging Face Space."""

import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import quote

from playground.errors import PlaygroundError, PlaygroundWarning
from playground.files import write_whole
from playground.server.options import Welcome
from playground.server.page.scenes import SceneRunner
from playground.server.pool import ModelPool
from playground.ui.lessons import Lesson
from playground.ui.report.document import document

Say = Callable[[str], None]
_NOT_STORED = {"training": "“Watch it learn” needs a running model, so this file does not have it."}
_ABOUT = "Short lessons on how a language model writes. Each shows real runs, which were stored, so no model runs here."


def lesson_report(lesson: Lesson, pool: ModelPool, say: Say, links: Sequence[tuple[str, str]] = ()) -> bytes:
    """Run a lesson's steps, and return the HTML of an offline report with its text and their results."""
    runner, scenes, steps = SceneRunner(pool), [], []
    for number, step in enumerate(lesson.steps, 1):
        scene, where = step.scene, f"{lesson.name}, step {number}"
        say(f"{where} of {len(lesson.steps)}")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", PlaygroundWarning)  # the report shows them
                scenes.append(runner.sections(scene) if scene else [])
        except PlaygroundError as error:
            raise PlaygroundError(f"{where} (line {step.line}): {error}") from None
        if lacking := _NOT_STORED.get(str(scene and scene.view), ""):
            say(f"{where}: {lacking}")
        # Not its knobs, which may hold a secret.
        shown = scene and scene.model_dump(include={"point", "claims", "shade"}) | {"lacking": lacking}
        steps.append(step.model_dump(exclude={"scene"}) | {"scene": shown})
    text = {"name": lesson.name, "title": lesson.title, "steps": steps}
    return document(lesson.title, [{"view": "lesson", "lesson": text, "scenes": scenes}], links=list(links)).encode()


def write_site(folder: Path, lessons: Sequence[Lesson], pool: ModelPool, welcome: Welcome, say: Say) -> None:
    """Write a static Space: a page for each lesson, and one that lists them."""
    pages = [(lesson.title, quote(f"lesson-{lesson.name}.html")) for lesson in lessons]
    for place, lesson in enumerate(lessons):
        onward = [(f"Next: {title}", page) for title, page in pages[place + 1 : place + 2]]
        page = lesson_report(lesson, pool, say, [("All lessons", "index.html"), *onward])
        write_whole(folder / f"lesson-{lesson.name}.html", page)
    contents = {"view": "contents", "description": welcome.description or _ABOUT, "pages": pages}
    write_whole(folder / "index.html", document(welcome.title, [contents]).encode())
    front = f"title: {json.dumps(welcome.title, ensure_ascii=False)}\nsdk: static\napp_file: index.html"
    write_whole(folder / "README.md", f"---\n{front}\n---\n\nLessons of LM Playground. Open `index.html`.\n".encode())
