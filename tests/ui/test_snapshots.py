import shutil

import pytest
from playwright.sync_api import expect

import playground
from playground.checkpoints import aliases
from playground.checkpoints.spec import ModelSpec
from playground.cli import main
from playground.server.options import Welcome
from playground.server.page.training import _ModelPayload, _SnapshotPayload, list_snapshots, write_at_snapshot
from playground.server.pool import ModelPool
from tests.support.browser import BALANCED, Server, running
from tests.support.training import LEARNER

WORDS = "<i>Tom's</i> ${1+1} {{x}} `a` </script> &amp;"


class WelcomingServer(Server):
    def start(self):
        self.pool.welcome = Welcome(WORDS, f"About {WORDS}", (f"Once {WORDS}", "The king"))
        super().start()


@pytest.fixture
def public_server(snapshot_model, byte_folder):
    server = WelcomingServer(snapshot_model, byte_folder, private=False)
    yield server
    server.stop()


def test_a_visitor_slides_through_training(visit, public_server, byte_folder):
    visitor = visit(public_server.url)
    page, card = visitor.page, visitor.page.locator(".training")
    expect(page).to_have_title(WORDS)
    expect(page.locator("#title h1")).to_have_text(WORDS)
    expect(page.locator("#description p")).to_have_text(f"About {WORDS}")
    expect(visitor.prompt).to_have_value(f"Once {WORDS}")
    visitor.click("The king")
    expect(visitor.prompt).to_have_value("The king")

    visitor.set(max_new_tokens=12)
    visitor.unfold("Watch it learn")
    expect(card.locator(".place")).to_have_text("Step 0 of 50 · held-out loss 8.000 bits per byte")
    card.get_by_label("Prompt at every step").fill("The")
    for key, name in (("ArrowRight", "learner@step20"), ("End", "learner")):
        card.get_by_role("slider").press(key)
        expect(card.get_by_role("status")).to_contain_text(f"{name} · ")
        text = public_server.pool.get(name).generate("The", seed=1, max_new_tokens=12, **BALANCED).text
        assert card.locator(".written").text_content() == "The" + text
    expect(card.locator(".loss circle")).to_have_count(8)
    expect(card.locator(".induction circle")).to_have_count(3)  # the steps that were visited
    visitor.click("Measure every step")
    best = public_server.pool.get("learner@step40").head_scores()["induction"].max()
    expect(card.locator(".induction circle")).to_have_count(4)
    heights = card.locator(".induction circle").evaluate_all("dots => dots.map(dot => dot.cy.baseVal.value)")
    assert (116 - heights[2]) / 88 == pytest.approx(best, abs=1e-5)
    expect(card.locator(".induction > p")).to_contain_text("No induction head so far: at step 50")
    visitor.set(temperature=0.5)
    expect(card.locator(".written")).to_have_text("The")
    visitor.click("Write at this step")
    expect(card.get_by_role("status")).to_contain_text("Temperature 0.5")
    visitor.choose("Model", byte_folder.name)
    expect(card).to_be_hidden()


def test_pythias_steps_come_from_the_hub(visit, hub, bpe_folder):
    files = {file.name: file.read_bytes() for file in bpe_folder.iterdir()}
    for revision in ("main", "step0"):
        hub.repositories[aliases.ALIASES["pythia-14m"].id, revision] = files
    with running("pythia-14m") as server:
        visitor = visit(server.url)
        card = visitor.page.locator(".training")
        visitor.set(max_new_tokens=3)
        visitor.unfold("Watch it learn")
        expect(card.locator(".place")).to_contain_text("Step 143,000 of 143,000 · loss on the prompt")
        assert list(server.pool.loaded()) == ["pythia-14m"]
        card.get_by_role("slider").press("Home")
        expect(card.get_by_role("status")).to_contain_text("pythia-14m@step0 · ")
        expect(card.locator(".loss circle")).to_have_count(2)
        card.get_by_role("slider").press("ArrowRight")
        expect(card.locator(".refusal")).to_contain_text("step1")


def test_after_training_is_resumed_the_last_step_has_the_new_weights(snapshot_model, tmp_path):
    folder = shutil.copytree(snapshot_model, tmp_path / "learner")
    pool = ModelPool([ModelSpec(str(folder), device="cpu")], private=True)

    def last_message(step):
        body = {"model": "learner", "prompt": "The king", "knobs": {"max_new_tokens": 1}, "score_prompt": True}
        return list(write_at_snapshot(pool, _SnapshotPayload(**body, step=step)))[-1][-1]

    before = last_message(50)["bits"]
    main(["train", str(snapshot_model.parent / "book.txt"), "--out", str(folder), *LEARNER, "--steps", "75"])
    assert next(list_snapshots(pool, _ModelPayload(model="learner")))[0]["stops"][-1] == {
        "step": 75,
        "model": "learner",
    }
    assert last_message(50) == {"type": "moved"}
    assert last_message(75)["bits"] == playground.load(folder, device="cpu").score("The king").bits_per_byte != before
