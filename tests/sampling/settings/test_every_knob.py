"""Each knob changes the text, and in the same way in Python, on the command line and on the page."""

import pytest

from playground.cli import main
from playground.sampling.settings import KNOBS, Settings
from playground.sampling.text_forms import panel_values, to_flags
from tests.support.browser import Visitor

PROMPT = "Once upon a time there was a"
USUAL = {"max_new_tokens": 30, "seed": 3}
FEW_TOKENS = {"logit_bias": {"a": 12, "b": 12, "c": 12}}  # so that the text repeats itself
REPEATING = FEW_TOKENS | {"repetition_penalty": 1.5}
DRY = FEW_TOKENS | {"dry_multiplier": 0.8}
STEERED = {"steer_toward": " king", "steer_away": " wolf", "steer_strength": 2}
ENDS_SOON = {"logit_bias": {0: 9}}

# Knob -> its value, and the other settings that it needs in order to matter.
CASES = {
    "temperature": (0.4, {}),
    "top_p": (0.5, {}),
    "top_k": (3, {}),
    "min_p": (0.3, {}),
    "max_new_tokens": (7, {}),
    "seed": (4, {}),
    "top_h": (0.2, {}),
    "p_less": (True, {}),
    "typical_p": (0.3, {}),
    "tfs": (0.5, {}),
    "top_a": (0.9, {}),
    "epsilon_cutoff": (0.04, {}),
    "eta_cutoff": (0.04, {}),
    "top_n_sigma": (0.5, {}),
    "adaptive_filter_scale": (0.4, {}),
    "adaptive_filter_power": (3, {"adaptive_filter_scale": 0.4}),
    "max_probability_to_filter": (0.01, {"top_k": 1}),
    "independent_filters": (True, {"top_k": 10, "top_p": 0.5}),
    "xtc_probability": (1, {"temperature": 0.5}),
    "xtc_threshold": (0.01, {"xtc_probability": 1}),
    "mirostat_tau": (2, {}),
    "mirostat_eta": (1, {"mirostat_tau": 2}),
    "mirostat_version": (1, {"mirostat_tau": 2}),
    "adaptive_target": (0.02, {"top_k": 20}),
    "adaptive_decay": (0, {"adaptive_target": 0.2, "top_k": 5}),
    "encoder_repetition_penalty": (2, {}),
    "koboldcpp_penalties": (True, FEW_TOKENS | {"frequency_penalty": 2, "repetition_range": 2}),
    "penalty_alpha": (0.6, {"top_k": 4}),
    "repetition_penalty": (1.5, FEW_TOKENS),
    "repetition_subtractive": (True, REPEATING),
    "repetition_range": (2, REPEATING),
    "repetition_slope": (1, REPEATING | {"repetition_range": 8}),
    "presence_penalty": (2, {"top_k": 5, "logit_bias": {"a": 5, "b": 5}}),
    "frequency_penalty": (2, FEW_TOKENS),
    "punish_rate": (0.1, FEW_TOKENS),
    "no_repeat_ngram_size": (2, FEW_TOKENS),
    "dry_multiplier": (3, FEW_TOKENS),
    "dry_base": (4, DRY),
    "dry_allowed_length": (1, DRY),
    "dry_range": (2, DRY | {"dry_multiplier": 3}),
    "dry_sequence_breakers": (["b", "c", "a"], DRY | {"dry_multiplier": 3}),
    "dynatemp_range": (1, {}),
    "dynatemp_exponent": (5, {"dynatemp_range": 1}),
    "smoothing_factor": (2, {}),
    "smoothing_curve": (3, {"smoothing_factor": 0.1}),
    "logit_bias": ({" the": 9}, {}),
    "banned_phrases": (["ac", "cb"], FEW_TOKENS),
    "banned_patterns": (["a[bc]", r"c\w"], FEW_TOKENS),
    "rewind_bans": (True, FEW_TOKENS | {"banned_phrases": ["ac", "cb"]}),
    "watermark_key": ("secret", {}),
    "ban_brackets": (True, {"logit_bias": {"[": 9}}),
    "ban_eos": (True, ENDS_SOON),
    "json_schema": ('{"enum": ["king", "wolf"]}', {}),
    "regex": (" (king|wolf)+", {}),
    "grammar": ('root ::= word word\nword ::= " king" | " wolf"', {}),
    "chat_template_kwargs": ('{"enable_thinking": false}', {}),
    "guidance_scale": (3, {}),
    "negative_prompt": ("The wolf\nsaid", {"guidance_scale": 3}),
    "token_healing": (True, {}),
    "start_token": (True, {"temperature": 0}),
    "ablate": (["head 1.2", "mlp 0"], {}),
    "ablation_reference": ("The wolf ran.", {"ablate": ["mlp 0"]}),
    "steer_toward": (" wood", STEERED),
    "steer_away": (" wood", STEERED),
    "steer_layer": (1, STEERED),
    "steer_strength": (-1, STEERED),
    "stop": (["b", "c"], FEW_TOKENS),
    "min_new_tokens": (20, ENDS_SOON),
    "ignore_eos": (True, ENDS_SOON),
    "max_time": (1e-9, {"num_beams": 2}),
    "n": (2, {}),
    "best_of": (8, {}),
    "num_beams": (3, {}),
    "particles": (4, {"regex": " (king|wolf)+"}),
    "power": (4, {"particles": 4}),
    "length_penalty": (-2, {"num_beams": 4, "logit_bias": {0: 5}}),
    "temperature_schedule": ([(0.1, 20)], {}),
    "top_k_schedule": ([(1, 20)], {}),
    "sampler_order": (["top_p", "temperature"], {"temperature": 3, "top_p": 0.3}),
}


@pytest.fixture(scope="module")
def page_texts(browser, tiny_server):
    visitor = Visitor(browser, tiny_server.url)
    visitor.prompt.fill(PROMPT)
    shown = panel_values(Settings(temperature=0.8, top_p=0.95))

    def generate(knobs):
        wanted = panel_values(Settings.of(knobs))
        visitor.set(**{name: value for name, value in wanted.items() if value != shown[name]})
        shown.update(wanted)
        text = visitor.run()
        return visitor.samples() or [text.removeprefix(PROMPT)]

    yield generate
    visitor.leave()


def test_no_knob_is_left_out():
    assert set(CASES) == set(KNOBS)


@pytest.mark.parametrize(
    "name", [name for name in KNOBS if name not in ("chat_template_kwargs", "watermark_key")]
)  # those are tested with chats, and with watermarks, as no flag or panel value is made of a secret
def test_knob_changes_the_result_everywhere(name, bpe_model, bpe_folder, page_texts, capsys):
    value, setting_the_scene = CASES[name]
    knobs = USUAL | setting_the_scene | {name: value}
    without = [sample.text for sample in bpe_model.generate(PROMPT, **USUAL | setting_the_scene).samples]
    texts = [sample.text for sample in bpe_model.generate(PROMPT, **knobs).samples]
    assert texts != without

    main(["generate", "--model", str(bpe_folder), "--device", "cpu", "--prompt", PROMPT, *to_flags(Settings.of(knobs))])
    assert capsys.readouterr().out == "".join(f"{text}\n" for text in texts)

    assert page_texts(knobs) == texts
