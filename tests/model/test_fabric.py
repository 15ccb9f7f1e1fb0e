"""Fabric starts on one device, whatever else the environment holds."""

import os
import subprocess
import sys

import pytest

import playground
from tests.support.process import ROOT, serving

LAUNCHERS = {
    "sbatch": {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "lesson", "SLURM_JOB_ID": "1", "SLURM_PROCID": "0"},
    "srun": {"SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "3"},
    "LSF": {"LSB_JOBID": "1", "LSB_DJOB_RANKFILE": "none", "JSM_NAMESPACE_LOCAL_RANK": "1", "JSM_NAMESPACE_SIZE": "4"},
    "fabric run": {"LT_CLI_USED": "1", "LT_DEVICES": "4", "LT_STRATEGY": "ddp", "LT_PRECISION": "bf16-true"},
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_inside_somebody_elses_job(byte_folder, byte_model, monkeypatch, launcher):
    for name, value in LAUNCHERS[launcher].items():
        monkeypatch.setenv(name, value)
    assert playground.load(byte_folder, device="cpu").next_logits("a").equal(byte_model.next_logits("a"))
    assert os.environ.items() >= LAUNCHERS[launcher].items()


def test_beside_a_transformers_that_does_not_import(tmp_path):
    (tmp_path / "transformers").mkdir()
    (tmp_path / "transformers" / "__init__.py").write_text("raise RuntimeError('it needs another tokenizers')")
    with serving("app.py", "--model", "tales-byte", cold=True, PYTHONPATH=str(tmp_path)) as server:
        assert server.http.post("/v1/completions", json={"prompt": "Once"}).json()["choices"][0]["text"]


def test_loading_skips_the_slow_imports(byte_folder):
    code = """import sys, playground
playground.load(sys.argv[1], device="cpu").generate("a", max_new_tokens=3).text
assert "lightning_fabric" in sys.modules
assert not {"torchmetrics", "chardet"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code, byte_folder], cwd=ROOT, check=True)
