"""`serve --replicas 2` on a real local Ray. The tests share one server, in order: the last two break and stop it."""

import ipaddress
import json
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import playground
from playground.cli import main
from playground.server.replicas.cluster import even_resources
from tests.support.browser import eventually
from tests.support.process import assert_every_dialect_writes, serving
from tests.support.samplers import assert_follows_its_file, forcing
from tests.support.stopping import assert_stop_keeps_the_best_of

# It notes which process wrote each token of a seed, and slows that process down if a file says so.
WITNESS = """
import os, pathlib, time

HERE = pathlib.Path(__file__).parent

def on_token(draft):
    with (HERE / f"seed-{draft.request.settings.seed}").open("a") as file:
        print(os.getpid(), file=file)
    if (HERE / f"slow-{os.getpid()}").exists():
        time.sleep(0.1)
"""
SHOUT = """
local script = {}
function script.outmod() kobold.outputs[1] = kobold.outputs[1]:upper() end
return script
"""
WATCHED = {"hooks": ["witness"]}


@pytest.fixture(scope="module")
def model():
    return playground.load("tales-byte", device="cpu")


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory() as place:  # pytest's paths are too long for Ray's sockets
        folder = Path(place)
        (folder / "witness.py").write_text(WITNESS)
        (folder / "shout.lua").write_text(SHOUT)
        flags = ["--model", "tales-byte", "--device", "cpu", "--replicas", "2", "--chat-template", "chatml"]
        hooks = ["--hook", folder / "witness.py", "--hook", folder / "shout.lua"]
        (folder / "mine.py").write_text(forcing("x"))
        flags += ["--sampler", folder / "mine.py"]
        with serving("-m", "playground", "serve", *flags, *hooks, RAY_TMPDIR=place) as server:
            server.folder = folder
            eventually(lambda: server.http.get("/health").json()["ready"], seconds=180)
            yield server


def writers(server, seed):
    file = server.folder / f"seed-{seed}"
    return list(map(int, file.read_text().split())) if file.exists() else []


def post(server, path, **body):
    return server.http.post(path, json=body).raise_for_status().json()


@contextmanager
def streaming(server, **body):
    """Gives all the events, once the first has come."""
    with server.http.stream("POST", "/v1/completions", json=body | {"stream": True, "ignore_eos": True}) as response:
        events = (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: {"))
        first = next(events)
        yield lambda: [first, *events]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_saved_sampler_reaches_the_replicas(server):
    assert_follows_its_file(server.http, server.folder / "mine.py")


def test_every_dialect_writes_what_one_process_does(server, model):
    assert_every_dialect_writes(server.http, model.generate("Once", max_new_tokens=9, temperature=0).text)


def test_the_page_scores_why_and_userscripts_work(server, model):
    loaded = server.http.post("/playground/api/model", json={"model": "tales-byte"}).text
    assert json.loads(loaded.splitlines()[0][6:])[0]["facts"] == f"{model.facts} · 2 replicas"
    why = post(server, "/v1/why", prompt="Once upon a")
    assert why["logit_difference"] == pytest.approx(model.why("Once upon a").logit_difference, abs=1e-3)
    echo = post(server, "/v1/completions", prompt="Once upon a", max_tokens=0, echo=True, logprobs=1)
    assert echo["choices"][0]["logprobs"]["token_logprobs"][1:] == pytest.approx(
        model.score("Once upon a").logprobs[1:], abs=1e-3
    )
    shouted = post(server, "/v1/completions", prompt="Once", max_tokens=9, seed=1, hooks=["shout"])
    assert shouted["choices"][0]["text"] == model.generate("Once", max_new_tokens=9, seed=1).text.upper()


def test_stop_keeps_the_best_of_so_far(server):
    assert_stop_keeps_the_best_of(server.http, lambda: len(writers(server, 77)) >= 10, seed=77, **WATCHED)


def test_ray_stays_on_loopback(server):
    processes = psutil.Process(server.pid).children(recursive=True)
    commands = [" ".join(process.cmdline()) for process in processes]
    assert sum("ServeReplica" in command for command in commands) == 2
    assert not [command for command in commands if command.startswith("ray::Proxy") or "/dashboard.py" in command]
    sockets = [one for process in (psutil.Process(server.pid), *processes) for one in process.net_connections()]
    assert sum(one.status == psutil.CONN_LISTEN for one in sockets) > 5
    hosts = {address.ip.removeprefix("::ffff:") for one in sockets for address in (one.laddr, one.raddr) if address}
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts


def test_a_conversation_returns_to_its_replica_and_others_spread(server):
    homes = set()
    for seed in range(100, 116):
        text = f"{seed} years ago, there was"
        messages = [{"role": "system", "content": "You tell tales to children."}, {"role": "user", "content": text}]
        for turn in range(2):
            asked = WATCHED | {"max_tokens": 1, "ignore_eos": True}
            post(server, "/v1/completions", prompt=text + " a king" * turn, seed=seed, **asked)
            post(server, "/v1/chat/completions", messages=messages, seed=seed + 100, **asked)
            messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]
        for kind, seen in enumerate((writers(server, seed), writers(server, seed + 100))):
            assert seen == [seen[0]] * 2
            homes.add((kind, seen[0]))
    assert len(homes) == 4


def test_a_class_with_one_prompt_uses_both_and_hanging_up_stops_the_work(server):
    seeds = range(300, 307)
    with ExitStack() as streams:
        for seed in seeds:
            streams.enter_context(streaming(server, prompt="Once", seed=seed, max_tokens=30_000, **WATCHED))
    assert len({writers(server, seed)[0] for seed in seeds}) == 2
    eventually(lambda: server.http.get("/health").json()["runs"] == 0)

    def have_stopped():
        before = [len(writers(server, seed)) for seed in seeds]
        for number in range(8):
            post(server, "/v1/completions", prompt=str(number), max_tokens=2)
        return before == [len(writers(server, seed)) for seed in seeds]

    eventually(have_stopped)


def test_a_class_that_clicks_at_once_is_split_evenly(server):
    seeds = range(900, 920)
    with ExitStack() as streams, ThreadPoolExecutor(len(seeds)) as threads:
        runs = [streaming(server, prompt="Once", seed=seed, max_tokens=30_000, **WATCHED) for seed in seeds]
        list(threads.map(streams.enter_context, runs))
    assert max(Counter(writers(server, seed)[0] for seed in seeds).values()) <= 12
    eventually(lambda: server.http.get("/health").json()["runs"] == 0)


def test_killing_a_replica_in_mid_stream_changes_no_text(server, model):
    prompt, tokens = "There was once a miller who", 200
    post(server, "/v1/completions", prompt=prompt, seed=400, max_tokens=1, **WATCHED)
    (victim,) = writers(server, 400)
    (server.folder / f"slow-{victim}").touch()
    cases = [{"seed": 401, **WATCHED}, {"seed": 402, "stop": ["the end of it"]}, {"seed": 403, "n": 2}]
    with ExitStack() as streams:
        rests = [streams.enter_context(streaming(server, prompt=prompt, max_tokens=tokens, **case)) for case in cases]
        psutil.Process(victim).kill()
        for case, rest in zip(cases, rests, strict=True):
            knobs = {name: value for name, value in case.items() if name != "hooks"}
            samples = model.generate(prompt, max_new_tokens=tokens, ignore_eos=True, **knobs).samples
            choices = [choice for event in rest() for choice in event["choices"]]
            for index, sample in enumerate(samples):
                assert "".join(choice["text"] for choice in choices if choice["index"] == index) == sample.text
    assert server.output().count("A replica was lost") >= len(cases)
    assert len(set(writers(server, 401))) == 2


def test_sigterm_fails_the_streams_and_leaves_no_process(server):
    with streaming(server, prompt="Once", max_tokens=30_000) as rest:
        processes = psutil.Process(server.pid).children(recursive=True)
        server.terminate()
        assert "The server is stopping" in json.dumps(rest()[-1])
    assert server.wait(30) == 0
    assert len(processes) > 4
    eventually(lambda: not any(map(is_alive, processes)))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--replicas 0", "--replicas must be at least 1"),
        ("--ray-address auto", "say how many with --replicas"),
        ("--replicas 2 --device cuda:1", "--device cuda:1 does not work with --replicas"),
        ("--replicas 2 --ray-address ray://127.0.0.1:10001", "a ray:// client cannot stream"),
        ("--replicas 2", 'pip install ".[ray]"'),
    ],
)
def test_what_cannot_work_is_refused_by_name(flags, words, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(SystemExit):
        main(["serve", *flags.split()])
    assert words in capsys.readouterr().err


def test_zero_gpu_refuses_replicas(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    with pytest.raises(SystemExit):
        main(["serve", "--replicas", "2"])
    assert "--replicas does not work on ZeroGPU" in capsys.readouterr().err


def test_without_the_flag_ray_is_not_imported(monkeypatch):
    texts = []

    def write(pool, *_):
        texts.append(pool.get("tales-byte").generate("Once", max_new_tokens=3).text)

    monkeypatch.setattr("playground.server.launch.serve", write)
    main(["serve", "--model", "tales-byte"])
    assert texts[0]
    assert "ray" not in sys.modules


@pytest.mark.parametrize(
    ("machines", "replicas", "device", "cores", "gpus"),
    [
        ([{"CPU": 2}], 2, None, 1, 0),
        ([{"CPU": 2}], 3, None, 0.666, 0),
        ([{"CPU": 16}, {"CPU": 9}], 3, None, 4, 0),
        ([{"CPU": 2}, {"CPU": 16, "GPU": 2}], 2, None, 8, 1),
        ([{"CPU": 16, "GPU": 2}], 3, "cuda", 5, 0.5),
        ([{"CPU": 16, "GPU": 2}], 2, "cpu", 8, 0),
    ],
)
def test_replicas_share_the_machines_evenly(machines, replicas, device, cores, gpus):
    assert even_resources(machines, replicas, device) == {"num_cpus": cores, "num_gpus": gpus}
