"""The commands and the routes of patching, circuits, head scores and neurons give Python's figures."""

import json

import httpx
import pytest

from playground.cli import main
from playground.server.limits import Limits
from tests.support.browser import eventually, running

PAIRS = {
    "prompts": ["The king said to h", "Then the man took h"],
    "contrasts": ["The girl said to h", "Then the hen took h"],
}
PAIRS |= {"token": "i", "versus": "e"}
TEXTS = ["Once upon a time", "The wolf"]


def printed(capsys, *arguments):
    main([*map(str, arguments), "--model", "tales-byte", "--device", "cpu", "--json"])
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@pytest.fixture
def pairs_file(tmp_path):
    rows = [f"{prompt};{contrast};i;e" for prompt, contrast in zip(PAIRS["prompts"], PAIRS["contrasts"], strict=True)]
    (path := tmp_path / "pairs.csv").write_text("\r\n".join(["Prompt;Contrast;Token;Versus", *rows]), "utf-8-sig")
    return path


def test_patch(tales, tales_server, pairs_file, capsys):
    expected = tales.patch(**PAIRS, ablate="head 0.0")
    rows = printed(capsys, "patch", pairs_file, "--ablate", "head 0.0")
    assert {row["component"]: row["effect"] for row in rows} == pytest.approx(expected.effects, abs=1e-4)
    served = tales_server.http.post("/v1/patch", json=PAIRS | {"ablate": ["head 0.0"]}).json()
    assert served["effects"] == pytest.approx(expected.effects, abs=1e-4)
    assert served["intervals"]["mlp 0"] == pytest.approx(expected.intervals["mlp 0"], abs=1e-4)
    one = {"prompts": "The king said to h", "contrasts": "The girl said to h"}
    served = tales_server.http.post("/v1/patch", json=one | {"by_position": True}).json()
    assert (served["intervals"], served["by_position"]) == (None, tales.patch(**one).by_position.tolist())
    assert "one length" in tales_server.http.post("/v1/patch", json=PAIRS | {"by_position": True}).json()["detail"]


def test_circuit(tales, tales_server, pairs_file, capsys):
    expected = [list(edge[:2]) for edge in tales.circuit(**PAIRS, edges=12).edges]
    assert [[row["source"], row["target"]] for row in printed(capsys, "circuit", pairs_file, "--edges", 12)] == expected
    stream = tales_server.http.post("/v1/circuit", json=PAIRS | {"edges": 12, "stream": True}).text
    *progress, (kind, data) = [lines.split("\n") for lines in stream.strip().split("\n\n") if lines.startswith("event")]
    assert ({lines[0] for lines in progress}, kind) == ({"event: progress"}, "event: result")
    assert [edge[:2] for edge in json.loads(data.removeprefix("data: "))["edges"]] == expected
    assert tales_server.http.post("/v1/circuit", json=PAIRS | {"temperature": 2}).status_code == 422


def test_head_scores_and_top_activations(tales, tales_server, tmp_path, capsys):
    scores = tales.head_scores()
    assert {row.pop("head"): row for row in printed(capsys, "head-scores")} == scores.to_dict("index")
    assert tales_server.http.post("/v1/head_scores", json={}).json() == scores.to_dict("index")
    (path := tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    top = tales.top_activations(TEXTS, "neuron 1.2", k=3).to_dict("records")
    assert printed(capsys, "top-activations", path, "--site", "neuron 1.2", "-k", 3) == top
    assert (
        tales_server.http.post("/v1/top_activations", json={"texts": TEXTS, "site": "neuron 1.2", "k": 3}).json() == top
    )


def test_a_servers_limits_hold_and_hanging_up_stops_a_search():
    many = {"prompts": [PAIRS["prompts"][0]] * 400, "contrasts": [PAIRS["contrasts"][0]] * 400}
    with running("tales-byte", limits=Limits(batch=400, memory_mb=100)) as server:
        model = server.pool.get("tales-byte")
        refused = server.http.post("/v1/patch", json={name: texts * 2 for name, texts in many.items()})
        assert "--limit-batch" in refused.json()["detail"]
        with pytest.raises(httpx.ReadTimeout):
            server.http.post("/v1/circuit", json=many, timeout=1)
        eventually(lambda: not model.runs_in_progress, 5)
    with running("tales-byte", limits=Limits(memory_mb=1)) as server:
        assert server.http.post("/v1/circuit", json=PAIRS | {"stream": True}).status_code == 413
