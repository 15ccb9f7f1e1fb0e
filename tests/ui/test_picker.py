"""The picker's offer of a precision that fits."""

import pytest
from playwright.sync_api import expect

from playground import PlaygroundError
from playground.checkpoints.spec import ModelSpec
from playground.model import precision
from playground.server.page.loading import _ModelPayload, load_model
from playground.server.pool import ModelPool
from tests.support.browser import running


@pytest.fixture
def too_large(monkeypatch):
    """The byte model fits only if it is quantised."""
    real = precision.weight_bytes

    def weight_bytes(config, chosen, stored):
        return 10**13 if config.vocab_size == 256 and not chosen.startswith("int") else real(config, chosen, stored)

    monkeypatch.setattr(precision, "weight_bytes", weight_bytes)


def test_a_model_that_does_not_fit_is_quantised_only_on_a_click(too_large, visit, bpe_folder, byte_folder):
    with running(bpe_folder, byte_folder) as server:
        visitor = visit(server.url)
        visitor.choose("Model", "tiny-bytes")
        expect(visitor.page.locator("#picker .refusal")).to_contain_text("choose precision int8")
        expect(visitor.button("Load in int4")).to_be_visible()
        assert "tiny-bytes" not in server.pool.loaded()
        visitor.click("Load in int8")
        expect(visitor.page.locator("#picker .facts")).to_contain_text("· int8 ·")
        expect(visitor.page.locator("#picker .refusal")).to_have_count(0)
        visitor.set(max_new_tokens=3)
        visitor.run()
        assert 'precision="int8"' in visitor.code()[0].replace("'", '"')


def test_a_visitor_cannot_choose_for_everybody(too_large, byte_folder):
    pool = ModelPool([ModelSpec(str(byte_folder), device="cpu")], private=False)
    for more, words in (({}, "choose precision int8"), ({"precision": "int8"}, "operator")):
        with pytest.raises(PlaygroundError, match=words):
            list(load_model(pool, _ModelPayload(model="tiny-bytes", **more)))
    assert not pool.loaded()


def test_a_loaded_model_keeps_its_precision(byte_folder):
    pool = ModelPool([ModelSpec(str(byte_folder), device="cpu")], private=True)
    pool.get("tiny-bytes")
    with pytest.raises(PlaygroundError, match="another precision"):
        pool.set_precision("tiny-bytes", "int4")
    assert pool.spec("tiny-bytes").precision == "auto"
