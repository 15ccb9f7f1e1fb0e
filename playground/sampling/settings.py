"""Every knob, declared once. Sliders, flags, the HTTP schema and the reference page come from here."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from playground.errors import PlaygroundError, brief, suggestion
from playground.sampling.grammar import GRAMMARS
from playground.sampling.registry import DEFAULT_ORDER, PENALTIES, TRUNCATIONS
from playground.sampling.values import (
    Biases,
    Breakers,
    Components,
    GrammarText,
    JsonSchema,
    Knob,
    Phrases,
    SamplerOrder,
    Strings,
    Temperatures,
    TemplateVariables,
    Text,
    TopKs,
)

BASIC = "Basics"
TRUNCATION = "Truncation"
REPETITION = "Repetition"
SHAPING = "Temperature shaping"
BANS = "Bans and biases"
GRAMMAR = "Grammar and chat template"
STEERING = "Guidance and healing"
INSIDE = "Ablation and steering"
STOPPING = "Stopping"
SEARCH = "Samples and beams"
ORDER = "Schedules and order"

_REPEAT = ("repetition_penalty", "encoder_repetition_penalty")
_RANGED = ("repetition_penalty", "koboldcpp_penalties")
_DRY = ("dry_multiplier",)
_ADAPTIVE = ("adaptive_filter_scale",)
_GATED = ("top_k", "top_k_schedule", "top_p", *_ADAPTIVE)
_GUIDED = ("guidance_scale",)
_STEERED = ("steer_strength",)
_AN_ORDER = "top_k, top_p, temperature"
_NO_THINKING = '{"enable_thinking": false}'
_MOST = 10**9  # no practical limit, yet safe in 64-bit arithmetic


# fmt: off
class Settings(BaseModel):
    """How to generate. Build one with `Settings.of`, which turns bad values into clear refusals."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    temperature: Annotated[float, Knob(BASIC, (0, 5, 0.01))] = Field(
        default=1.0, ge=0, le=1000, title="Temperature",
        description="Lower is safer and higher is wilder; 0 always takes the likeliest token.")
    top_p: Annotated[float, Knob(BASIC, (0, 1, 0.01))] = Field(
        default=1.0, ge=0, le=1, title="Top-p",
        description="Keep the likeliest tokens until they add up to this probability.")
    top_k: Annotated[int, Knob(BASIC, (0, 300, 1))] = Field(
        default=0, ge=0, le=_MOST, title="Top-k",
        description="Keep only this many of the likeliest tokens.")
    min_p: Annotated[float, Knob(BASIC, (0, 1, 0.005))] = Field(
        default=0.0, ge=0, le=1, title="Min-p",
        description="Drop tokens less likely than this fraction of the best one.")
    max_new_tokens: Annotated[int, Knob(BASIC, (1, 2048, 1), off=False)] = Field(
        default=128, ge=0, le=_MOST, title="Length",
        description="The most tokens to write in one go.")
    seed: Annotated[int | None, Knob(BASIC, form="number", example="random", off=False)] = Field(
        default=None, ge=0, lt=2**64, title="Seed",
        description="The same seed and settings give the same text; without one, a seed is drawn and shown.")

    typical_p: Annotated[float, Knob(TRUNCATION, (0, 1, 0.01))] = Field(
        default=1.0, ge=0, le=1, title="Typical",
        description="Keep the tokens whose surprise is nearest the average, up to this probability.")
    tfs: Annotated[float, Knob(TRUNCATION, (0, 1, 0.005))] = Field(
        default=1.0, ge=0, le=1, title="Tail-free",
        description="Cut where the sorted probabilities flatten into a tail; lower cuts sooner.")
    top_a: Annotated[float, Knob(TRUNCATION, (0, 1, 0.01))] = Field(
        default=0.0, ge=0, le=1, title="Top-a",
        description="Drop tokens less likely than this times the square of the best one's probability.")
    epsilon_cutoff: Annotated[float, Knob(TRUNCATION, (0, 0.05, 0.0001))] = Field(
        default=0.0, ge=0, lt=1, title="Epsilon cutoff",
        description="Drop tokens less likely than this.")
    eta_cutoff: Annotated[float, Knob(TRUNCATION, (0, 0.05, 0.0001))] = Field(
        default=0.0, ge=0, lt=1, title="Eta cutoff",
        description="Like epsilon, but the bar sinks when the model is unsure.")
    top_n_sigma: Annotated[float, Knob(TRUNCATION, (0, 5, 0.05))] = Field(
        default=0.0, ge=0, le=1000, title="Top-n-sigma",
        description="Keep logits within this many standard deviations of the best, at any temperature.")
    adaptive_filter_scale: Annotated[float, Knob(TRUNCATION, (0, 1, 0.005))] = Field(
        default=0.0, ge=0, le=1000, title="Adaptive filter",
        description="Drop tokens less likely than this times a power of the best one's probability.")
    adaptive_filter_power: Annotated[float, Knob(TRUNCATION, (0, 4, 0.05), needs=_ADAPTIVE, off=False)] = Field(
        default=1.0, ge=0, le=100, title="Adaptive filter power",
        description="That power: 1 acts like min-p and 2 like top-a.")
    max_probability_to_filter: Annotated[float, Knob(TRUNCATION, (0, 1, 0.005), needs=_GATED)] = Field(
        default=1.0, ge=0, le=1, title="Filter gate",
        description="Top-k, top-p and the adaptive filter spare any token at least this likely.")
    independent_filters: Annotated[bool, Knob(TRUNCATION, needs=(*TRUNCATIONS, "top_k_schedule"))] = Field(
        default=False, title="Independent filters",
        description="Every truncation judges the same probabilities, taken before temperature and before any cut.")
    xtc_probability: Annotated[float, Knob(TRUNCATION, (0, 1, 0.01))] = Field(
        default=0.0, ge=0, le=1, title="XTC probability",
        description="How often to exclude the top choices, leaving the least likely of them.")
    xtc_threshold: Annotated[float, Knob(TRUNCATION, (0, 0.5, 0.01), needs=("xtc_probability",), off=False)] = Field(
        default=0.1, ge=0, le=0.5, title="XTC threshold",
        description="A token at least this likely counts as a top choice.")
    mirostat_tau: Annotated[float, Knob(TRUNCATION, (0, 10, 0.1))] = Field(
        default=0.0, ge=0, le=10, title="Mirostat target",
        description="Steer the surprise towards this many bits a token, in place of all other truncations.")
    mirostat_eta: Annotated[float, Knob(TRUNCATION, (0, 1, 0.01), needs=("mirostat_tau",), off=False)] = Field(
        default=0.1, ge=0, le=1, title="Mirostat rate",
        description="How quickly Mirostat corrects its course.")
    mirostat_version: Annotated[int, Knob(TRUNCATION, (1, 2, 1), needs=("mirostat_tau",), off=False)] = Field(
        default=2, ge=1, le=2, title="Mirostat version",
        description="2 drops tokens that are too surprising; 1 fits Zipf's law to choose a top-k.")
    adaptive_target: Annotated[float, Knob(TRUNCATION, (0, 1, 0.01))] = Field(
        default=0.0, ge=0, le=1, title="Adaptive-p target",
        description="Last of all, favour tokens whose probability is near this; use it with min-p.")
    adaptive_decay: Annotated[float, Knob(TRUNCATION, (0, 0.99, 0.01), needs=("adaptive_target",), off=False)] = Field(
        default=0.9, ge=0, le=0.99, title="Adaptive-p decay",
        description="How long adaptive-p remembers its misses, which it then makes up for.")

    repetition_penalty: Annotated[float, Knob(REPETITION, (1, 3, 0.01))] = Field(
        default=1.0, ge=0.01, le=100, title="Repetition penalty",
        description="Make tokens already in the text less likely; on Pythia, use the subtractive form.")
    repetition_subtractive: Annotated[bool, Knob(REPETITION, needs=_REPEAT)] = Field(
        default=False, title="Subtractive penalty",
        description="Divide the probability, not the logit, which is far too harsh where logits are large (Pythia).")
    repetition_range: Annotated[int, Knob(REPETITION, (0, 4096, 1), needs=_RANGED)] = Field(
        default=0, ge=0, le=_MOST, title="Repetition range",
        description="Penalise only this many of the latest tokens, not the whole text.")
    repetition_slope: Annotated[float, Knob(REPETITION, (0, 10, 0.1), needs=("repetition_range",))] = Field(
        default=0.0, ge=0, le=1000, title="Repetition slope",
        description="Fade the penalty across the range: 1 is a straight line, and more is nearer a step.")
    presence_penalty: Annotated[float, Knob(REPETITION, (-2, 2, 0.01))] = Field(
        default=0.0, ge=-2, le=2, title="Presence penalty",
        description="Subtract this from the logit of any token generated before.")
    frequency_penalty: Annotated[float, Knob(REPETITION, (-2, 2, 0.01))] = Field(
        default=0.0, ge=-2, le=2, title="Frequency penalty",
        description="Subtract this from a token's logit for each time it was generated.")
    punish_rate: Annotated[float, Knob(REPETITION, (0.01, 1.5, 0.01))] = Field(
        default=1.0, gt=0, le=100, title="Punish rate",
        description="After truncation, multiply a token's probability by this for each time it was generated.")
    no_repeat_ngram_size: Annotated[int, Knob(REPETITION, (0, 20, 1))] = Field(
        default=0, ge=0, le=1000, title="No repeated n-grams",
        description="Never write a run of this many tokens that is already in the text.")
    dry_multiplier: Annotated[float, Knob(REPETITION, (0, 5, 0.05))] = Field(
        default=0.0, ge=0, le=5, title="DRY strength",
        description="Penalise a token that would lengthen a repeated passage; 0.8 is usual.")
    dry_base: Annotated[float, Knob(REPETITION, (1, 4, 0.05), needs=_DRY, off=False)] = Field(
        default=1.75, ge=1, le=4, title="DRY base",
        description="The penalty grows by this factor with each further repeated token.")
    dry_allowed_length: Annotated[int, Knob(REPETITION, (1, 20, 1), needs=_DRY, off=False)] = Field(
        default=2, ge=1, le=20, title="DRY allowed length",
        description="Repeats of up to this many tokens are free.")
    dry_range: Annotated[int, Knob(REPETITION, (0, 4096, 1), needs=_DRY)] = Field(
        default=0, ge=0, le=_MOST, title="DRY range",
        description="Look for repeats only in this many of the latest tokens, not the whole text.")
    dry_sequence_breakers: Annotated[Breakers, Knob(REPETITION, form="strings", needs=_DRY, off=False)] = Field(
        default=("\n", ":", '"', "*"), title="DRY breakers",
        description="A repeat never reaches across one of these.")
    encoder_repetition_penalty: Annotated[float, Knob(REPETITION, (0.5, 2, 0.01))] = Field(
        default=1.0, ge=0.01, le=100, title="Encoder penalty",
        description="Above 1, favour the prompt's own tokens; on Pythia, use the subtractive form.")
    koboldcpp_penalties: Annotated[bool, Knob(REPETITION, needs=PENALTIES)] = Field(
        default=False, title="KoboldCpp's penalties",
        description="Give the slope, presence, frequency and DRY breakers their meaning in KoboldCpp and llama.cpp.")

    dynatemp_range: Annotated[float, Knob(SHAPING, (0, 3, 0.05))] = Field(
        default=0.0, ge=0, le=1000, title="Dynamic temperature",
        description="Let the temperature fall this far when the model is sure, and rise this far when it is not.")
    dynatemp_exponent: Annotated[float, Knob(SHAPING, (0.01, 5, 0.01), needs=("dynatemp_range",), off=False)] = Field(
        default=1.0, gt=0, le=100, title="Dynamic exponent",
        description="Higher keeps the temperature low until the model is very unsure.")
    smoothing_factor: Annotated[float, Knob(SHAPING, (0, 10, 0.01))] = Field(
        default=0.0, ge=0, le=10, title="Smoothing",
        description="Even out the top tokens and push down the rest; values just above 0 are nearly random.")
    smoothing_curve: Annotated[float, Knob(SHAPING, (1, 3, 0.01), needs=("smoothing_factor",))] = Field(
        default=1.0, ge=1, le=3, title="Smoothing curve",
        description="Higher pushes unlikely tokens down harder.")

    logit_bias: Annotated[Biases, Knob(BANS, form="biases", example='" the": -5')] = Field(
        default={}, title="Biases",
        description="Add a number from -100 to 100 to a token's logit, naming the token by its text or its id.")
    banned_phrases: Annotated[Phrases, Knob(BANS, form="phrases", example="suddenly")] = Field(
        default=(), title="Banned phrases",
        description="Never write these, however they are split into tokens; case matters.")
    ban_brackets: Annotated[bool, Knob(BANS)] = Field(
        default=False, title="Ban brackets",
        description="Never write a token that holds [ or ].")
    ban_eos: Annotated[bool, Knob(BANS)] = Field(
        default=False, title="Ban end of text",
        description="Never draw the end-of-text token.")

    json_schema: Annotated[JsonSchema, Knob(GRAMMAR, form="text", example='{"type": "object"}')] = Field(
        default="", title="JSON schema",
        description="Write only JSON that fits this schema.")
    regex: Annotated[GrammarText, Knob(GRAMMAR, form="text", example="(Yes|No), because [a-z ]+")] = Field(
        default="", title="Regular expression",
        description="Write only a text that this matches from start to end.")
    grammar: Annotated[GrammarText, Knob(GRAMMAR, form="text", example='root ::= "yes" | "no"')] = Field(
        default="", title="GBNF or Lark",
        description="Write only a text that this grammar allows.")
    chat_template_kwargs: Annotated[TemplateVariables, Knob(GRAMMAR, form="text", example=_NO_THINKING)] = Field(
        default="", title="Template variables",
        description="A JSON object of variables for an instruct model's chat template.")

    guidance_scale: Annotated[float, Knob(STEERING, (-0.5, 4, 0.05))] = Field(
        default=1.0, ge=-100, le=100, title="Guidance",
        description="Above 1, lean towards the prompt and away from the negative prompt.")
    negative_prompt: Annotated[Text, Knob(STEERING, form="text", needs=_GUIDED, off=False)] = Field(
        default="", title="Negative prompt",
        description="What guidance steers away from; if empty, the prompt's last token alone.")
    token_healing: Annotated[bool, Knob(STEERING)] = Field(
        default=False, title="Token healing",
        description="Redraw the prompt's last token, so that a trailing space or half a word goes on naturally.")

    ablate: Annotated[Components, Knob(INSIDE, form="strings", example="head 9.6")] = Field(
        default=(), title="Ablation",
        description="Set the output of these heads (head 9.6) and MLPs (mlp 3) to zero.")
    steer_toward: Annotated[Text, Knob(INSIDE, form="text", example=" wedding", needs=_STEERED, off=False)] = Field(
        default="", title="Steer toward",
        description="Push the model's state towards what this text gives it; one word with its space works best.")
    steer_away: Annotated[Text, Knob(INSIDE, form="text", example=" thing", needs=_STEERED, off=False)] = Field(
        default="", title="Steer away from",
        description="A text to subtract, which differs from the other only in what you want.")
    steer_layer: Annotated[int, Knob(INSIDE, (0, 31, 1), needs=_STEERED, off=False)] = Field(
        default=0, ge=0, le=_MOST, title="Steering layer",
        description="The layer whose input is pushed, counted from 0.")
    steer_strength: Annotated[float, Knob(INSIDE, (-2, 2, 0.05))] = Field(
        default=0.0, ge=-1000, le=1000, title="Steering strength",
        description="How much of the two texts' difference to add; too much breaks the text.")

    stop: Annotated[Strings, Knob(STOPPING, form="strings", example="\\n\\n")] = Field(
        default=(), title="Stop strings",
        description="End the text just before any of these.")
    min_new_tokens: Annotated[int, Knob(STOPPING, (0, 2048, 1))] = Field(
        default=0, ge=0, le=_MOST, title="Minimum length",
        description="Ban the end-of-text token until this many tokens are written.")
    ignore_eos: Annotated[bool, Knob(STOPPING)] = Field(
        default=False, title="Write past end of text",
        description="Show the end-of-text token and go on.")
    max_time: Annotated[float, Knob(STOPPING, (0, 300, 0.5))] = Field(
        default=0.0, ge=0, le=_MOST, title="Time limit",
        description="Stop after this many seconds.")

    n: Annotated[int, Knob(SEARCH, (1, 8, 1), off=False)] = Field(
        default=1, ge=1, le=1024, title="Samples",
        description="How many continuations to write side by side.")
    best_of: Annotated[int, Knob(SEARCH, (1, 16, 1))] = Field(
        default=1, ge=1, le=1024, title="Best of",
        description="Write this many samples and keep those with the highest mean log-probability.")
    num_beams: Annotated[int, Knob(SEARCH, (1, 16, 1))] = Field(
        default=1, ge=1, le=256, title="Beams",
        description="Search this many paths for the likeliest text, in place of sampling.")
    length_penalty: Annotated[float, Knob(SEARCH, (-2, 3, 0.1), needs=("num_beams",), off=False)] = Field(
        default=1.0, ge=-10, le=10, title="Length penalty",
        description="A beam's score is divided by its length to this power, so higher favours longer text.")
    penalty_alpha: Annotated[float, Knob(SEARCH, (0, 1, 0.01), needs=("top_k",))] = Field(
        default=0.0, ge=0, le=1, title="Contrastive search",
        description="In place of a draw, weigh top-k's tokens by how unlike the text so far they are; 0.6 is usual.")

    temperature_schedule: Annotated[Temperatures, Knob(ORDER, form="schedule", example="2 until 5, 1 until 9")] = Field(
        default=(), title="Temperature schedule",
        description="Temperatures that hold until so many tokens are written; then the plain one takes over.")
    top_k_schedule: Annotated[TopKs, Knob(ORDER, form="schedule", example="100 until 5, 10 until 50")] = Field(
        default=(), title="Top-k schedule",
        description="Top-k values that hold until so many tokens are written; then the plain one takes over.")
    sampler_order: Annotated[SamplerOrder, Knob(ORDER, form="order", example=_AN_ORDER, off=False)] = Field(
        default=DEFAULT_ORDER, title="Sampler order",
        description="The order of the stages; guidance, a grammar, biases and bans always come first.")
    # fmt: on

    @classmethod
    def of(cls, knobs: Mapping[str, Any]) -> "Settings":
        """Check the knobs. `None` stands for a knob's default."""
        for name in knobs:
            if name not in KNOBS:
                hint = suggestion(str(name), KNOBS) or "; docs/knobs.md lists them all"
                raise PlaygroundError(f"There is no knob {brief(name)}{hint}.")
        try:
            settings = cls(**{name: value for name, value in knobs.items() if value is not None})
        except ValidationError as error:
            raise PlaygroundError(_describe(error.errors()[0])) from None
        settings._check_combination()
        return settings

    def changed(self) -> dict[str, Any]:
        """The knobs that are away from their defaults."""
        return {name: value for name, value in self if value != DEFAULTS[name]}

    def but(self, **knobs: Any) -> "Settings":
        return Settings.of(self.changed() | knobs)

    def _check_combination(self) -> None:
        if self.min_new_tokens > self.max_new_tokens:
            raise PlaygroundError(
                f"min_new_tokens ({self.min_new_tokens}) is above max_new_tokens ({self.max_new_tokens}); "
                "lower the first or raise the second."
            )
        if len(grammars := [name for name in GRAMMARS if getattr(self, name)]) > 1:
            raise PlaygroundError(
                f"{grammars[0]} and {grammars[1]} are both set, and a run follows one; empty the other."
            )
        if self.best_of > 1 and self.num_beams > 1:
            raise PlaygroundError("best_of picks among samples and num_beams replaces sampling; set one of them to 1.")
        for name, pool in (("best_of", self.best_of), ("num_beams", self.num_beams)):
            if 1 < pool < self.n:
                raise PlaygroundError(f"{name} ({pool}) cannot give n ({self.n}) results; raise {name} or lower n.")


KNOBS: dict[str, Knob] = {
    name: next(item for item in field.metadata if isinstance(item, Knob))
    for name, field in Settings.model_fields.items()
}
DEFAULTS: dict[str, Any] = dict(Settings())


def valid_range(name: str) -> str:
    """A numeric knob's bounds in words, such as "at least 0 and at most 1"."""
    words = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
    bounds = [
        f"{word} {getattr(item, kind)}"
        for item in Settings.model_fields[name].metadata
        for kind, word in words.items()
        if getattr(item, kind, _MOST) != _MOST
    ]
    return " and ".join(bounds)


def _describe(problem: Mapping[str, Any]) -> str:
    name, given = str(problem["loc"][0]), brief(problem["input"])
    if problem["type"] == "value_error":
        return f"{name} {problem['ctx']['error']}."
    if bounds := valid_range(name):
        kind = "a number" if Settings.model_fields[name].annotation is float else "a whole number"
        if problem.get("ctx", {}).get("le") == _MOST:
            bounds += f" and at most {_MOST}"
        return f"{name} must be {kind} that is {bounds}, not {given}."
    return f"{name} cannot take {given}: {problem['msg'].lower().replace('tuple', 'list')}."
