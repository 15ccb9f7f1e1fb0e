import json

import pytest
import torch

import playground
from playground import PlaygroundError
from tests.support.models import divergence, random_reference

IDS = list(b"The king said")
TRAINING = {"num-layers": 2, "num-attention-heads": 4, "pos-emb": "rotary", "rotary-pct": 0.25, "no-weight-tying": True}


def save_shards(folder, reference, degree):
    """As GPT-NeoX's pipeline saves them, by the layout in its conversion script."""
    folder.mkdir(exist_ok=True)
    inner, is_parallel = reference.gpt_neox, reference.config.use_parallel_residual
    layers = {
        0: {"word_embeddings.weight": inner.embed_in.weight},
        **{2 + number: layer.state_dict() for number, layer in enumerate(inner.layers)},
        5: {f"norm.{kind}": tensor for kind, tensor in inner.final_layer_norm.state_dict().items()},
        6: {"final_linear.weight": reference.get_output_embeddings().weight},
    }
    for layer, tensors in layers.items():
        for rank in range(degree):
            own = {"attention.rotary_emb.inv_freq": torch.ones(2)} if layer in (2, 3) else {}
            for name, tensor in tensors.items():
                if name in ("attention.dense.bias", "mlp.dense_4h_to_h.bias"):
                    own[name] = tensor * 2 * (rank + 1) / degree / (degree + 1) if is_parallel else tensor
                else:
                    axis = int(name in ("attention.dense.weight", "mlp.dense_4h_to_h.weight"))
                    own[name] = (tensor if "norm" in name else tensor.chunk(degree, axis)[rank]).detach().clone()
            torch.save(own, folder / f"layer_{layer:02}-model_{rank:02}-model_states.pt")
    (folder / "mp_rank_00_model_states.pt").write_bytes(b"the optimizer")


@pytest.mark.parametrize(("degree", "is_parallel"), [(1, True), (2, True), (4, True), (2, False)])
def test_any_tensor_parallel_degree(tmp_path, degree, is_parallel):
    reference = random_reference("gpt_neox", use_parallel_residual=is_parallel)
    save_shards(tmp_path / "global_step9", reference, degree)
    (tmp_path / "latest").write_text("global_step9\n")
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/tiny.yml").write_text("# a comment\n" + json.dumps(TRAINING | {"gpt_j_residual": is_parallel}))
    (tmp_path / "docker-compose.yml").write_text("first: &shared {image: neox}\nsecond: *shared")
    for place in (tmp_path, tmp_path / "global_step9"):
        assert divergence(reference(torch.tensor([IDS])).logits[0, -1], playground.load(place).next_logits(IDS)) <= 1e-8


def test_the_head_count_and_missing_files(tmp_path):
    save_shards(tmp_path, reference := random_reference("gpt_neox"), 2)
    with pytest.raises(PlaygroundError, match="--heads"):
        playground.load(tmp_path)
    logits = playground.load(tmp_path, heads=4).next_logits(IDS)
    assert divergence(reference(torch.tensor([IDS])).logits[0, -1], logits) <= 1e-8
    (tmp_path / "run.yml").write_text(json.dumps(TRAINING | {"pos-emb": "alibi"}))
    with pytest.raises(PlaygroundError, match="pos_emb to 'alibi'"):
        playground.load(tmp_path)
    for tail, words in (("[" * 10_000, "nest"), ("!!bool x", "a value is bad")):
        (tmp_path / "run.yml").write_text(f"num-layers: {tail}")
        with pytest.raises(PlaygroundError, match=f"run.yml is not plain YAML .*{words}"):
            playground.load(tmp_path)
    (tmp_path / "run.yml").unlink()
    reference.config.save_pretrained(tmp_path)
    assert playground.load(tmp_path).next_logits(IDS).equal(logits)
    (tmp_path / "layer_03-model_01-model_states.pt").unlink()
    with pytest.raises(PlaygroundError, match="missing layer_03-model_01"):
        playground.load(tmp_path)
