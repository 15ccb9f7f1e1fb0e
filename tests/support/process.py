"""A server in a process of its own, on loopback."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.browser import eventually
from tests.support.forking import ROOT, Forked

ON_A_SPACE = {
    "SYSTEM": "spaces",
    "SPACE_ID": "someone/playground",
    "SPACE_HOST": "someone-playground.example",
    "GRADIO_SERVER_NAME": "127.0.0.1",
    "GRADIO_SSR_MODE": "true",
}
# A request to each dialect for the greedy continuation of "Once", and where its answer holds the text.
DIALECTS = {
    "/v1/completions": ({"prompt": "Once", "max_tokens": 9, "temperature": 0}, lambda body: body["choices"][0]["text"]),
    "/api/v1/generate": (
        {"prompt": "Once", "max_length": 9, "top_k": 1, "rep_pen": 1},
        lambda body: body["results"][0]["text"],
    ),
    "/request": ({"text": "Once", "max": 9, "temperature": 0}, lambda body: body["data"]["text"][4:]),
    "/engines/completions?prompt=Once&max_tokens=9&top_k=1": ({}, lambda body: body["choices"][0]["text"][4:]),
    "/completion": ({"prompt": "Once", "length": 9, "temperature": 0}, lambda body: body["completion"]),
}


def assert_every_dialect_writes(http, text):
    for path, (body, text_in) in DIALECTS.items():
        assert text_in(http.post(path, json=body).raise_for_status().json()) == text, path
    assert http.post("/split_lm", json={"data": "Once", "length": 9}).status_code == 200
    assert "swagger" in http.get("/docs").text
    assert http.get("/health").json()["ready"]


def lend_kernels(folder):
    """Give the package's copy in `folder` the kernels compiled here. It checks them against its own source."""
    for file in (ROOT / "playground").rglob("*.nb[ci]"):
        (copy := folder / file.relative_to(ROOT)).parent.mkdir(exist_ok=True, parents=True)
        shutil.copy(file, copy)


@contextmanager
def serving(*arguments, folder=ROOT, cold=False, **environment):
    """Runs Python with these arguments, and gives the process an `address`, a `url`, `http` and `output()`.

    A `cold` one is a new interpreter, and the others are forked with PyTorch imported.
    """
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": ""} | environment
    with tempfile.TemporaryDirectory() as place, Path(place, "log").open("w") as log:
        environment["PLAYGROUND_LIBRARY"] = str(Path(place, "library"))
        process = (
            subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=log, stderr=log)
            if cold
            else Forked(arguments, log.name, folder, environment)
        )
        process.output = Path(log.name).read_text
        try:
            eventually(lambda: "is running at" in process.output() or process.poll() is not None, seconds=120)
            assert process.poll() is None, process.output()
            process.address = re.search(r"is running at (\S+)", process.output())[1]
            process.url = process.address.partition("#")[0]
            with httpx.Client(base_url=process.url, timeout=60, trust_env=False) as process.http:
                yield process
        finally:
            process.terminate()
            process.wait()
            print(process.output())  # pytest shows it after a failure
