import json
import pickle

from playwright.sync_api import expect

from playground.checkpoints.loader import load_model
from playground.checkpoints.spec import LoadHost, ModelSpec
from playground.cli import main
from playground.language_model import LanguageModel
from playground.server.addons import Addons
from playground.server.limits import Limits
from playground.server.workers.gpu_calls import GpuDispatcher
from tests.support.browser import PROMPT, running

SHOUT = {"inmod": "print('got ' .. kobold.submission)", "outmod": "kobold.outputs[1] = kobold.outputs[1]:upper()"}


def test_a_visitor_leaves_nothing_behind(tales, script, capsys):
    path = script(
        outmod="""
        local file = kobold.get_config_file()
        kobold.outputs[1] = tostring(last) .. file:read("a")
        last = kobold.submission
        file:write(last)
        print(last)"""
    )
    hooks = Addons([path]).chosen_hooks(["script"])
    runs = [tales.generate(prompt, hooks=hooks, max_new_tokens=1) for prompt in ("secret", "other")]
    assert [run.text for run in runs] == ["nil", "nil"]
    assert "for this run only" in runs[1].notices[0]
    assert runs[1].notices[1:] == ["script printed:\nother"]
    assert not path.with_name("script.lua.conf").exists()
    assert "secret" not in capsys.readouterr().err


def test_a_remote_worker_starts_the_scripts_again(tales, script):
    def on_gpu(work):
        return lambda tasks, seconds: work(pickle.loads(pickle.dumps(tasks)), seconds)

    addons = Addons([script(**SHOUT, genmod="kobold.logits[1][102] = -math.huge")])
    loaded = load_model(ModelSpec("tales-byte", device="cpu"), LoadHost())
    model = LanguageModel(GpuDispatcher(on_gpu, addons.hooks, Limits()).client_for(loaded), loaded.tokenizer)
    options = {"seed": 1, "n": 2, "max_new_tokens": 20}
    run = model.generate(PROMPT, hooks=addons.chosen_hooks(["script"]), **options)
    expected = tales.generate(PROMPT, hooks=["no_letter_e"], **options).samples
    assert [sample.text for sample in run.samples] == [sample.text.upper() for sample in expected]
    assert run.notices == [f"script printed:\ngot {PROMPT}"]


def test_a_space_gets_the_script_its_config_and_lupa(script, tmp_path):
    path, out = script("kobold.get_config_file():write('mine')", genmod=""), tmp_path / "space"
    main(["space", "--out", str(out), "--hook", str(path), "--hook", "no_letter_e"])
    assert (out / "hooks" / "script.lua.conf").read_text() == "mine"
    assert (out / "playground" / "hooks" / "lua" / "runtime.lua").is_file()
    assert "lupa" in (out / "requirements.txt").read_text()
    assert """str(HERE / 'hooks/script.lua'),\n    "--hook", 'no_letter_e',""" in (out / "app.py").read_text()


def test_the_kobold_route_and_the_story_tab(visit, script, tales):
    keeper = script(
        name="keeper", outmod="kobold.memory = 'Kept.' kobold.worldinfo.folders[1][1].content = 'In the mill.'"
    )
    story = {
        **{"gamestarted": True, "prompt": PROMPT, "actions": [], "wifolders_d": {"3": {"name": "Places"}}},
        "worldinfo": [{"key": "where", "content": "Nowhere.", "folder": 3}],
    }
    with running("tales-byte", addons=Addons([script(**SHOUT), keeper])) as server:
        body = {"prompt": PROMPT, "max_length": 9, "temperature": 0, "hooks": ["script"]}
        response = server.http.post("/api/v1/generate", json=body)
        expected = tales.generate(PROMPT, max_new_tokens=9, temperature=0).text.upper()
        assert response.json()["results"][0]["text"] == expected
        assert f"got {PROMPT}" in response.headers["X-Playground-Notice"]

        visitor = visit(server.url)
        visitor.set(max_new_tokens=5)
        visitor.page.get_by_text("Soft prompt and hooks").click()
        visitor.page.get_by_label("keeper").check()
        visitor.tab("Story")
        visitor.upload("#story", "tale.json", json.dumps(story).encode())
        expect(visitor.story).to_have_value(PROMPT)
        visitor.run("Generate", "#story")
        expect(visitor.page.get_by_label("Memory", exact=True)).to_have_value("Kept.")
        visitor.unfold("Export")
        (entry,) = json.loads(visitor.download("For KoboldAI"))["worldinfo"]
        assert (entry["content"], entry["folder"]) == ("In the mill.", 3)
