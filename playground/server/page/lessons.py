"""The web page's handlers that list and open lessons (guided tutorials), and add the current view as a step."""

from typing import Any

from playground.errors import Items, PlaygroundError, brief, suggestion
from playground.sampling.presets.links import Replay
from playground.sampling.settings import KNOBS, Settings
from playground.server.page.loading import loaded_model
from playground.server.page.payloads import FilePayload, Payload, Updates
from playground.server.page.sharing import LinkPayload, link_of, shown_knobs, shown_view
from playground.server.pool import ModelPool
from playground.tokenizer import Tokenizer
from playground.ui.lessons import Lesson, Scene, course, parse_lesson
from playground.ui.lessons.blocks import write_step
from playground.ui.lessons.records import INSIDE_VIEWS, VERSION, Part, Prediction
from playground.ui.report.document import is_secret


class _NamePayload(Payload):
    name: str


class _StepPayload(LinkPayload):
    source: str  # the lesson so far
    title: str
    heading: str
    notice: str = ""
    predict: str = ""
    choices: Items[str] = ()
    answer: str = ""
    point: Part | None = None


def _offered(pool: ModelPool) -> dict[str, Lesson]:
    """The lessons that the server offers, by name: the operator's, then the built-in ones that they do not replace."""
    own = {lesson.name: lesson for lesson in pool.welcome.lessons}
    return own | {lesson.name: lesson for lesson in course() if lesson.name not in own}


def list_lessons(pool: ModelPool, payload: Payload) -> Updates:
    """Send the page the list of lessons, less built-in ones that analyse a model that this user cannot load."""

    def can_be_followed(lesson: Lesson) -> bool:
        inside = (scene for scene in lesson.scenes if scene.view in (*INSIDE_VIEWS, "training"))
        return pool.serves_owner or all(scene.model in pool.offered for scene in inside)

    lines = [
        {"name": name, "title": lesson.title, "isOwn": is_own}
        for name, lesson in _offered(pool).items()
        if (is_own := lesson in pool.welcome.lessons) or can_be_followed(lesson)
    ]
    yield [{"type": "result", "lessons": lines}]


def open_lesson(pool: ModelPool, payload: _NamePayload) -> Updates:
    lessons = _offered(pool)
    if (lesson := lessons.get(payload.name.lower())) is None:
        hint = suggestion(payload.name[:100], lessons)
        raise PlaygroundError(f"This server has no lesson {brief(payload.name)}{hint}; Lessons lists those it has.")
    yield [{"type": "result", "lesson": shown_lesson(lesson)}]


def read_lesson(pool: ModelPool, payload: FilePayload) -> Updates:
    """Parse a visitor's lesson file, and send it to the page. Nothing is kept, and no model is loaded."""
    try:
        yield [{"type": "result", "lesson": shown_lesson(parse_lesson(payload.content, payload.name))}]
    except PlaygroundError as error:  # a refusal would have "Top-p" for the file's `top_p`
        yield [{"type": "result", "mistake": str(error)}]


def shown_lesson(lesson: Lesson) -> dict[str, Any]:
    """A lesson as JSON for the page, with its sampling parameters as the page's controls hold them."""
    shown = lesson.model_dump()
    for step, own in zip(lesson.steps, shown["steps"], strict=True):
        if scene := step.scene:
            own["scene"] = shown_view(scene) | {"knobs": shown_knobs(scene.knobs)}
            given = [scene.knobs, *(column.knobs for column in scene.columns)]
            for knobs, target in zip(given, [own["scene"], *own["scene"]["columns"]], strict=True):
                target["knobs"] |= {name: key for name, key in knobs.items() if KNOBS[name].secret}
    return shown


def add_step(pool: ModelPool, payload: _StepPayload) -> Updates:
    """Send the lesson's Markdown with one more step, which shows what is on screen."""
    link = link_of(pool, payload)
    addons = [link.model_dump(), *(column.knobs for column in link.view.columns)]
    if link.messages or any(own.get("hooks") or own.get("soft_prompt") for own in addons):
        raise PlaygroundError("A lesson cannot hold a chat, a hook or a soft prompt; write the text without.")
    if any(is_secret(name) for own in (link.knobs, *addons[1:]) for name in own):
        raise PlaygroundError("A lesson is public, so it gets no key from the page; write one into its file.")
    scene = Scene(**link.view.model_dump(), model=link.model, text=link.prompt, knobs=link.knobs, point=payload.point)
    replay = Replay(**link.model_dump(include=set(Replay.model_fields)))
    if replay != Replay(drawn=link.drawn) or link.knobs.get("min_new_tokens", 0) > link.drawn > 0:
        scene.replay = replay
    elif link.drawn:
        scene.knobs = Settings.of(link.knobs).but(max_new_tokens=link.drawn).changed()
    elif scene.tab == "write":
        scene.generate = False
    if scene.view in INSIDE_VIEWS and isinstance(scene.rival, int):
        scene.rival = _readable(scene.rival, (yield from loaded_model(pool, link.model)).tokenizer)
    source = (
        payload.source.strip() or f"---\nlesson: {VERSION}\n---\n# {' '.join(payload.title.split()) or 'My lesson'}"
    )
    source += "\n\n" + write_step(payload.heading.strip() or "Step", _prediction(payload), scene, payload.notice)
    try:
        yield [{"type": "result", "source": source, "steps": len(parse_lesson(source.encode(), "The file").steps)}]
    except UnicodeError:
        raise PlaygroundError("The text holds half of a character; remove it.") from None


def _prediction(payload: _StepPayload) -> Prediction | None:
    if not payload.predict.strip():
        if payload.choices:
            raise PlaygroundError("The choices need a question; ask one, or empty them.")
        return None
    if len(payload.choices) > 8 or payload.answer not in ("", *payload.choices):
        raise PlaygroundError("A question takes at most 8 choices, and its answer must be one of them.")
    return Prediction(predict=payload.predict.strip(), choices=list(payload.choices), answer=payload.answer)


def _readable(token: int, tokenizer: Tokenizer) -> int | str:
    """A token's text, if that encodes back to this one token; otherwise its id."""
    text = tokenizer.decode(tokenizer.checked([token]))
    return text if text.isprintable() and "\ufffd" not in text and tokenizer.encode_inside(text) == [token] else token
