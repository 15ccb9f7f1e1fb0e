"""The pydantic models of the request bodies that the web page sends."""

from collections.abc import Generator, Mapping
from typing import Any, Self

from pydantic import Base64Bytes, BaseModel, Field, ValidationError

from playground.errors import ItemDict, ItemList, Items, PlaygroundError
from playground.request import Request
from playground.sampling.settings import KNOBS, Settings
from playground.sampling.text_forms import from_entries
from playground.server.pool import ModelPool
from playground.story import Story
from playground.tokenizer.chat import read_messages

Message = dict[str, Any]
Updates = Generator[list[Message], None, None]  # a batch of messages for each update of the page
PanelValues = dict[str, Any]  # per knob, what its control shows: a number, a switch or typed text


def panel_settings(values: Mapping[str, Any]) -> Settings:
    def value_of(name: str, shown: Any) -> Any:
        is_typed = isinstance(shown, str) and name in KNOBS and KNOBS[name].form
        return from_entries(name, shown.split("\n")) if is_typed else shown

    return Settings.of(
        {name: value_of(name, shown) for name, shown in values.items() if name not in AddonChoice.model_fields}
    )


class Payload(BaseModel):
    @classmethod
    def read(cls, body: Any) -> Self:
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"])) or "request"
            raise PlaygroundError(f"The page sent a bad {place} ({problem['msg']}); reload it.") from None


class FilePayload(Payload):
    name: str
    content: Base64Bytes


class AddonChoice(Payload):
    """The part of a request from the page that names the chosen soft prompt and generation hooks."""

    soft_prompt: str = ""
    hooks: Items[str] = ()


class RunPayload(Payload):
    model: str
    prompt: str = ""
    knobs: PanelValues = {}
    written: ItemList[int] = []
    forced: ItemList[int] = []
    sample: int = Field(default=0, ge=0, lt=2**32)
    started: int = Field(default=0, ge=0)
    echo: bool = False
    most_tokens: int | None = Field(default=None, ge=0)
    story: dict[str, Any] | None = None
    watch_beams: bool = False
    messages: ItemList[ItemDict[str, str]] = []

    def request(self, pool: ModelPool) -> Request:
        choice = AddonChoice.read(self.knobs)
        return Request(
            self.prompt,
            panel_settings(self.knobs),
            self.written,
            self.forced,
            self.sample,
            self.echo,
            self.most_tokens,
            story=None if self.story is None else Story.of(self.story),
            soft_prompt=pool.addons.soft_prompt(choice.soft_prompt),
            hooks=pool.addons.chosen_hooks(choice.hooks),
            watch_beams=self.watch_beams,
            started=self.started,
            messages=read_messages(self.messages) if self.messages else (),
        )
