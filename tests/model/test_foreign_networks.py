import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import playground
from playground import PlaygroundError, PlaygroundWarning
from playground.model.executor import Work
from playground.request import SoftPrompt
from tests.support.models import divergence, logits_token_by_token
from tests.support.networks import SIZE, Convolutional, Letters, Recurrent, running_sum

TEXT = "the café is open."
IDS = Letters().encode(TEXT)
RNN, SUM = Recurrent(), running_sum()


class Foreign:
    """An array of another library, as JAX's are."""

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __array__(self, dtype=None, copy=None):
        return self.array.astype(dtype)


def only_if(condition):
    def network(ids):
        assert condition(*ids.shape)
        return RNN(ids)

    return network


def load(network, **options):
    return playground.load(network, tokenizer=Letters(), **options)


def own_logits(network, ids):
    with torch.no_grad():
        output = network(torch.tensor([ids]))
    return torch.as_tensor(output[0] if isinstance(output, tuple) else output)[0, -1, :SIZE]


def by_length(ids):
    return RNN(ids) * ids.shape[1]


CASES = {
    "convolutional": (Convolutional(), Convolutional().eval(), "24 tokens"),
    "recurrent": (RNN, RNN, "context assumed"),
    "numpy": (SUM, lambda ids: SUM(ids.numpy()), "own precision"),
    "another array": (lambda ids: Foreign(SUM(ids.astype(int))), lambda ids: SUM(ids.numpy()), "1,024 tokens"),
    ".logits": (lambda ids: SimpleNamespace(logits=RNN(ids)), RNN, "without a cache"),
    "flat": (lambda ids: RNN(ids).flatten(0, 1), RNN, "without a cache"),
    "last position": (lambda ids: RNN(ids)[:, -1], RNN, "only the last position"),
    "last position, kept as an axis": (lambda ids: RNN(ids)[:, -1:], RNN, "only the last position"),
    "one length": (only_if(lambda _, time: time == 32), RNN, "32 tokens"),
    "two or more": (only_if(lambda _, time: time > 1), RNN, "1,024 tokens"),
    "chunks": (only_if(lambda _, time: time % 16 == 0), RNN, "1,024 tokens"),
    "right at one length": (lambda ids: only_if(lambda _, time: time % 8 == 0)(ids) * ids.shape[1] / 1024, RNN, "CPU"),
    "one text": (only_if(lambda batch, _: batch == 1), RNN, "1,024 tokens"),
    "mixes texts": (lambda ids: RNN(ids).mean(0, True).expand(len(ids), -1, -1), RNN, "1,024 tokens"),
    "by length": (by_length, by_length, "depends on the text's length"),
}


@pytest.mark.parametrize(("network", "reference", "words"), CASES.values(), ids=CASES)
def test_it_gives_the_networks_own_logits(network, reference, words):
    model = load(network)
    assert words in model.facts
    expected = torch.stack([own_logits(reference, IDS[:end]) for end in range(1, len(IDS) + 1)])
    assert divergence(expected, logits_token_by_token(model, IDS)) < 1e-9
    scored = expected[:-1].log_softmax(-1).gather(1, torch.tensor(IDS[1:])[:, None])[:, 0]
    assert model.score(TEXT).logprobs[1:] == pytest.approx(scored.tolist(), abs=1e-4)
    lengths = (17, 1, 16, 9, 17, 3)
    together = model.runner.executor.run([Work.whole(tuple(IDS[:length])) for length in lengths])
    assert divergence(expected[[length - 1 for length in lengths]], together[:, :SIZE]) < 1e-9


def test_a_network_that_looks_ahead_is_told_and_never_sees_the_answer():
    network = Convolutional(padding=(1, 1)).eval()
    with pytest.warns(PlaygroundWarning, match="not causal"):
        model = load(network)
    honest = [own_logits(network, IDS[:end]).log_softmax(-1)[IDS[end]].item() for end in range(1, len(IDS))]
    assert model.score(TEXT).logprobs[1:] == pytest.approx(honest, abs=1e-5)


def test_samples_share_their_calls_and_compiled_shapes_are_few():
    shapes = []
    model = load(lambda ids: shapes.append(ids.shape) or Foreign(SUM(ids.astype(int))))
    shapes.clear()
    assert len({sample.text for sample in model.generate("a", n=5, seed=1, max_new_tokens=30).samples}) == 5
    assert len(shapes) == 30
    assert {size for shape in shapes for size in shape} <= {1, 2, 4, 8, 16, 32}


def test_knobs_decoders_and_studies_work():
    model = load(Convolutional())
    assert re.fullmatch("caf(é|e)s", model.generate("", regex="caf(é|e)s", seed=0).text)
    assert len(model.generate("a", num_beams=3, max_new_tokens=9).text) == 9
    assert len(model.generate("a", guidance_scale=2, negative_prompt="b", max_new_tokens=9).text) == 9
    assert len(model.generate(TEXT, dry_multiplier=1, max_new_tokens=60).text) == 60, "it slides past its context"
    study = model.study(["a", "b"], {"cold": {"temperature": 0.5}}, seed=1, max_new_tokens=8)
    assert len(study.to_frame())


def test_a_module_in_training_is_left_as_it_was_and_its_new_weights_count():
    class Lazy(Convolutional):
        def forward(self, ids):
            scale = vars(self).setdefault("scales", {}).setdefault(ids.shape[1], torch.ones(ids.shape[1], 1))
            return super().forward(ids)[0] * scale

    network = Lazy()
    network.conv.eval()
    model = load(network)
    before = model.next_logits(TEXT)
    model.gradients(TEXT, ["conv"])
    assert (network.training, network.drop.training, network.conv.training) == (True, True, False)
    assert all(weight.grad is None for weight in network.parameters())
    network(torch.tensor([IDS])).square().mean().backward()
    torch.optim.SGD(network.parameters(), 1).step()
    assert not model.next_logits(TEXT).allclose(before)
    assert model.next_logits(TEXT).allclose(own_logits(network.eval(), IDS))


def test_fabric_places_a_module(monkeypatch, device):
    from lightning_fabric import Fabric

    placed, to_device = [], Fabric.to_device
    monkeypatch.setattr(Fabric, "to_device", lambda fabric, module: placed.append(module) or to_device(fabric, module))
    model = load(network := Recurrent(), device=device)
    assert placed == [network]
    assert model.device.type == network.head.weight.device.type == torch.device(device).type


@pytest.mark.parametrize("shortest", [1, 24])
def test_submodules_are_sites(shortest):
    class Padded(Convolutional):
        def forward(self, ids):
            assert ids.shape[1] >= shortest
            return super().forward(ids)

    network = Padded().eval()
    model, ids = load(network, context=24), IDS[:7]  # as many as the embeddings are wide
    embedded = (network.embed.weight[ids] + network.positions.weight[:7]).detach().requires_grad_()
    conv = network.conv(torch.nn.functional.pad(embedded.T, (2, 0))).T
    logits = network.head(conv.tanh())[-1]
    found = model.activations(ids, ["conv", "positions", "embed"])
    torch.testing.assert_close(found["conv"], conv)
    torch.testing.assert_close(found["positions"], network.positions.weight[:7])
    gradient = model.gradients(ids, ["embed"], token=5, versus=6)["embed"]
    torch.testing.assert_close(gradient, torch.autograd.grad(logits[5] - logits[6], embedded)[0])
    silenced = model.next_logits(ids, edits={"conv": lambda x, positions: x * (positions < 6)[:, None]})
    torch.testing.assert_close(silenced, network.head.bias[:SIZE])
    torch.testing.assert_close(model.next_logits(ids), logits[:SIZE])
    for name in ("drop", "resid 0"):  # the first runs twice
        with pytest.raises(PlaygroundError, match=f"no site '{name}'.* conv, embed, head, positions"):
            model.activations(ids, [name])


def test_the_first_of_several_outputs_is_edited():
    edits = {"lstm": lambda x, _: 0 * x}
    assert load(RNN).generate("a", edits=edits, temperature=0, max_new_tokens=3).samples[0].token_ids == (
        [RNN.head.bias.argmax()] * 3
    )


def test_what_needs_layers_says_so():
    model = load(RNN)
    for knobs in (
        {"penalty_alpha": 0.6, "top_k": 4},
        {"steer_strength": 1, "steer_toward": "a", "steer_away": "b"},
        {"ablate": ["head 0.0"]},
        {"soft_prompt": SoftPrompt("soft", np.zeros((2, 1), np.float32))},
    ):
        with pytest.raises(PlaygroundError, match=rf"\({next(iter(knobs))}\) needs .* Recurrent shows only its logits"):
            model.generate("a", **knobs)
    with pytest.warns(PlaygroundWarning, match="cannot be split"):
        why = model.why(TEXT, "a", "b")
    assert why.logit_difference == pytest.approx(float(torch.sub(*own_logits(RNN, IDS)[3:5])), abs=1e-5)


@pytest.mark.parametrize(
    ("network", "options", "words"),
    [
        (Convolutional(), {"context": 64}, "given as 64, but it takes 24 tokens.*line .* of networks.py: IndexError"),
        (RNN, {"context": 0}, "context must be a whole number"),
        (RNN, {"draft": "gpt2"}, "draft cannot be set"),
        (RNN, {"precision": "int8"}, "precision cannot be set"),
        (Recurrent, {}, "a module or function"),
        (Convolutional().forward, {}, "other logits each time"),
        (lambda ids: RNN(ids) * torch.nan, {}, "NaN"),
        (lambda ids: RNN(ids).mT, {"context": 16}, r"shape \[1, 30, 8\].* must return logits of shape \[1, 8, "),
        (lambda ids: ids, {}, "returned torch.int64"),
        (lambda ids: None, {}, "returned None"),
        (lambda ids: 1 / 0, {}, r"line \d+ of test_foreign_networks.py: ZeroDivisionError"),
        (lambda ids: only_if(lambda _, time: time == 3)(ids)[:, -1], {"context": 3}, "no fewer than 3"),
    ],
)
def test_refusals(network, options, words):
    with pytest.raises(PlaygroundError, match=words):
        load(network, **options)


def test_an_error_in_a_pass_names_its_line_and_ends_that_run_alone():
    model = load(only_if(lambda _, time: time != 5))
    failing, other = model.generate("abc", max_new_tokens=4), model.generate(TEXT, max_new_tokens=20)
    with pytest.raises(PlaygroundError, match=r"line \d+ of test_foreign_networks.py: AssertionError"):
        failing.wait()
    assert len(other.text) == 20
