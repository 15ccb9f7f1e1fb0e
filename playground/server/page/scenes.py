"""Run each lesson step's example through the page's handlers, and keep the replies as an offline report's sections."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from playground.errors import PlaygroundError, brief
from playground.sampling.settings import KNOBS, Settings
from playground.server.page import updates_of
from playground.server.page.causes import PATTERN_TOKENS
from playground.server.page.panel import reworded
from playground.server.page.payloads import Message, PanelValues
from playground.server.pool import ModelPool
from playground.ui.lessons import Scene
from playground.ui.lessons.records import INSIDE_VIEWS
from playground.ui.report.document import Section, public_design, shown_knobs
from playground.ui.report.positions import ABOUT_THE_RUN, root_node

_CHARTS = 200  # tokens of a scene that have theirs; a lesson has several scenes


class SceneRunner:
    """Runs the examples (scenes) of a lesson's steps on a pool's models, and returns offline report sections."""

    def __init__(self, pool: ModelPool) -> None:
        self._pool, self._charts = pool, dict[str, list[Message]]()

    def sections(self, scene: Scene) -> list[Section]:
        model = scene.model or self._pool.default
        return {"write": self._write, "score": self._score, "compare": self._compare}[scene.tab](scene, model)

    def _ask(self, stream: str, **payload: Any) -> list[Message]:
        messages = (reworded(message) for batch in updates_of(stream, self._pool, payload) for message in batch)
        kept = [message for message in messages if message["type"] not in ("loading", "progress", "waiting")]
        return list(json.loads(json.dumps(kept)))

    def _write(self, scene: Scene, model: str) -> list[Section]:
        knobs, replay = _typed(scene.knobs), scene.replay
        order = {"model": model, "prompt": scene.text, "started": replay.started if replay else 0}
        text: Section = {"view": "text", "nodes": [root_node(scene.text)], "current": 1, "answers": {}}
        if not (scene.generate or replay):
            return [text, self._next(scene, order | {"knobs": knobs}, scene.token)]
        more = replay.model_dump(include={"sample", "written", "forced"}) if replay else {}
        more |= {"echo": bool(replay.written), "most_tokens": replay.drawn} if replay else {}
        runs = _runs(self._ask("write", **order, **more, knobs=knobs, watch_beams=True))
        shared = {"model": model, "knobs": _shown(scene.knobs), "given": len(more.get("written", ()))}
        text |= {"nodes": [*text["nodes"], *(run | shared for run in runs)], "current": 2}
        asked = order | {"knobs": {"seed": runs[0]["seed"]} | knobs}
        tokens = runs[0]["tokens"]
        is_next = scene.token == len(tokens) + 1 or not tokens
        chosen = -1 if is_next else _place_of(tokens, scene.token or 1)
        for run in runs:
            own = asked | {"sample": run["sample"]}
            for place, answers in self._along(scene, own, run["tokens"], _CHARTS // len(runs), chosen):
                text["answers"][f"{run['id']}:{place}"] = answers
            chosen = chosen if run is not runs[0] else -1
        written = [token["id"] for token in tokens]
        if scene.view == "forks" and tokens:
            text["forks"] = self._forks(scene, asked | {"written": written}, runs[0])
        if is_next:
            after = {"written": written, "sample": runs[0]["sample"], "state": _state(tokens, len(tokens))}
            return [text | {"opened": None}, self._next(scene, asked | after, None)]
        view = "beams" if runs[0].get("search") and scene.view in (None, "beams") else _view(scene)
        return [text | {"opened": {"at": f"2:{_place_of(tokens, scene.token or 1)}", "view": view}}]

    def _forks(self, scene: Scene, asked: Message, run: Message) -> Message:
        has_ended = run["end"]["reason"] in ("end of text", "stop string")
        length = max(len(run["tokens"]), has_ended * Settings.of(scene.knobs).max_new_tokens)
        knobs = _without(asked["knobs"], "n")
        pictures = self._ask("forks", **asked | {"knobs": knobs}, outcome=scene.outcome, most_tokens=length)
        continuations = [each for picture in pictures for each in picture["record"]["continuations"]]
        return {**pictures[-1]["record"], "model": asked["model"], "continuations": continuations}

    def _next(self, scene: Scene, asked: Message, token: object) -> Section:
        """A report section with the next-token candidates after a text, and the attribution of a string `token`."""
        answers = self._chart(asked) + self._inside(scene, asked, token if isinstance(token, str) else None)
        own = {"model": asked["model"], "knobs": _shown(scene.knobs), "opened": {"at": "only", "view": _view(scene)}}
        return {"view": "position", **own, "answers": {"only": answers}}

    def _along(
        self, scene: Scene, asked: Message, tokens: Sequence[Message], most: int, chosen: int = -1, first: int = 0
    ) -> Iterator[tuple[int, list[Message]]]:
        """Yield each position from `first` up to `most`, and `chosen`, with the stored replies about its token."""
        for place, token in enumerate(tokens):
            if first <= place < most or place == chosen >= first:
                here = asked | {"written": [each["id"] for each in tokens[first:place]], "state": _state(tokens, place)}
                chart = self._chart(here | {"forced": [token["id"]], "back": token.get("back", [])})
                yield place, chart + (self._inside(scene, here, token["id"]) if place == chosen else [])

    def _chart(self, asked: Message) -> list[Message]:
        knobs = _without(asked["knobs"], *ABOUT_THE_RUN)
        if (key := json.dumps(asked)) not in self._charts:
            (chart,) = self._charts[key] = self._ask("inspect", **asked | {"knobs": knobs}, curve=True)
            for line in ("raw", "final"):  # they are only drawn, and are half of the file
                chart["curve"][line] = [[rank, float(f"{share:.4g}")] for rank, share in chart["curve"][line]]
        return [{"stream": "inspect", "asked": {}, "messages": self._charts[key]}]

    def _inside(self, scene: Scene, asked: Message, token: int | str | None) -> list[Message]:
        if scene.view not in INSIDE_VIEWS:
            return []
        shaping = (name for name in asked["knobs"] if KNOBS[name].scope == "network" or name == "token_healing")
        question = asked | {"knobs": {name: asked["knobs"][name] for name in shaping}}
        (why,) = self._ask("why", **question, token=token, versus=scene.rival)
        pair = {"token": why["token"]["id"], "versus": why["versus"]["id"]}
        answers = [{"stream": "why", "asked": pair, "messages": [why]}]

        def keep(stream: str, base: Message, **fields: Any) -> None:
            answers.append({"stream": stream, "asked": fields, "messages": self._ask(stream, **base, **fields)})

        if why["layers"] and len(why["words"]) <= PATTERN_TOKENS:
            keep("patterns", question, layer=None)
        kept = {name: value for name, value in question["knobs"].items() if name in ("start_token", "token_healing")}
        if kept != question["knobs"]:  # the page remembers it from the step before
            why["intact"] = self._ask("why", **question | {"knobs": kept}, **pair)[0]["logit_difference"]
        named = pair if scene.rival is not None else {"token": pair["token"]}
        for stream in {"what-if": ["what-if"], "circuit": ["what-if", "circuits"]}.get(str(scene.view), ()):
            keep(stream, question | {"knobs": kept}, contrast=scene.contrast, **named)
        return answers

    def _score(self, scene: Scene, model: str) -> list[Section]:
        knobs = _without(scene.knobs, "seed", "max_new_tokens")
        record: Message = {"type": "score", "id": 1, "text": scene.text, "model": model, "knobs": _shown(knobs)}
        record |= {"finished": True} | ({"against": scene.against} if scene.against else {})
        tokens, divergences = list[Message](), list[float]()
        for message in self._ask("score", model=model, against=scene.against, prompt=scene.text, knobs=_typed(knobs)):
            tokens += message.pop("tokens", [])
            divergences += message.pop("kl", [])
            if message["type"] == "watermark":
                record["watermark"] = message.pop("verdict")
                for token, evidence in zip(tokens, message.pop("evidence"), strict=False):
                    token |= {} if evidence is None else {"w": evidence}
            record |= _without(message, "type")
        for token, divergence in zip(tokens[1:], divergences, strict=False):
            token["kl"] = divergence
        chosen = -1 if scene.token is None else _place_of(tokens, scene.token)
        own = {name: value for name, value in _typed(knobs).items() if KNOBS[name].scope != "run"}
        asked = {"model": model, "start": tokens[0]["id"], "knobs": own}
        answers = {str(place): found for place, found in self._along(scene, asked, tokens, _CHARTS, chosen, first=1)}
        opened = None if chosen < 0 else {"at": str(chosen), "view": _view(scene)}
        shown = {"bytes": scene.bytes, "answers": answers, "opened": opened}
        return [{"view": "score", "record": record | {"tokens": tokens}, **shown}]

    def _compare(self, scene: Scene, model: str) -> list[Section]:
        seeds, settings = list(map(str, scene.seeds)), _settings_of(scene, model)
        variants = [variant | {"knobs": _shown(variant["knobs"])} for variant in settings]
        axis = KNOBS[next(iter(scene.sweep))].title if scene.sweep else "Column"
        plan = {"variants": variants, "seeds": seeds, "axis": axis, "joined": bool(scene.sweep), "notices": []}
        record: Message = {"type": "comparison", "id": 1, "prompt": scene.text, "plan": plan, "notices": []}
        if scene.many:
            return [{"view": "study", "record": record | {"cells": [], "study": self._study(scene, settings)}}]
        cells = [{"variant": index, "seed": seed, "tokens": []} for seed in seeds for index in range(len(settings))]
        asked = [
            {"model": own["model"], "knobs": _typed(own["knobs"]) | {"seed": seed}}
            for seed in seeds
            for own in settings
        ]
        start, *messages = self._ask("compare", prompt=scene.text, cells=asked)
        answers = {}
        for index, (cell, order) in enumerate(zip(cells, asked, strict=True)):
            own = [message for message in messages if message["cell"] == index]
            (run,) = _runs([{"type": "start", "seed": cell["seed"], "samples": 1}, *own])
            cell |= {name: run[name] for name in ("tokens", "sample", "end")}
            cell["tokenizer"] = start["tokenizers"][index]
            record["notices"] = list(dict.fromkeys(record["notices"] + run.get("notices", [])))
            for place, found in self._along(
                scene, order | {"prompt": scene.text}, run["tokens"], _CHARTS // len(cells)
            ):
                answers[f"{index}:{place}"] = found
        return [{"view": "comparison", "record": record | {"cells": cells}, "answers": answers}]

    def _study(self, scene: Scene, variants: Sequence[Message]) -> Message:
        prompts = [line for line in scene.text.split("\n") if line.strip()]
        settings = {own["label"].replace(f"{own['model']}, ", ""): _typed(own["knobs"]) for own in variants}
        order = {"model": variants[0]["model"], "seeds": list(map(str, scene.seeds)), "prompts": prompts}
        start, *messages = self._ask("study", **order, settings=settings)
        texts = [text for message in messages for text in message["texts"]]
        (report,) = self._ask("study-report", design=start["design"], texts=texts)
        report["files"] = {name: report["files"][name] for name in ("figure.svg", "table.csv")}
        design = public_design(start["design"])
        return {"design": design, "source": None, "size": start["size"], "texts": texts, "report": report}


def _typed(knobs: dict[str, Any]) -> PanelValues:
    """Sampling parameters as the page's controls would send them, secrets included."""
    return _shown(knobs) | {name: key for name, key in knobs.items() if KNOBS[name].secret}


def _shown(knobs: dict[str, Any]) -> PanelValues:
    return shown_knobs(Settings.of(knobs))


def _without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def _view(scene: Scene) -> str:
    return "inside" if scene.view in INSIDE_VIEWS else "distribution" if scene.view == "distribution" else "candidates"


def _state(tokens: Sequence[Message], place: int) -> Any:
    return tokens[place - 1].get("state", []) if place else []


def _place_of(tokens: Sequence[Message], token: int | str) -> int:
    """The index of the token that a lesson selects, by its number or its text, with or without a leading space."""
    texts = [each["text"] for each in tokens]
    places = (
        [token - 1] if isinstance(token, int) else [texts.index(own) for own in (token, f" {token}") if own in texts]
    )
    if not places or places[0] >= len(tokens):
        raise PlaygroundError(f"the text has no token {brief(token)} to select.")
    return places[0]


def _runs(messages: Sequence[Message]) -> list[Message]:
    """Convert a generation's streamed messages to one record per sample, as the page stores them."""
    start, *rest = messages
    common = {"type": "run", "parent": 1, "start": 0, "batch": 2, "forced": 0, "seed": start["seed"]}
    runs: list[Message] = [common | {"id": 2 + index, "tokens": []} for index in range(start["samples"])]
    for message in rest:
        if (kind := message["type"]) == "tokens":
            runs[message["sample"]]["tokens"] += message["tokens"]
        elif kind == "beams":
            runs[message["sample"]].setdefault("search", []).extend(message["steps"])
        elif kind in ("effects", "notices"):
            runs[0][kind] = message[kind]
        elif kind == "end":
            for run, end in zip(runs, message["samples"], strict=True):
                run |= {"sample": end.pop("sample"), "end": end}
    return runs


def _settings_of(scene: Scene, model: str) -> list[Message]:
    """The variants of a lesson's side-by-side comparison, each with its sampling parameters."""

    def worded(value: object) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return f"{value:g}" if isinstance(value, float) else str(value)

    variants = []
    for x, column in enumerate(scene.columns):
        knobs, own = _without(column.knobs, "n", "seed"), column.model or model
        told = _without(_shown(knobs), "max_new_tokens")
        words = [KNOBS[name].title + ("" if value is True else f" {worded(value)}") for name, value in told.items()]
        label = f"{'ABCD'[x]}: {own}, {', '.join(words) or 'no knob on'}"
        variants.append({"x": x, "tick": "ABCD"[x], "series": "", "label": label, "model": own, "knobs": knobs})
    if scene.sweep:
        (name, values), *second = scene.sweep.items()
        for other in [{knob: value} for knob, own in second for value in own] or [{}]:
            series = "".join(f"{KNOBS[knob].title} {worded(value)}" for knob, value in other.items())
            for value in values:
                label = ", ".join(filter(None, [f"{KNOBS[name].title} {worded(value)}", series]))
                fields = {"x": float(value), "tick": worded(value), "series": series, "label": label}
                knobs = _without(scene.knobs, "n", "seed") | other | {name: value}
                variants.append(fields | {"model": model, "knobs": knobs})
    return variants
