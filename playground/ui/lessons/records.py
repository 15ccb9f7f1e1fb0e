"""A parsed lesson, as plain data."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from playground.errors import ClosedModel, ItemDict, ItemList
from playground.sampling.presets.links import Replay, View

VERSION = 1
# What a step can point at. `static/shell/lesson-parts.js` finds each on the page.
Part = Literal[
    "text",
    "status",
    "candidates",
    "distribution",
    "beams",
    "inside",
    "attention",
    "lens",
    "what-if",
    "circuit",
    "forks",
    "training",
    "plots",
    "cells",
    "figures",
]
INSIDE_VIEWS = ("inside", "what-if", "circuit")  # those that look into the network
Prose = list[Any]  # of strings and of {"tag", "children"}, where a link also has "href", or "part" to point at


class Scene(View):
    """The page state that a lesson step sets up: the model, text and sampling parameters, and the view to open."""

    model: str = ""  # or the reader's own
    text: str = ""
    knobs: ItemDict[str, Any] = Field(default={})  # those away from their defaults, as `generate` takes them
    generate: bool = True  # in Write; without it, the view is of what comes next
    replay: Replay | None = None  # for a text that its seed alone does not give
    point: Part | None = None
    claims: ItemDict[Part, ItemList[str]] = Field(default={})  # words that the prose expects each part to show

    @property
    def models(self) -> list[str]:
        named = [self.model, self.against, *(column.model for column in self.columns)]
        return list(dict.fromkeys(filter(None, named)))


class Prediction(ClosedModel):
    """A question that a lesson's reader answers before a step's example is shown: multiple choice, or free text."""

    predict: str = Field(min_length=1)
    choices: ItemList[str] = Field(default=[], max_length=8)
    answer: str = ""

    @model_validator(mode="after")
    def _has_its_answer(self) -> Self:
        if self.choices and self.answer not in ("", *self.choices):
            raise ValueError("answer must be one of the choices, word for word")
        return self


class Step(BaseModel):
    """One section of a lesson: the prose `before` its example (`scene`), and the prose revealed `after` it."""

    title: str
    line: int
    before: Prose = Field(default=[])
    prediction: Prediction | None = None
    scene: Scene | None = None
    after: Prose = Field(default=[])


class Lesson(BaseModel):
    name: str  # in `#lesson=NAME`
    title: str
    steps: list[Step]
    source: str = Field(exclude=True, repr=False)

    @property
    def scenes(self) -> list[Scene]:
        return [step.scene for step in self.steps if step.scene]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(model for scene in self.scenes for model in scene.models))
