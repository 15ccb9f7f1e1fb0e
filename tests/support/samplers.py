"""Custom samplers for one test."""

import pytest

from playground.sampling.custom.files import SAMPLER_FILES
from playground.sampling.registry import default_order
from playground.sampling.settings import KNOBS
from tests.support.process import ROOT

EXAMPLES = ROOT / "examples" / "samplers.py"


def forcing(letter, decorator=""):
    """A file whose sampler `only` writes nothing but this letter, on a model of bytes."""
    return f"""import numpy as np
import playground

@playground.sampler({decorator})
def only(logits, value, draft):
    return np.where(np.arange(len(logits)) == draft.tokenizer.encode_inside({letter!r})[0], logits, -np.inf)
"""


def assert_follows_its_file(http, file):
    """The server was started with `forcing("x")` in this file."""
    for letter, high in (("x", 1), ("y", 50)):
        if letter != "x":
            file.write_text(forcing(letter, f"high={high}"))
        for prompt in ("A", "The", "She"):
            answer = http.post("/v1/completions", json={"prompt": prompt, "only": high, "max_tokens": 3})
            assert answer.raise_for_status().json()["choices"][0]["text"] == letter * 3


@pytest.fixture
def own_samplers():
    before = list(KNOBS), default_order()
    yield
    SAMPLER_FILES.forget()
    assert (list(KNOBS), default_order()) == before
