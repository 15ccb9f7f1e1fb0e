import json
import sys
from datetime import timedelta

import pytest
from playwright.sync_api import expect

import playground
from tests.support import zero_gpu
from tests.support.browser import BALANCED, PROMPT, eventually
from tests.support.models import random_reference
from tests.support.process import ON_A_SPACE, assert_every_dialect_writes, serving
from tests.support.samplers import assert_follows_its_file, forcing
from tests.support.stopping import assert_stop_keeps_the_best_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ZeroGPU is Linux")
WITNESS = """import pathlib

def on_token(draft):
    if len(draft.token_ids) == 8:
        pathlib.Path(__file__).with_name("written").touch()
"""


@pytest.fixture(scope="module")
def scheduler():
    with zero_gpu.MockScheduler() as server:
        yield server
        server.shutdown()


def on_zero_gpu(scheduler, place, *flags):
    (place / "cgroup").write_text("0::/space\n")
    variables = {
        "SPACES_ZERO_GPU": "true",
        "SPACES_ZERO_DEVICE_API_URL": scheduler.url,
        "ZEROGPU_OFFLOAD_DIR": str(place / "tensors"),
        "ZEROGPU_PROC_SELF_CGROUP_PATH": str(place / "cgroup"),
    }
    return serving(zero_gpu.__file__, *flags, **ON_A_SPACE, **variables)


@pytest.fixture(scope="module")
def space(scheduler, bpe_folder, tmp_path_factory):
    flags = ["--model", "tales-byte", "--model", bpe_folder, "--hook", "no_letter_e"]
    (file := tmp_path_factory.mktemp("sampler") / "mine.py").write_text(forcing("x"))
    (hook := file.with_name("witness.py")).write_text(WITNESS)
    flags += ["--hook", hook]
    with on_zero_gpu(scheduler, tmp_path_factory.mktemp("zero"), *flags, "--sampler", file) as server:
        server.sampler_file = file
        yield server


def test_every_dialect_runs_in_a_gpu_call(space, scheduler, tales):
    assert scheduler.has_started
    assert_every_dialect_writes(space.http, tales.generate("Once", max_new_tokens=9, temperature=0).text)
    eventually(lambda: scheduler.released == len(scheduler.calls) >= 6)


def test_a_saved_sampler_reaches_a_worker_that_is_used_again(space):
    assert_follows_its_file(space.http, space.sampler_file)


def test_a_batch_takes_one_short_call_on_the_visitors_quota(space, scheduler, bpe_model):
    prompts, before = ["The king", "The wolf", "She"], len(scheduler.calls)
    body = {"model": "tiny-bpe", "prompt": prompts, "max_tokens": 5, "seed": 3, "echo": True, "logprobs": 1}
    response = space.http.post(
        "/v1/completions", json=body | {"hooks": ["no_letter_e"]}, headers={"X-IP-Token": "mine"}
    )
    assert [choice["text"] for choice in response.json()["choices"]] == [
        prompt + bpe_model.generate(prompt, max_new_tokens=5, seed=3, hooks=["no_letter_e"]).text for prompt in prompts
    ]
    (call,) = scheduler.calls[before:]
    assert (call["token"], int(call["durationSeconds"]) < 20) == ("mine", True)


def test_forks_take_one_call(space, scheduler, tales):
    body, before = {"prompt": "The old k", "text": "ing said", "outcome": "said|was", "seed": 1}, len(scheduler.calls)
    assert space.http.post("/v1/forks", json=body | {"outcome": "("}).status_code == 400
    served = space.http.post("/v1/forks", json=body).json()
    assert served["continuations"] == tales.forks(**body).to_dict()["continuations"]
    assert len(scheduler.calls) == before + 1


def test_refusals_are_clear_and_bad_input_costs_nothing(space, scheduler):
    before = len(scheduler.calls)
    assert "top_p" in space.http.post("/v1/completions", json={"top_p": 7}).text
    spent = space.http.post("/v1/completions", json={}, headers={"X-IP-Token": "spent"})
    assert "exceeded your ZeroGPU quota" in spent.json()["error"]["message"]
    assert len(scheduler.calls) == before


def test_hanging_up_gives_the_gpu_back(space, scheduler):
    body = {"max_tokens": 30_000, "ignore_eos": True, "stream": True}
    with space.http.stream("POST", "/v1/completions", json=body) as response:
        next(response.iter_lines())
    eventually(lambda: scheduler.released == len(scheduler.calls), seconds=10)
    eventually(lambda: space.http.get("/health").json()["runs"] == 0)


def test_stop_keeps_the_best_of_so_far(space, scheduler):
    assert_stop_keeps_the_best_of(space.http, space.sampler_file.with_name("written").exists, hooks=["witness"])
    eventually(lambda: scheduler.released == len(scheduler.calls), seconds=10)


def test_on_the_page_only_a_click_spends_quota(space, scheduler, visit, tales):
    before, visitor = len(scheduler.calls), visit(space.url)
    expect(visitor.page.locator("#picker .facts")).to_contain_text("CUDA · ZeroGPU")
    expect(visitor.button("Ask the model")).to_be_visible()
    visitor.set(seed=1, max_new_tokens=10)
    assert visitor.run() == PROMPT + tales.generate(PROMPT, seed=1, max_new_tokens=10, **BALANCED).text
    visitor.select(3)
    assert len(scheduler.calls) == before + 2
    for k in (2, 3):
        visitor.set(top_k=k)
        expect(visitor.page.locator("#write .funnel")).to_contain_text(f"Top-k{k} tokens")
    assert len(scheduler.calls) == before + 2
    visitor.click("Inside the model")
    expect(visitor.page.locator("#write .grid button")).to_have_count(20)
    visitor.set(top_k=4, steer_toward="a", steer_away="b", steer_strength=1)
    expect(visitor.button("Ask the model")).to_be_visible()
    assert len(scheduler.calls) == before + 3
    visitor.click("Ask the model")
    expect(visitor.page.locator("#write .verdict")).to_contain_text("steering")

    before, page = len(scheduler.calls), visitor.page
    visitor.click("Total")
    expect(page.locator("#write .verdict")).to_contain_text("It loses most")
    copy = page.locator("#write .what-if").get_by_label("Change a word")
    copy.fill(copy.input_value().replace("time", "king"))
    visitor.click("Compare the two")
    expect(page.locator("#write .by-word svg")).to_be_visible()
    visitor.click("Find the circuit")
    page.locator("#write .circuit g[data-key^=head]").first.click()
    expect(page.locator("#write .closer svg")).to_be_visible()
    assert len(scheduler.calls) == before + 4
    visitor.click("Switch off " + page.locator("#write .circuit .closer b").first.text_content())
    expect(visitor.button("Work it out")).to_be_visible()  # the total effects do not follow by themselves


def test_the_page_says_that_it_waits_and_is_not_taken_for_a_program(space, scheduler, visit):
    visitor = visit(space.url)
    visitor.set(max_new_tokens=3)
    scheduler.has_a_gpu.clear()
    visitor.click("Generate")
    expect(visitor.page.locator("#write")).to_contain_text("Waiting for ZeroGPU")
    scheduler.has_a_gpu.set()
    expect(visitor.status).to_contain_text("stopped")
    expect(visitor.page.locator("#write")).not_to_contain_text("Waiting for ZeroGPU")

    visitor.page.set_extra_http_headers({"X-IP-Token": "spent"})
    visitor.click("Generate")
    expect(visitor.page.locator("#write")).to_contain_text("exceeded your ZeroGPU quota")
    advice = "Authenticate with a Hugging Face token"
    expect(visitor.page.locator("#write")).not_to_contain_text(advice)
    assert advice in space.http.post("/v1/completions", json={}, headers={"X-IP-Token": "spent"}).text


@pytest.mark.parametrize("factor", [1, 1.5])
def test_the_seconds_reserved_are_those_that_we_mean_on_any_hardware(factor, monkeypatch):
    from spaces.zero import client, config

    from playground.server.workers.zero_gpu import on_gpu

    asked = {}
    monkeypatch.setattr(config, "get_config", lambda: {"duration_factor": factor})
    monkeypatch.setattr(client, "default_gpu_size", lambda: "large")
    monkeypatch.setattr("spaces.GPU", lambda work, **options: asked.update(options))
    on_gpu(print)
    assert client.get_duration_seconds(timedelta(seconds=asked["duration"]([], 60)), None) == 60


@pytest.mark.parametrize(("option", "text"), [("one_line", "Hi. A"), ("whole_sentences", "Hi.")])
def test_a_storys_output_options(space, option, text):
    story = {"prompt": PROMPT, option: True}
    body = {"model": "tales-byte", "story": story, "forced": list(b"Hi. A\nb"), "most_tokens": 7}
    lines = filter(None, space.http.post("/playground/api/write", json=body).text.split("\n"))
    messages = [message for line in lines for message in json.loads(line.removeprefix("data: "))]
    assert [message["type"] for message in messages[-2:]] == ["end", "closed"], messages[-1]
    written = "".join(token["text"] for message in messages for token in message.get("tokens", []))
    assert written[: len(written) - messages[-2]["samples"][0]["hidden"]] == text


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_quantised_weights_reach_the_worker(scheduler, tmp_path, precision):
    wide = tmp_path / "wide"  # matrices of a megabyte and more are allocated in another way
    random_reference("gptj", n_embd=512, n_inner=4096, n_layer=1).save_pretrained(wide)
    text = playground.load(wide, precision=precision).generate("Once", max_new_tokens=9, temperature=0).text
    with on_zero_gpu(scheduler, tmp_path, "--model", wide, "--precision", precision) as server:
        before = len(scheduler.calls)
        answer = server.http.post("/v1/completions", json={"prompt": "Once", "max_tokens": 9, "temperature": 0})
        assert (answer.json()["choices"][0]["text"], len(scheduler.calls)) == (text, before + 1)
        eventually(lambda: scheduler.released == len(scheduler.calls))
