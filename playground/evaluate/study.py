"""A study, which compares sampling settings over many prompts: its design, its results and its output folder."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationError
from pydantic_core import to_jsonable_python

from playground.errors import ItemDict, ItemList, PlaygroundError, brief
from playground.evaluate.journal import Journal
from playground.evaluate.measures import Estimate, estimates
from playground.evaluate.scoring import is_chat, listed
from playground.evaluate.study_figure import quality_against_diversity
from playground.records import to_csv
from playground.results import Drawable, Frame, frame
from playground.sampling.registry import sampler_digests
from playground.sampling.settings import Settings
from playground.sampling.values import Text
from playground.tokenizer.chat import read_messages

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

FORMAT, VERSION = "lm-playground-study", 2
TITLES = {
    **{"perplexity": "Perplexity", "self_bleu": "Self-BLEU", "zipf": "Zipf"},
    **{"repetition": "Repetition", "distinct_2": "Distinct pairs"},
}
_AXES = {
    "self_bleu": "Self-BLEU: to the left, the texts are more diverse",
    "distinct_2": "Distinct pairs: to the right, a text repeats itself less",
}
_TABLE_COLUMNS = ("setting", *TITLES, *(f"{key}_{end}" for key in TITLES for end in ("low", "high")))
_SAMPLE_COLUMNS = ("setting", "prompt", "text", "seed", "tokens", "perplexity", "finish_reason", "model", "knobs")
JOURNAL = "journal.jsonl"  # the design, then a line for each text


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

    @property
    def perplexity(self) -> float:
        return math.exp(min(700, -sum(self.logprobs) / len(self.logprobs))) if self.logprobs else math.nan


# With a discriminator, a bad prompt gives one error and not one for each form.
_TextOrChat = Annotated[
    Annotated[Text, Tag("text")] | Annotated[ItemList[ItemDict[str, Text]], Tag("chat")],
    Discriminator(lambda prompt: "chat" if isinstance(prompt, list | tuple) else "text"),
]


class Design(BaseModel):
    model: str
    precision: str
    judge: str | None = None
    prompts: ItemList[_TextOrChat] = Field(min_length=1)
    references: ItemList[Text] | None = None
    # Each with the knobs that are away from their defaults.
    settings: ItemDict[Text, dict[str, Any]] = Field(min_length=1)
    samplers: ItemDict[str, str] = {}  # the digest of each custom sampler's code
    seeds: ItemList[Annotated[int, Field(ge=0, lt=10**9)]] = Field(min_length=1)
    _secrets: dict[str, Mapping[str, Any]] = {}  # by setting; they are in no file

    @classmethod
    def of(cls, settings: Mapping[str, Settings], **fields: Any) -> Self:
        for name, own in settings.items():
            if own.n > 1 or own.seed is not None:
                raise PlaygroundError(f"The setting {brief(name)} has n or a seed; give the study its seeds instead.")
        if isinstance(prompts := listed(fields["prompts"]), list | tuple):
            fields["prompts"] = [
                [each.to_dict() for each in read_messages(one)] if is_chat(one) else one for one in prompts
            ]
        try:
            knobs = {name: to_jsonable_python(own.resumable()) for name, own in settings.items()}
            design = cls(settings=knobs, samplers=sampler_digests(settings.values()), **fields)
        except ValidationError as error:
            problem = error.errors()[0]
            raise PlaygroundError(f"The study has bad {problem['loc'][0]} ({problem['msg']}); repair them.") from None
        if design.references is not None and len(design.references) != len(design.prompts):
            counts = f"{len(design.prompts)} prompts and {len(design.references)} references"
            raise PlaygroundError(f"There are {counts}; give one reference for each prompt.")
        if design.references is not None and HUMAN in settings:
            raise PlaygroundError(f"The references go by the name {HUMAN}; give the setting another.")
        design._secrets = {name: own.secrets for name, own in settings.items()}
        return design

    def settings_of(self, name: str) -> Settings:
        return Settings.of({**self.settings[name], **self._secrets.get(name, {})})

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


class Study(Drawable):
    def __init__(self, design: Design, texts: Iterable[Written]) -> None:
        by_cell, cells = {text.cell: text for text in texts}, list(design.cells())
        self.design, self.texts = design, [by_cell[cell] for cell in cells if cell in by_cell]
        self.is_complete = len(self.texts) == len(cells)
        self.notices = list(dict.fromkeys(notice for text in self.texts for notice in text.notices))
        if 1 in Counter(text.setting for text in self.texts).values():
            self.notices.append("A setting with only one text has no Self-BLEU; add prompts or seeds.")
        if not self.is_complete:
            self.notices.append(f"The study was stopped after {len(self.texts):,} of {len(cells):,} texts.")

    @cached_property
    def estimates(self) -> dict[str, dict[str, Estimate]]:
        """Each measure's value and confidence interval, keyed by setting and then by measure."""
        groups = {name: [text for text in self.texts if text.setting == name] for name in self.design.rows}
        return {
            name: estimates(*zip(*((text.token_ids, text.logprobs, text.prompt_index) for text in own), strict=True))
            for name, own in groups.items()
            if own
        }

    @property
    def table(self) -> Frame:
        """A DataFrame of the measures, a row per setting, with 95% intervals in `NAME_low` and `NAME_high`."""
        return frame(self._table_rows(), _TABLE_COLUMNS).set_index("setting")

    @property
    def samples(self) -> Frame:
        """A DataFrame with a row per generated text, and the prompt, parameters and seed that reproduce it."""
        import pandas

        # Whole numbers of Python's own, although human texts have none.
        seeds = pandas.Series([text.seed for text in self.texts], dtype=object)
        return frame(self._sample_rows(), _SAMPLE_COLUMNS).assign(seed=seeds)

    def to_frame(self) -> Frame:
        return self.table

    def figure(self) -> str:
        """An SVG scatter plot of perplexity against Self-BLEU, or against distinct pairs if a setting has one text."""
        has_bleu = all(math.isfinite(own["self_bleu"].value) for own in self.estimates.values())
        measure = "self_bleu" if has_bleu else "distinct_2"
        points = {name: (own[measure], own["perplexity"]) for name, own in self.estimates.items()}
        aim = HUMAN if self.design.references is not None else None
        return quality_against_diversity(points, _AXES[measure], self.caption, aim)

    def to_json(self) -> str:
        table = [{key: None if value != value else value for key, value in row.items()} for row in self._table_rows()]
        texts = [text.model_dump() for text in self.texts]
        return json.dumps({**header_of(self.design), "notices": self.notices, "table": table, "texts": texts}) + "\n"

    def table_csv(self) -> str:
        return to_csv(_TABLE_COLUMNS, self._table_rows())

    def samples_csv(self) -> str:
        return to_csv(_SAMPLE_COLUMNS, self._sample_rows())

    @property
    def caption(self) -> str:
        design = self.design
        judge = f", judged by {design.judge}" if design.judge else ""
        prompts = _share(len({text.prompt_index for text in self.texts}), len(design.prompts), "prompt")
        texts = _share(len(self.texts), design.size, "text")
        return f"{design.model}{judge} · {prompts} · {texts}{'' if self.is_complete else ' · stopped early'}"

    def shown_rows(self) -> list[list[str]]:
        """The results table as rows of formatted strings, the header first."""
        return [
            ["Setting", *TITLES.values()],
            *([name, *(_shown(key, own[key]) for key in TITLES)] for name, own in self.estimates.items()),
        ]

    def __str__(self) -> str:
        rows = self.shown_rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def __repr__(self) -> str:
        return f"<Study of {len(self.design.settings)} settings: {self.caption}>"

    def _repr_html_(self) -> str:
        head, *rows = ([escape(cell) for cell in row] for row in self.shown_rows())
        lines = ["<th>" + "</th><th>".join(head) + "</th>", *("<td>" + "</td><td>".join(row) + "</td>" for row in rows)]
        notes = "".join(f"<p>{escape(notice)}</p>" for notice in self.notices)
        return f"<div><table><tr>{'</tr><tr>'.join(lines)}</tr></table>{notes}{self.figure()}</div>"

    def _table_rows(self) -> list[dict[str, Any]]:
        return [
            {"setting": name}
            | {f"{key}{end}": own[key][place] for place, end in enumerate(("", "_low", "_high")) for key in TITLES}
            for name, own in self.estimates.items()
        ]

    def _sample_rows(self) -> list[dict[str, Any]]:
        return [
            text.model_dump(include={"setting", "text", "seed", "finish_reason"})
            | {"prompt": self.design.prompts[text.prompt_index], "tokens": len(text.token_ids)}
            | {"perplexity": text.perplexity}
            | {"model": self.design.model, "knobs": self.design.settings.get(text.setting, {})}
            for text in self.texts
        ]


def header_of(design: Design) -> dict[str, Any]:
    """The first line of a study's resume log: its design, with the format's name and version.

    Only conversations need version 2, so earlier releases read all other studies.
    """
    version = VERSION if any(map(is_chat, design.prompts)) else 1
    return {"format": FORMAT, "version": version, **design.model_dump()}


def _share(done: int, whole: int, noun: str) -> str:
    return f"{f'{done:,} of ' if done < whole else ''}{whole:,} {noun}{'' if whole == 1 else 's'}"


def _shown(measure: str, estimate: Estimate) -> str:
    form = {"perplexity": ".1f" if estimate.value >= 10 else ".2f", "repetition": ".1%"}.get(measure, ".2f")
    value, low, high = (format(number, form) for number in estimate)
    return "–" if math.isnan(estimate.value) else value if math.isnan(estimate.low) else f"{value} ({low}–{high})"


def resume_journal(folder: Path, design: Design, takes_its_seeds: bool) -> tuple[Design, list[Written]]:
    """A study's design and finished texts, from the resume log in its folder. An empty folder gets a new log."""
    journal = Journal(folder / JOURNAL, FORMAT, VERSION)
    if not journal.path.exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise PlaygroundError(f"{folder} is not empty and has no study to resume; choose another place for it.")
        journal.begin(header_of(design))
        return design, []
    earlier, texts = journal.read(Design, Written)
    free = {"seeds"} if takes_its_seeds else set()
    if other := [name for name, value in design if name not in free and value != getattr(earlier, name)]:
        other = ["code in its custom samplers"] if other[0] == "samplers" else other
        raise PlaygroundError(f"{folder} holds a study with other {other[0]}; use the same, or choose another place.")
    return design.model_copy(update={"seeds": earlier.seeds}), texts


def append_to_journal(folder: Path, texts: Sequence[Written]) -> None:
    Journal(folder / JOURNAL, FORMAT, VERSION).append(texts)


def files_of(study: Study) -> dict[str, str]:
    return {
        **{"table.csv": study.table_csv(), "samples.csv": study.samples_csv()},
        **{"study.json": study.to_json(), "figure.svg": study.figure()},
    }
