"""llama.cpp's completion request, with its server's defaults."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, StrictInt

from playground.errors import ItemList, PlaygroundError, brief
from playground.language_model import LanguageModel
from playground.sampling.notices import without_idle_knobs
from playground.sampling.registry import default_order
from playground.sampling.settings import DEFAULTS, Settings
from playground.server.api.constraints import unknown_field_notices
from playground.server.api.knob_fields import (
    FILL_CONTEXT,
    KNOB_FIELDS,
    knobs_of,
    sent_fields,
    with_defaults,
    with_usable_penalty,
)
from playground.server.api.truncation import Truncation, truncate

_PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")
_STAGES = {
    **{"penalties": _PENALTIES, "dry": ("dry_multiplier",), "top_n_sigma": ("top_n_sigma",), "top_k": ("top_k",)},
    **{"tfs_z": ("tfs",), "typ_p": ("typical_p",), "top_p": ("top_p",), "min_p": ("min_p",)},
    **{"xtc": ("xtc_probability",), "temperature": ("temperature",), "adaptive_p": ("adaptive_target",)},
}
_OTHER_SPELLINGS = {"typical_p": "typ_p", "typical": "typ_p", "tfs": "tfs_z", "temp": "temperature", "nucleus": "top_p"}
_RANDOM_SEED = 2**32 - 1
_RENAMED = {"repeat_last_n": "repetition_range", "ignore_eos": "ban_eos"}


class LlamaRequest(BaseModel):
    """llama.cpp's completion request. It also takes llama.cpp's other samplers, and our knobs."""

    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"prompt": "Once upon a time,", "n_predict": 30}]}
    )

    prompt: str | ItemList[StrictInt | str]
    model: str | None = None
    n_predict: int = Field(default=-1, description="Up to the end of the context if negative")
    n_keep: int = Field(default=0, description="Tokens at the start of a prompt that stay when it is too long")
    truncation_length: int | None = Field(default=None, ge=0, description="A context shorter than the model's")
    n_probs: int = Field(default=0, ge=0, le=100)
    post_sampling_probs: bool = False
    stream: bool = False
    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    top_n_sigma: float = -1
    tfs_z: float = 1
    repeat_last_n: int = Field(default=64, ge=-1, description="0 switches the penalties off, and -1 is the whole text")
    ignore_eos: bool = Field(default=False, description="Ban the end of text")
    seed: int = -1
    samplers: ItemList[str] = list(_STAGES)
    soft_prompt: str | None = None
    hooks: ItemList[str] = []

    def _truncate(self, model: LanguageModel, context: int, length: int | None, most_tokens: int) -> Truncation:
        tokenizer = model.tokenizer
        first, *others = [self.prompt] if isinstance(self.prompt, str) else self.prompt or [""]
        if others and not any(isinstance(part, int) for part in self.prompt):
            raise PlaygroundError("prompt is a list of texts; send them one at a time, or to /v1/completions.")
        ids = tokenizer.encode(first) if isinstance(first, str) else [first]
        for part in others:
            ids += tokenizer.encode_inside(part) if isinstance(part, str) else [part]
        start = len(tokenizer.prefix_ids) if tuple(ids[: len(tokenizer.prefix_ids)]) == tokenizer.prefix_ids else 0
        kept = len(ids) if self.n_keep < 0 else start + self.n_keep
        # Without a length, a prompt that fills the context still gets an answer.
        if length is None:
            length = min(most_tokens, max(context - len(ids), context // 4))
        return truncate(ids[:start], ids[start:kept], ids[kept:], context, length)

    def translated(
        self, model: LanguageModel, context: int, most_tokens: int
    ) -> tuple[Truncation, Settings, list[str]]:
        """Convert the request. Returns the truncated prompt, the settings, and notices of what was changed."""
        notices = unknown_field_notices(self.model_extra, KNOB_FIELDS)
        chosen = knobs_of(_without_negatives(sent_fields(self)), _RENAMED)
        knobs = {"koboldcpp_penalties": True} | knobs_of(_without_negatives(with_defaults(self, _RENAMED)), _RENAMED)
        order = self._order()
        if "sampler_order" in chosen and "samplers" in self.model_fields_set:
            raise PlaygroundError("samplers and sampler_order both give the order; send one.")
        knobs.setdefault("sampler_order", [stage for stage in order if stage in default_order()])
        causes = {
            stage: "samplers does not list it" for name in _STAGES for stage in _STAGES[name] if stage not in order
        }
        causes |= dict.fromkeys(_PENALTIES if self.repeat_last_n == 0 else (), "repeat_last_n is 0")
        causes |= {"dry_multiplier": "dry_penalty_last_n is 0"} if dict(self).get("dry_penalty_last_n") == 0 else {}
        notices += [
            f"{knob} has no effect, as {cause}."
            for knob, cause in causes.items()
            if chosen.get(knob) not in (None, DEFAULTS[knob])
        ]
        fills = knobs["max_new_tokens"] == FILL_CONTEXT
        settings = Settings.of(knobs | dict.fromkeys(causes) | ({"max_new_tokens": most_tokens} if fills else {}))
        if settings.n != 1:
            raise PlaygroundError("n cannot be used on this route; leave it out, or use /v1/completions.")
        cut = self._truncate(model, context, None if fills else settings.max_new_tokens, most_tokens)
        settings = without_idle_knobs(settings.but(max_new_tokens=cut.length), keep=chosen)
        settings, about_penalty = with_usable_penalty(settings, chosen, model)
        return cut, settings, notices + about_penalty

    def _order(self) -> list[str]:
        names = [name.replace("-", "_") for name in self.samplers]
        names = list(dict.fromkeys(_OTHER_SPELLINGS.get(name, name) for name in names))
        if unknown := [name for name in names if name not in _STAGES]:
            raise PlaygroundError(
                f"samplers has {brief(unknown[0])}, which we lack; choose among {', '.join(_STAGES)}."
            )
        return [stage for name in names for stage in _STAGES[name]]


def _without_negatives(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields with negative values normalised, which llama.cpp takes for "off", "no limit" or "random"."""
    changed = {name: max(0, fields[name]) for name in fields.keys() & {"temperature", "top_k", "top_n_sigma"}}
    changed |= {name: -1 for name in ("seed", "n_predict") if fields.get(name, 0) < 0}
    return fields | changed | ({"seed": -1} if fields.get("seed") == _RANDOM_SEED else {})


def is_llamas(fields: dict[str, Any]) -> bool:
    """Whether a request to /completion has llama.cpp's fields, and so was meant for /llama/completion."""
    return bool(fields.keys() & {"n_predict", "n_probs", "cache_prompt"}) and "length" not in fields
