"""The data of a study, which compares sampling settings over many prompts: its design, and each generated text."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_jsonable_python

from playground.errors import ItemDict, ItemList, PlaygroundError, brief
from playground.sampling.settings import Settings
from playground.sampling.values import Text

HUMAN = "human"
# Table 1 of Holtzman et al. (2020), without its stochastic beam search, and with 4 beams for its 16.
PAPER_SETTINGS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "4 beams": {"num_beams": 4},
    "pure sampling": {},
    "temperature 0.9": {"temperature": 0.9},
    "top-k 40": {"top_k": 40},
    "top-k 640": {"top_k": 640},
    "top-k 40, temperature 0.7": {"top_k": 40, "temperature": 0.7},
    "top-p 0.95": {"top_p": 0.95},
}
_SEEDS_APART = 10**6


class Cell(NamedTuple):
    setting: str
    prompt_index: int
    seed: int | None  # that `generate` gets; None for a human text


class Written(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    setting: str
    prompt_index: int
    seed: int | None
    text: str
    token_ids: ItemList[int]  # without an end-of-text token
    logprobs: ItemList[float]  # of all its tokens; the judge's, if there is one
    finish_reason: str | None = None
    notices: ItemList[str] = []

    @property
    def cell(self) -> Cell:
        return Cell(self.setting, self.prompt_index, self.seed)


class Design(BaseModel):
    model: str
    precision: str
    judge: str | None = None
    prompts: ItemList[Text] = Field(min_length=1)
    references: ItemList[Text] | None = None
    # Each with the knobs that are away from their defaults.
    settings: ItemDict[Text, dict[str, Any]] = Field(min_length=1)
    seeds: ItemList[Annotated[int, Field(ge=0, lt=10**9)]] = Field(min_length=1)

    @classmethod
    def of(cls, settings: Mapping[str, Settings], **fields: Any) -> Self:
        for name, own in settings.items():
            if own.n > 1 or own.seed is not None:
                raise PlaygroundError(f"The setting {brief(name)} has n or a seed; give the study its seeds instead.")
        try:
            knobs = {name: to_jsonable_python(own.changed()) for name, own in settings.items()}
            design = cls(settings=knobs, **fields)
        except ValidationError as error:
            problem = error.errors()[0]
            raise PlaygroundError(f"The study has bad {problem['loc'][0]} ({problem['msg']}); repair them.") from None
        if design.references is not None and len(design.references) != len(design.prompts):
            counts = f"{len(design.prompts)} prompts and {len(design.references)} references"
            raise PlaygroundError(f"There are {counts}; give one reference for each prompt.")
        if design.references is not None and HUMAN in settings:
            raise PlaygroundError(f"The references go by the name {HUMAN}; give the setting another.")
        return design

    @property
    def rows(self) -> list[str]:
        return [*([HUMAN] if self.references is not None else []), *self.settings]

    @property
    def size(self) -> int:
        return len(self.prompts) * (len(set(self.seeds)) * len(self.settings) + (self.references is not None))

    def cells(self) -> Iterator[Cell]:
        """Yield each (setting, prompt, seed) to generate, by prompt, so that a stopped study is balanced.

        Settings share their random numbers. Prompts do not, or the same rare tokens would turn up in all of them.
        """
        for index in range(len(self.prompts)):
            yield from [Cell(HUMAN, index, None)] if self.references is not None else []
            for seed in dict.fromkeys(self.seeds):
                yield from (Cell(name, index, seed * _SEEDS_APART + index) for name in self.settings)
