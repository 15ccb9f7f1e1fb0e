"""A stage with state is added in this one file, after everything was imported and the server has started."""

import pickle

import pytest
from playwright.sync_api import expect

import playground
from playground import PlaygroundError, PlaygroundWarning
from playground.cli import main
from playground.request import Request
from playground.sampling.presets import PRESETS
from playground.sampling.registry import State, default_order, stage, unregister
from playground.sampling.settings import KNOBS, REPETITION, Knob, Settings
from playground.sampling.token_sets import as_ids
from playground.server.page.panel import with_titles
from tests.support.browser import Visitor, running

PROMPT = "Once upon a time"
PLAIN = {"seed": 1, "max_new_tokens": 24, "ban_eos": True}
TIRED = PLAIN | {"fatigue": 5.0, "fatigue_span": 6}


def register_fatigue(after="temperature"):
    def remember(recent, token, before, after, at):
        return (*recent, token)[-at.settings.fatigue_span :]

    @stage(
        "penalty",
        Knob("Fatigue", 0.0, REPETITION, (0, 10, 0.5)),
        fatigue_span=Knob("Fatigue span", 2, slider=(1, 8, 1), off=False, help="How many tokens, 100% of them."),
        after=after,
        state=State((), remember),
    )
    def fatigue(live, at, recent):
        """Make the latest tokens less likely."""
        return live.shifted(as_ids(set(map(int, recent))), -at.settings.fatigue)


@pytest.fixture
def fatigue(tales_server):
    before = list(KNOBS), default_order()
    register_fatigue()
    yield
    unregister("fatigue")
    assert (list(KNOBS), default_order()) == before


@pytest.fixture
def text(fatigue, tales):
    text = tales.generate(PROMPT, **TIRED).text
    assert text not in (tales.generate(PROMPT, **knobs).text for knobs in (PLAIN, TIRED | {"fatigue_span": 1}))
    return text


def test_it_has_its_place_in_the_trace_and_goes_on_as_an_unbroken_run(fatigue, tales):
    knobs = TIRED | {"temperature": 0.9, "top_k": 30}
    steps = list(tales.generate(PROMPT, **knobs))
    ids = [step.token_id for step in steps]
    assert [each.knob for each in steps[1].trace.stages][-3:] == ["temperature", "fatigue", "top_k"]
    assert steps[9].state == (("fatigue", tuple(ids[4:10])),)
    for cut in range(1, 24, 3):
        rest = tales.generate(PROMPT, written=ids[:cut], **knobs | {"max_new_tokens": 24 - cut})
        assert rest.samples[0].token_ids == ids[cut:]
    trace, drawn = tales.inspect(Request(PROMPT, Settings.of(knobs), ids[:10]), (), steps[9].state)
    assert drawn == ids[10]
    assert trace.stages[-1].mass_left == pytest.approx(steps[10].trace.stages[-1].mass_left, abs=1e-4)
    with pytest.raises(PlaygroundError, match="fatigue cannot have the state"):
        tales.inspect(Request(PROMPT, Settings.of(knobs), ids[:10]), (), (("fatigue", 1.0),))


def test_it_is_a_flag(text, tales, monkeypatch, capsys):
    monkeypatch.setattr(playground, "load", lambda *_, **__: tales)
    flags = "--seed 1 --max-new-tokens 24 --ban-eos --fatigue 5 --fatigue-span 6"
    main(["generate", "--prompt", PROMPT, *flags.split()])
    assert capsys.readouterr().out == f"{text}\n"
    with pytest.raises(SystemExit):
        main(["generate", "--help-all"])
    assert "Make the latest tokens less likely. Off at 0." in " ".join(capsys.readouterr().out.split())


def test_it_is_a_field_of_a_running_server(text, tales_server):
    response = tales_server.http.post("/v1/completions", json={"prompt": PROMPT} | TIRED)
    assert response.json()["choices"][0]["text"] == text
    assert "fatigue" not in response.text + response.headers.get("x-playground-notice", "")
    refusal = tales_server.http.post("/v1/completions", json={"prompt": PROMPT, "fatigue": 11}).json()["error"]
    assert (refusal["param"], with_titles(refusal["message"])[:15]) == ("fatigue", "Fatigue must be")


def test_it_is_a_slider_and_travels_in_a_link(text, browser):
    with running("tales-byte") as server:
        schemas = server.http.get("/openapi.json").json()["components"]["schemas"]
        assert schemas["CompletionRequest"]["properties"]["fatigue"]["maximum"] == 10
        visitor = Visitor(browser, server.url)
        visitor.prompt.fill(PROMPT)
        visitor.set(temperature=1, top_p=1, **TIRED)
        assert visitor.page.locator("#knob-fatigue input[type=range]").input_value() == "5"
        assert visitor.run() == PROMPT + text
        other = Visitor(browser, visitor.link())
        expect(other.status).to_contain_text("length")
        assert (other.text(), other.control("fatigue_span").input_value()) == (PROMPT + text, "6")
        visitor.leave()
        other.leave()


def test_its_notices_follow_from_its_declaration(fatigue, tales):
    with pytest.warns(PlaygroundWarning, match="fatigue_span has no effect while fatigue is off"):
        tales.generate(PROMPT, max_new_tokens=1, fatigue_span=4)


def test_registering_again_replaces_it_and_older_settings_still_work(fatigue):
    order = Settings(sampler_order=["top_p", "temperature"], fatigue=1)
    register_fatigue(after="top_a")
    assert default_order().count("fatigue") == 1
    assert default_order().index("fatigue") == default_order().index("top_a") + 1
    assert (PRESETS["Balanced"].fatigue_span, PRESETS["Balanced"].but(fatigue=2).fatigue) == (2, 2)
    assert order.but(top_k=1).sampler_order == order.sampler_order


def test_a_bad_declaration_changes_nothing(fatigue):
    order = default_order()
    with pytest.raises(PlaygroundError, match="cannot follow 'nothing'"):
        register_fatigue(after="nothing")
    with pytest.raises(PlaygroundError, match="name top_k is taken"):
        stage("ban", Knob("Mine", False), top_k=Knob("Top-k", 0))(register_fatigue)
    assert default_order() == order


def test_settings_are_frozen_hashable_and_picklable():
    settings = Settings(top_k=3, logit_bias={1: 2, 3: 4}, stop="a")
    same = Settings(stop=["a"], logit_bias={3: 4, 1: 2}, top_k=3.0, top_p=1)
    assert len({settings, same, pickle.loads(pickle.dumps(settings)), settings.but(logit_bias={1: 2})}) == 2
    assert pickle.loads(pickle.dumps(Settings())).changed() == {}
    with pytest.raises(AttributeError):
        settings.top_k = 4


def test_settings_are_refused_where_their_knob_is_lacking():
    register_fatigue()
    sent = pickle.dumps(Settings(fatigue=1))
    unregister("fatigue")
    with pytest.raises(PlaygroundError, match="no knob 'fatigue'"):
        pickle.loads(sent)


@pytest.mark.parametrize("command", ["generate", "score", "why", "study", "serve", "space"])
def test_help_shows_a_dozen_knobs_and_help_all_the_rest(command, capsys):
    shown = []
    for option in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            main([command, option])
        words = capsys.readouterr().out.split()
        shown.append([name for name in KNOBS if f"--{name.replace('_', '-')}" in words])
    assert (len(shown[0]), shown[1]) == (12, list(KNOBS))
