"""Read and write the YAML of a lesson's `step` blocks."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from playground.errors import PlaygroundError, brief, suggestion
from playground.files import parse_yaml_object
from playground.sampling.settings import DEFAULTS, KNOBS, Settings
from playground.ui.lessons.prose import MistakeError
from playground.ui.lessons.records import INSIDE_VIEWS, Prediction, Scene

_Record = TypeVar("_Record", bound=BaseModel)
_Path = Sequence[object]
_FIELDS = [*Scene.model_fields, *Prediction.model_fields]
_TABS_OF = {
    **dict.fromkeys(("generate", "replay", "outcome"), ("write",)),
    **dict.fromkeys(("view", "token", "rival", "contrast"), ("write", "score")),
    **dict.fromkeys(("sweep", "columns", "seeds", "many"), ("compare",)),
    **dict.fromkeys(("against", "bytes"), ("score",)),
}


class Block:
    """A lesson's parsed YAML block, whose errors name their line in the file. `line` is that of the opening fence."""

    def __init__(self, text: str, line: int) -> None:
        self._line = line
        try:
            self.fields = parse_yaml_object(text, "this block")
        except PlaygroundError as error:
            cause = error.__context__
            if not (isinstance(cause, yaml.MarkedYAMLError) and cause.problem_mark):
                raise MistakeError(line, str(error)) from None
            mark = cause.context_mark if "scanning" in (cause.context or "") else None
            raise MistakeError(
                line + 1 + (mark or cause.problem_mark).line,
                f"this is not YAML ({cause.problem}); check the indents, and put text in quotes.",
            ) from None
        self._root = yaml.compose(text, yaml.CSafeLoader)
        self._check_repeats(self._root)

    def _check_repeats(self, node: yaml.Node | None) -> None:
        seen = set()
        for entry in node.value if isinstance(node, yaml.CollectionNode) else ():
            if isinstance(entry, tuple):
                key, entry = entry
                if (name := str(key.value)) in seen:
                    raise MistakeError(self._line + 1 + key.start_mark.line, f"{brief(name)} is given twice; keep one.")
                seen.add(name)
            self._check_repeats(entry)

    def mistake(self, path: _Path, message: str) -> MistakeError:
        """An error with the line of the YAML entry at `path` (keys and indices), or of its nearest existing parent."""
        node, line = self._root, -1
        for part in path:
            if isinstance(node, yaml.MappingNode):
                entries = {str(key.value): (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                entries = {str(index): (item, item) for index, item in enumerate(node.value)}
            else:
                break
            if str(part) in entries:
                key, node = entries[str(part)]
                line = key.start_mark.line
        return MistakeError(self._line + 1 + line, message)

    def read(self, kind: type[_Record], fields: dict[str, Any]) -> _Record:
        try:
            return kind.model_validate(fields)
        except ValidationError as error:
            problem = error.errors()[0]
        path, cause = problem["loc"], problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            name = str(path[-1])
            hint = "; a knob goes under knobs" if name in KNOBS else suggestion(name, _FIELDS)
            raise self.mistake(path, f"there is no field {brief(name)}{hint}.")
        if not path:
            raise self.mistake([cause.split()[0]], f"{cause}.")
        if problem["type"] == "missing":
            raise self.mistake(path, f"{path[-1]} is missing.")
        remedy = "put text in quotes" if problem["type"] == "string_type" else cause[0].lower() + cause[1:]
        raise self.mistake(path, f"{path[0]} cannot have {brief(problem['input'])}; {remedy}.")

    def knobs(self, path: _Path, knobs: dict[str, Any]) -> dict[str, Any]:
        """Validate a lesson step's sampling parameters, and return those that differ from their defaults.

        An error points to the line of the first parameter that its message names.
        """
        try:
            settings = Settings.of(knobs)
            # A lesson is public, and so is a key that its author wrote into it.
            return settings.changed() | {name: key.get_secret_value() for name, key in settings.secrets.items()}
        except PlaygroundError as error:
            named = sorted((name for name in knobs if name in str(error)), key=str(error).find)
            raise self.mistake([*path, *named[:1]], str(error)) from None


def read_step(text: str, line: int, previous: Scene | None) -> tuple[Prediction | None, Scene]:
    """Parse a lesson step's YAML into its question, if any, and the page state that it sets up.

    The model and the text stay those of the `previous` step unless they are given.
    """
    block = Block(text, line)
    asked = {name: value for name, value in block.fields.items() if name in Prediction.model_fields}
    given = {name: value for name, value in block.fields.items() if name not in asked}
    scene = block.read(Scene, (previous.model_dump(include={"model", "text"}) if previous else {}) | given)
    for name in given:
        if scene.tab not in (tabs := _TABS_OF.get(name, (scene.tab,))):
            raise block.mistake([name], f"{name} does nothing in {scene.tab.title()}; add tab: {tabs[0]}.")
    if problem := _problem(scene):
        raise block.mistake(problem[:1], " ".join(problem))
    for index, column in enumerate(scene.columns):
        column.knobs = block.knobs(["columns", index, "knobs"], scene.knobs | column.knobs)
    for name, values in scene.sweep.items():
        for value in values:
            block.knobs(["sweep"], scene.knobs | {name: value})
        if name == "n" or not (KNOBS[name].slider or isinstance(DEFAULTS[name], bool)):
            raise block.mistake(["sweep", name], f"{name} cannot be swept; give columns.")
    scene.knobs = block.knobs(["knobs"], scene.knobs)
    return block.read(Prediction, asked) if asked else None, scene


def _problem(scene: Scene) -> tuple[str, str] | None:
    """The first field of a lesson step that conflicts with the others, and the rest of its error message; or None."""
    if scene.tab == "compare" and bool(scene.sweep) == bool(scene.columns):
        return "tab", "compare needs either a sweep or columns."
    if scene.tab == "score" and not scene.text:
        return "tab", "score needs a text."
    if scene.tab == "score" and scene.view and scene.token is None:
        return "view", "needs a token in Score."
    if scene.rival is not None and scene.view not in INSIDE_VIEWS:
        return "rival", "shows only with view: inside."
    if bool(scene.contrast) != (scene.view in ("what-if", "circuit")):
        return "contrast", "goes with view: what-if or circuit, and each needs the other."
    if bool(scene.outcome) != (scene.view == "forks"):
        return "outcome", "goes with view: forks, and each needs the other."
    return None


def write_step(title: str, prediction: Prediction | None, scene: Scene, after: str) -> str:
    """A lesson step as Markdown for `parse_lesson`. Strings are quoted as in JSON, so that none can close the block."""
    first = {"model": scene.model, "text": scene.text}
    fields = first | scene.model_dump(exclude_defaults=True)
    fields |= prediction.model_dump(exclude_defaults=True) if prediction else {}
    lines = "".join(f"{name}: {_flow(value)}\n" for name, value in fields.items())
    return f"## {' '.join(title.split())}\n\n```step\n{lines}```\n\n{after.strip()}".rstrip() + "\n"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{key if key in KNOBS or key in _FIELDS else _flow(key)}: {_flow(own)}" for key, own in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return str(yaml.safe_dump(value)).split("\n")[0]
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)
