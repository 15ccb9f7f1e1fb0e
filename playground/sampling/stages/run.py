"""The generation parameters that the engine reads itself: length, seed, stopping, search, ablation and steering."""

from functools import partial

from playground.sampling.registry import declare
from playground.sampling.settings import BASIC, EDITS, GRAMMAR, GUIDANCE, SEARCH, STOPPING, UNLIMITED, Knob, Settings
from playground.sampling.values import Components, Strings, TemplateVariables, Text


def _pool_refusal(name: str, settings: Settings) -> str:
    if settings.best_of > 1 and settings.num_beams > 1:
        return "best_of picks among samples and num_beams replaces sampling; set one of them to 1."
    pool, n = getattr(settings, name), settings.n
    return f"{name} ({pool}) cannot give n ({n}) results; raise {name} or lower n." if pool < n else ""


def _no_direction(settings: Settings) -> str:
    has_text = settings.steer_toward or settings.steer_away
    return "" if has_text else "steer_strength has no effect while steer_toward and steer_away are empty."


declare(
    max_new_tokens=Knob("Length", 128, BASIC, (1, 2048, 1), ge=0, le=UNLIMITED,
        aliases="max tokens, maximum length, response length, output length, amount to generate, n_predict", off=False,
        scope="run",
        help="The most tokens to write in one go."),
    seed=Knob("Seed", None, BASIC, ge=0, lt=2**64, form="number", example="random", off=False, type=int | None,
        help="The same seed and settings give the same text; without one, a seed is drawn and shown."),
    chat_template_kwargs=Knob("Template variables", "", GRAMMAR, form="text", example='{"enable_thinking": false}',
        type=TemplateVariables, scope="run",
        help="A JSON object of variables for an instruct model's chat template."),
    start_token=Knob("Start token", False, GUIDANCE, aliases="prepend bos, add bos, beginning of sequence",
        scope="network",
        help="Put the model's start token before a prompt that lacks it, as TransformerLens does by default."),
    ablate=Knob("Ablation", (), EDITS, form="strings", example="head 9.6", aliases="switch off heads, knock out",
        type=Components, scope="network",
        help="Set the output of these heads (head 9.6), MLPs (mlp 3) and neurons (neuron 3.100) to zero."),
    ablation_reference=Knob("Ablate to the mean of", "", EDITS, form="text", example="Any ordinary text.", off=False,
        aliases="mean ablation", type=Text, scope="network", needs=("ablate",),
        help="With a text here, an ablated part gives its mean output over that text, and not zero."),
    steer_toward=Knob("Steer toward", "", EDITS, form="text", example=" wedding", off=False, type=Text, scope="network",
        needs=("steer_strength",),
        help="Push the model's state towards what this text gives it; one word with its space works best."),
    steer_away=Knob("Steer away from", "", EDITS, form="text", example=" thing", off=False, type=Text, scope="network",
        needs=("steer_strength",),
        help="A text to subtract, which differs from the other only in what you want."),
    steer_layer=Knob("Steering layer", 0, EDITS, (0, 31, 1), le=UNLIMITED, off=False, scope="network",
        needs=("steer_strength",),
        help="The layer whose input is pushed, counted from 0."),
    steer_strength=Knob("Steering strength", 0.0, EDITS, (-2, 2, 0.05), ge=-1000, le=1000,
        aliases="activation addition, control vector, steering vector", scope="network", notice=_no_direction,
        help="How much of the two texts' difference to add; too much breaks the text."),
    stop=Knob("Stop strings", (), STOPPING, form="strings", example="\\n\\n",
        aliases="stop sequences, stopping strings, stop words, stop tokens", type=Strings, scope="run", common=True,
        help="End the text just before any of these."),
    ignore_eos=Knob("Write past end of text", False, STOPPING, scope="run",
        notice=lambda settings: "ignore_eos has no effect while ban_eos is on." if settings.ban_eos else "",
        help="Show the end-of-text token and go on."),
    max_time=Knob("Time limit", 0.0, STOPPING, (0, 300, 0.5), le=UNLIMITED, aliases="timeout", scope="run",
        help="Stop after this many seconds."),
    n=Knob("Samples", 1, SEARCH, (1, 8, 1), le=1024, aliases="number of completions, return sequences, gens per action",
        off=False, scope="run", common=True,
        help="How many continuations to write side by side."),
    best_of=Knob("Best of", 1, SEARCH, (1, 16, 1), le=1024, scope="run", refusal=partial(_pool_refusal, "best_of"),
        help="Write this many samples and keep those with the highest mean log-probability."),
    num_beams=Knob("Beams", 1, SEARCH, (1, 16, 1), le=256, aliases="beam search, beam width", scope="run",
        refusal=partial(_pool_refusal, "num_beams"),
        help="Search this many paths for the likeliest text, in place of sampling."),
    length_penalty=Knob("Length penalty", 1.0, SEARCH, (-2, 3, 0.1), ge=-10, le=10, off=False, scope="run",
        needs=("num_beams",),
        help="A beam's score is divided by its length to this power, so higher favours longer text."),
)  # fmt: skip
