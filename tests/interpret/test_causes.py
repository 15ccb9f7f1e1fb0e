"""Patching, circuits, head scores and neurons, against hooks on transformers and published results."""

import math
import random

import pytest
import torch

import playground
from playground import PlaygroundError, PlaygroundWarning
from playground.engine.engine_client import Progress
from playground.interpret.analysis import prompt_pairs
from playground.interpret.circuits import Circuit, circuit_program
from playground.interpret.edges import EdgeGraph
from playground.interpret.neurons import strongest_neurons_program
from playground.interpret.patching import total_effects_program
from playground.interpret.why import Pair
from playground.request import Request
from tests.support.edges import lead_in_circuit
from tests.support.hooked import Hooked
from tests.support.models import driven, random_reference, real_model

PROMPTS = [list(b"The king saw a wolf"), list(b"A well"), list(b"The king ran a mile")]
CONTRASTS = [list(b"The king met a wolf"), list(b"I tell"), list(b"The girl ran a mile")]
NAMES = "When Mary and John went to the store, {} gave a drink to"
IOI = NAMES.format("John"), NAMES.format("Mary"), " Mary", " John"


@pytest.fixture(params=["gpt2", "gpt_neox", "gptj", "llama", "qwen3"])
def twins(request, tmp_path, device):
    (reference := random_reference(request.param)).save_pretrained(tmp_path)
    return playground.load(tmp_path, device=device), reference


@torch.no_grad()
def patched_lead(hooked, clean, contrast, name, pair=(70, 9)):
    """With one head or MLP of the contrast's run, or the stream at one position, taken from the prompt's run."""
    (_, given, gave), kind, (layer, *unit) = hooked.run(clean), name.split()[0], map(int, name.split()[1].split("."))
    if kind == "mlp":
        hook = hooked.mlps[layer].register_forward_hook(lambda module, *_: gave[module][None])
    else:
        module = hooked.outs[layer] if kind == "head" else [*hooked.blocks, hooked.final_norm][layer]

        def taken(_, arguments):
            x, size = arguments[0].clone(), arguments[0].shape[-1] // hooked.heads
            part = (slice(None), slice(unit[0] * size, (unit[0] + 1) * size)) if kind == "head" else unit[0]
            x[0][part] = given[module][part]
            return x, *arguments[1:]

        hook = module.register_forward_pre_hook(taken)
    with hook:
        return lead(hooked, contrast, pair)


def lead(hooked, ids, pair=(70, 9)):
    return float(torch.sub(*hooked.model(torch.tensor([ids])).logits[0, -1, list(pair)].detach()))


def expected_effects(hooked, prompts, contrasts, names, pair=(70, 9)):
    clean, contrast = (sum(lead(hooked, ids, pair) for ids in texts) for texts in (prompts, contrasts))
    pairs = list(zip(prompts, contrasts, strict=True))
    patched = {name: sum(patched_lead(hooked, *texts, name, pair) for texts in pairs) for name in names}
    return {name: (total - contrast) / (clean - contrast) for name, total in patched.items()}


def test_effects_match_hooks_over_pairs_of_mixed_lengths(twins):
    model, hooked = twins[0], Hooked(twins[1])
    effects = model.patch(PROMPTS, CONTRASTS, 70, 9)
    assert effects.effects == pytest.approx(expected_effects(hooked, PROMPTS, CONTRASTS, effects.effects), abs=1e-3)
    assert effects.clean == pytest.approx(sum(lead(hooked, ids) for ids in PROMPTS) / 3, abs=1e-3)
    assert (len(effects.effects), effects.by_position) == (10, None)
    assert all(low <= effects.effects[name] <= high for name, (low, high) in effects.intervals.items())
    names = [f"resid {layer}.{position}" for layer in range(3) for position in (3, 5, 10, 18)]
    expected = expected_effects(hooked, PROMPTS[::2], CONTRASTS[::2], names)
    found = model.patch(PROMPTS[::2], CONTRASTS[::2], 70, 9).by_position
    assert found[:, [3, 5, 10, 18]].flatten().tolist() == pytest.approx(list(expected.values()), abs=1e-3)


@pytest.mark.parametrize("architecture", ["gptj", "gemma3"])
def test_an_effect_is_that_of_an_edit_at_the_parts_own_site_also_under_knobs(architecture, tmp_path):
    random_reference(architecture).save_pretrained(tmp_path)
    model, knobs = playground.load(tmp_path, device="cpu"), {"ablate": "head 0.0", "steer_strength": 1}
    knobs |= {"steer_toward": "a", "steer_away": "b", "steer_layer": 1}
    effects = model.patch(PROMPTS[0], CONTRASTS[0], 70, 9, **knobs)
    for name, clean in model.activations(PROMPTS[0], effects.effects, **knobs).items():
        logits = model.next_logits(CONTRASTS[0], edits={name: lambda _, at, clean=clean: clean[at]}, **knobs)
        restored = (float(logits[70] - logits[9]) - effects.contrast) / (effects.clean - effects.contrast)
        assert effects.effects[name] == pytest.approx(restored, abs=1e-3)


def test_patching_works_through_transformers_and_circuits_are_refused(byte_model):
    live = playground.load(random_reference("gptj"), tokenizer="bytes")
    ours, theirs = (model.patch(PROMPTS, CONTRASTS, 70, 9).effects for model in (byte_model, live))
    assert theirs == pytest.approx(ours, abs=1e-3)
    with pytest.raises(PlaygroundError, match="no edges to cut; use patch"):
        live.circuit(PROMPTS, CONTRASTS, 70, 9)


def test_a_network_of_ones_own_is_pointed_to_its_submodules(byte_model):
    model = playground.load(torch.nn.Embedding(256, 256), tokenizer=byte_model.tokenizer, context=16)
    calls = [
        (model.patch, "ab", "cb"),
        (model.circuit, "ab", "cb"),
        (model.head_scores,),
        (model.top_activations, "a", "0"),
    ]
    for method, *arguments in calls:
        with pytest.raises(PlaygroundError, match="use activations and edits on its submodules"):
            method(*arguments)


def test_faithfulness_matches_a_run_edge_by_edge(twins):
    model, reference = twins
    hooked, graph = Hooked(reference), EdgeGraph(model.config)
    circuit = model.circuit(PROMPTS, CONTRASTS, 70, 9, edges=30)
    assert len({edge[:2] for edge in circuit.edges}) == 30
    assert [abs(edge[2]) for edge in circuit.edges] == sorted((abs(edge[2]) for edge in circuit.edges), reverse=True)

    def expected(edges, prompts, contrasts):
        clean, contrast = (sum(lead(hooked, ids) for ids in texts) for texts in (prompts, contrasts))
        leads = (lead_in_circuit(reference, *texts, edges, 70, 9) for texts in zip(prompts, contrasts, strict=True))
        return pytest.approx((sum(leads) - contrast) / (clean - contrast), abs=2e-3)

    assert circuit.faithfulness == expected(circuit.edges, PROMPTS, CONTRASTS)
    every = [(graph.sources[source], graph.targets[target], 0) for target, source in graph.all_edges.nonzero().tolist()]
    circuit.edges = random.Random(0).sample(every, len(every) // 2)
    assert circuit.test(CONTRASTS[2], PROMPTS[2], 70, 9) == expected(circuit.edges, CONTRASTS[2:], PROMPTS[2:])


@pytest.mark.parametrize(("architecture", "precision"), [("gemma3", "exact"), ("gpt_neo", "exact"), ("llama", "int4")])
def test_all_edges_are_the_whole_model(architecture, precision, tmp_path):
    random_reference(architecture).save_pretrained(tmp_path)
    model = playground.load(tmp_path, device="cpu", precision=precision)
    circuit = model.circuit(PROMPTS[0], CONTRASTS[0], 70, 9, edges=10**6)
    assert (len(circuit.edges), circuit.faithfulness) == (circuit.possible_edges, pytest.approx(1, abs=0.02))


def test_smaller_circuits_lie_within_larger_ones(byte_model):
    pairs = prompt_pairs(byte_model, "a wolf", "a well", None, None)
    results = byte_model.results(circuit_program(byte_model.client.info, pairs, [5, 40, 12]))
    large, middle, small = ({edge[:2] for edge in one.edges} for one in results if isinstance(one, Circuit))
    assert (len(large), len(middle), len(small), large > middle > small) == (40, 12, 5, True)


def test_gpt2s_known_heads():
    model = real_model("gpt2")
    effects = model.patch(*IOI)
    assert (effects.clean, effects.effects["head 8.6"]) == pytest.approx((2.006, 0.147), abs=2e-3)
    assert model.why(IOI[0], *IOI[2:], start_token=True).logit_difference == pytest.approx(3.36, abs=5e-3)
    assert "head 8.10" in repr(effects)
    assert "Share of the gap" in effects._repr_html_()
    scores = model.head_scores()
    assert {"head 5.1", "head 5.5", "head 6.9"} <= set(scores.nlargest(5, "induction").index)
    assert (scores["previous_token"].idxmax(), scores["duplicate_token"].idxmax()) == ("head 4.11", "head 3.0")
    assert int(EdgeGraph(model.config).all_edges.sum()) == 32_491


def test_total_effects_are_those_of_ablation(byte_model):
    text, _ = byte_model.model_input(Request(PROMPTS[0]))
    *progress, losses = byte_model.results(total_effects_program(byte_model.client.info, text, Pair(70, 9)))
    leads = {name: byte_model.why(PROMPTS[0], 70, 9, ablate=name).logit_difference for name in ("", *losses)}
    assert losses == pytest.approx({name: leads[""] - leads[name] for name in losses}, abs=1e-3)
    assert {name: loss for step in progress for name, loss in step.partial.items()} == losses


def test_ablation_of_neurons_and_to_the_mean(byte_model):
    parts, ids = ["neuron 0.7", "head 1.2", "mlp 0"], PROMPTS[0]
    means = {name: x[1:].mean(0) for name, x in byte_model.activations([4, *b"any text"], parts).items()}
    for reference in ("", "any text"):
        edits = {name: lambda x, _, mean=mean * bool(reference): mean.expand_as(x) for name, mean in means.items()}
        for chosen in (parts[:1], parts):
            found = byte_model.next_logits(ids, ablate=chosen, ablation_reference=reference)
            expected = byte_model.next_logits(ids, edits={name: edits[name] for name in chosen})
            torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_top_activations_are_the_largest_of_all_tokens_also_past_the_context(byte_model):
    texts = ["The king", "x" * 128 + "went home", "a wolf"]
    parts = [(0, 0, texts[0]), (1, 0, texts[1][:128]), (1, 128, texts[1][128:]), (2, 0, texts[2])]
    every = [
        (value, number, start + at)
        for number, start, text in parts
        for at, value in enumerate(byte_model.activations(text, ["neuron 1.3"])["neuron 1.3"].tolist())
    ]
    top = byte_model.top_activations(texts, "neuron 1.3", k=140)
    assert list(top.activation) == sorted((value for value, *_ in every), reverse=True)[:140]
    assert set(zip(top.activation, top.text, top.position, strict=True)) <= set(every)
    assert all(
        texts[row.text][row.position] == row.token and f"«{row.token}»" in row.context for row in top.itertuples()
    )


def test_the_neurons_of_an_mlp_add_up_to_its_contribution(tmp_path):
    random_reference("gemma3").save_pretrained(tmp_path)
    model = playground.load(tmp_path, device="cpu")
    text, _ = model.model_input(Request(PROMPTS[0]))
    (neurons,) = model.results(strongest_neurons_program(model.client.info, text, 1, (70, 9), 1000))
    assert sum(one.contribution for one in neurons) == pytest.approx(
        model.why(PROMPTS[0], 70, 9).contributions["mlp 1"], abs=1e-3
    )
    assert (len(neurons), len(neurons[0].promotes)) == (96, 6)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("the wolf", "the hound"), r"have 8 and 9: .*t\|h\|e\| \|w\|o.* against .*h\|o\|u"),
        (("the wolf", "the wolf", "a", "b"), r"no gap to explain: 'a' leads 'b' by .*w\|o\|l\|f"),
        ((["ab", "cd"], ["ac"]), "prompts has 2 and contrasts has 1"),
        (([], []), "prompts has 0"),
        ((["ab", "cd"], ["ac", "c"]), "of pair 1"),
        (("ab", "ac", "xy"), "2 tokens"),
    ],
)
def test_refusals(byte_model, arguments, words):
    for method in (byte_model.patch, byte_model.circuit):
        with pytest.raises(PlaygroundError, match=words):
            method(*arguments)


def test_a_pair_without_a_gap_among_others_is_named(byte_model):
    with pytest.warns(PlaygroundWarning, match=r"In 1 of 2 pairs the gap is near zero.*s\|a\|m\|e"):
        effects = byte_model.patch(["a wolf", "same"], ["a well", "same"])
    alone = byte_model.patch("a wolf", "a well")
    assert effects.effects == pytest.approx(alone.effects, abs=1e-3)
    assert math.isnan(alone.to_frame().low[0])


def test_an_analysis_takes_turns_with_a_run_and_stops_when_it_is_left(byte_folder):
    model, scheduler = driven(byte_folder)
    pairs = prompt_pairs(model, PROMPTS * 20, CONTRASTS * 20, 70, 9)
    results = model.results(circuit_program(model.client.info, pairs, [10]))
    assert isinstance(next(results), Progress)
    assert len(model.generate("a", max_new_tokens=5, ban_eos=True).samples[0].token_ids) == 5
    assert len(scheduler.jobs) == 1
    results.close()
    scheduler.tick()
    assert not scheduler.jobs
