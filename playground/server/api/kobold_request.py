"""KoboldAI's generate request, with KoboldCpp's defaults."""

import re
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from playground.errors import ItemDict, ItemList
from playground.language_model import LanguageModel
from playground.request import Sample
from playground.sampling.notices import without_idle_knobs
from playground.sampling.settings import Settings
from playground.server.api.constraints import unknown_field_notices
from playground.server.api.knob_fields import (
    FILL_CONTEXT,
    KNOB_FIELDS,
    as_in_koboldcpp,
    knobs_of,
    sent_fields,
    with_defaults,
    with_usable_penalty,
)
from playground.server.api.truncation import Truncation, prompt_budget, truncate
from playground.story.rewriting import first_line, whole_sentences

DEFAULT_LENGTH = 180
FORMATTING = ("frmttriminc", "frmtrmblln", "frmtrmspch", "singleline")
_RENAMED = {"max_length": "max_new_tokens"}
_USUAL_ALTERNATIVES = 5  # per token, for `logprobs: true`


class KoboldRequest(BaseModel):
    """KoboldAI's generate request. It also takes KoboldCpp's samplers and our knobs; unknown fields get a notice."""

    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"prompt": "Once upon a time,", "max_length": 30}]}
    )

    prompt: str
    memory: str = ""
    genkey: str = ""
    soft_prompt: str | None = None
    hooks: ItemList[str] = []
    max_length: int = Field(default=DEFAULT_LENGTH, ge=1)
    max_context_length: int | None = Field(default=None, ge=1)
    n: int = Field(default=1, ge=1)
    temperature: float = Field(default=0.7, ge=0)
    top_k: int = Field(default=100, ge=-1)
    top_p: float = Field(default=0.92, ge=0, le=1)
    rep_pen: float | None = Field(default=None, gt=0)
    rep_pen_range: int = Field(default=320, ge=-1)
    rep_pen_slope: float = Field(default=1, ge=0)
    sampler_order: ItemList[int] = [6, 0, 1, 3, 4, 2, 5]
    sampler_seed: int | None = None
    stop_sequence: ItemList[str | None] | None = None
    trim_stop: bool = False
    render_special: bool = False
    logit_bias: ItemDict[str, StrictBool | float] | None = None
    logprobs: bool | Annotated[int, Field(ge=0, le=100)] | None = Field(
        default=False, description="Or how many per token"
    )
    mirostat: int = 0
    dry_penalty_last_n: int = Field(default=320, ge=-1)
    xtc_threshold: float = Field(default=0.2, ge=0, le=1)
    frmttriminc: bool = False
    frmtrmblln: bool = False
    frmtrmspch: bool = False
    frmtadsnsp: bool = False
    singleline: bool = False

    @property
    def alternatives(self) -> int:
        return _USUAL_ALTERNATIVES if isinstance(self.logprobs, bool | None) else self.logprobs

    def translated(self, model: LanguageModel, soft_tokens: int) -> tuple[Truncation, Settings, list[str]]:
        """Convert the request. Returns the truncated prompt, the settings, and notices of what was changed."""
        notices, chosen = unknown_field_notices(self.model_extra, KNOB_FIELDS), knobs_of(sent_fields(self), _RENAMED)
        knobs = knobs_of(as_in_koboldcpp(with_defaults(self, _RENAMED)), _RENAMED)
        if chosen.get("mirostat_tau") and not knobs["mirostat_tau"]:
            notices.append("mirostat_tau has no effect while mirostat is 0.")
        if isinstance(biases := knobs.get("logit_bias"), dict):
            knobs["logit_bias"] = {token: max(-100, min(100, bias)) for token, bias in biases.items()}
        settings = Settings.of(
            knobs | ({"max_new_tokens": model.context} if knobs["max_new_tokens"] == FILL_CONTEXT else {})
        )
        cut = self._truncate(model, soft_tokens, settings.max_new_tokens)
        dry_first = sorted(settings.sampler_order, key=lambda stage: stage != "dry_multiplier")
        settings = without_idle_knobs(settings.but(sampler_order=dry_first, max_new_tokens=cut.length), keep=chosen)
        settings, about_penalty = with_usable_penalty(settings, chosen, model)
        return cut, settings, notices + about_penalty

    def _truncate(self, model: LanguageModel, soft_tokens: int, length: int) -> Truncation:
        """Truncate the prompt from the left to fit the context, keeping `memory` in front of it."""
        tokenizer, context = model.tokenizer, min(self.max_context_length or model.context, model.context) - soft_tokens
        needs_space = self.frmtadsnsp and self.memory[-1:].strip() and self.prompt[:1].strip()
        text = " " + self.prompt if needs_space else self.prompt
        if len(whole := tokenizer.encode(self.memory + text)) <= prompt_budget(context, length):
            return truncate((), (), whole, context, length)
        memory = tokenizer.encode(self.memory, prefix=False)
        return truncate(tokenizer.prefix_ids, memory, tokenizer.encode_inside(text), context, length)

    def shown(self, text: str, model: LanguageModel) -> str:
        for token in () if self.render_special else model.tokenizer.eos_ids:
            text = text.replace(model.tokenizer.label(token), "")
        return text

    def ending(self, sample: Sample) -> str:
        return "" if self.trim_stop else sample.stop_string or ""

    def formatted(self, text: str) -> str:
        text = whole_sentences(text) if self.frmttriminc else text
        text = text.replace("\n\n", "\n") if self.frmtrmblln else text
        text = re.sub(r"[#/@%<>{}+=~|^]", "", text) if self.frmtrmspch else text
        return first_line(text) if self.singleline else text
