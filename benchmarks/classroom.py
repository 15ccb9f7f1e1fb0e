"""A class at once: 100 users who write and read at a human pace, for 30 minutes.

Two users are real browsers. The others mix the page's own requests with the API's, and some stop or
drop their runs. It exits with an error if a target is missed.
Usage: python benchmarks/classroom.py [--model M ...] [--users N] [--minutes N]
"""

import argparse
import itertools
import json
import random
import shutil
import socket
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pydoc_data.topics import topics
from statistics import fmean, median, quantiles

import httpx
from playwright.sync_api import sync_playwright
from serving import ServerProcess

TEXT = " ".join(" ".join(topics.values()).split())
KNOBS = {"temperature": 0.8, "top_p": 0.95}  # the page opens on these
LENGTH = 40
PAUSE = (10, 20)  # seconds: eight to read the answer, and the rest to type


class Server(ServerProcess):
    def __init__(self, *models: str) -> None:
        super().__init__(*(word for model in models for word in ("--model", model)))
        self.models = models
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx.Client(base_url=self.url, timeout=300, trust_env=False, limits=limits)
        while not self.http.get("/health").json()["ready"]:
            time.sleep(0.2)

    @contextmanager
    def events(self, path: str, body: object, visitor: str = "") -> Iterator[Iterator[object]]:
        with self.http.stream("POST", path, json=body, headers={"X-Playground-Visitor": visitor}) as response:
            lines = response.raise_for_status().iter_lines()
            yield (json.loads(line[6:]) for line in lines if line.startswith("data: ") and line != "data: [DONE]")

    def wait_until_idle(self) -> int:
        """The runs that are left after some seconds."""
        for _ in range(300):
            if not (runs := self.http.get("/health").json()["runs"]):
                break
            time.sleep(0.1)
        return runs


class Pupil:
    """Each action returns the text that it got, or None if it gave the run up."""

    def __init__(self, server: Server, model: str) -> None:
        self.server, self.model, self._name = server, model, uuid.uuid4().hex
        self.waits: list[float] = []  # for first tokens
        self.answers: list[float] = []  # the seconds to the last token, on the page

    def page(self, prompt: str, seed: int) -> str:
        order = {
            "model": self.model,
            "prompt": prompt,
            "knobs": KNOBS | {"seed": seed, "max_new_tokens": LENGTH},
        }
        began, messages, times = time.monotonic(), [], []
        with self.server.events("/playground/api/write", order, self._name) as events:
            for message in itertools.chain.from_iterable(events):
                messages.append(message)
                times += [time.monotonic() - began] * bool(message.get("tokens"))
        self.waits += times[:1]
        self.answers += times[-1:]
        tokens = [token for message in messages for token in message.get("tokens", ())]
        with self.server.events(
            "/playground/api/inspect", order | {"written": [tokens[0]["id"]]}, self._name
        ) as events:
            messages += itertools.chain.from_iterable(events)
        assert Counter(message["type"] for message in messages)["closed"] == 2, messages[-1]
        return "".join(token["text"] for token in tokens)

    def openai(self, prompt: str, seed: int, model: str = "") -> str:
        body = KNOBS | {"model": model or self.server.models[0], "prompt": prompt, "seed": seed, "max_tokens": LENGTH}
        return self.server.http.post("/v1/completions", json=body).raise_for_status().json()["choices"][0]["text"]

    def openai_stream(self, prompt: str, seed: int) -> str:
        body = KNOBS | {"prompt": prompt, "seed": seed, "max_tokens": LENGTH, "stream": True}
        began = time.monotonic()
        with self.server.events("/v1/completions", body) as events:  # from the address that all share
            first = next(events)
            self.waits.append(time.monotonic() - began)
            return "".join(event["choices"][0]["text"] for event in (first, *events))

    def page_stop(self, prompt: str, seed: int) -> None:
        order = {"model": self.model, "prompt": prompt, "knobs": {"max_new_tokens": 2000, "n": 2}}
        with self.server.events("/playground/api/write", order, self._name) as events:
            next(messages for messages in events if any("tokens" in message for message in messages))

    def kobold_abort(self, prompt: str, seed: int) -> None:
        key = {"genkey": uuid.uuid4().hex}
        body = key | {"prompt": prompt, "max_length": 1000, "bypass_eos": True}
        with self.server.events("/api/extra/generate/stream", body, self._name) as events:
            next(events)
            own = {"X-Playground-Visitor": self._name}  # a genkey belongs to its visitor
            assert self.server.http.post("/api/extra/abort", json=key, headers=own).json()["success"] == "true"
            assert list(events)[-1]["finish_reason"] == "length"

    def dropped(self, prompt: str, seed: int) -> None:
        body = json.dumps({"prompt": prompt, "max_tokens": 2000, "ignore_eos": True}).encode()
        with hanging(self.server, body, whole=seed % 3 > 0):
            time.sleep(1)


@contextmanager
def hanging(server: Server, body: bytes, whole: bool = True) -> Iterator[None]:
    """A request whose answer nobody reads, and whose connection is then dropped."""
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as connection:
        connection.sendall(head + (body if whole else body[:9]))
        yield


@contextmanager
def browser_action(server: Server) -> Iterator[Callable[[str, int], str]]:
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page()
        page.set_default_timeout(120_000)
        page.goto(server.url)
        page.wait_for_selector("#write .candidate")

        def browser(prompt: str, seed: int) -> str:
            page.locator("#prompt textarea").fill(prompt)
            for name, value in (("seed", seed), ("max_new_tokens", LENGTH)):
                page.locator(f"#knob-{name}").locator("input:not([type=range]), textarea").first.fill(str(value))
            page.get_by_role("button", name="Generate").click()
            page.locator("#write .status", has_text=f"seed {seed} · stopped").wait_for()
            return page.locator("#prompt textarea").input_value().removeprefix(prompt)

        yield browser


def lesson(server: Server, users: int, seconds: float, checked: int) -> bool:
    models = itertools.islice(itertools.cycle(server.models), users)
    pupils, ends, done = [Pupil(server, model) for model in models], time.monotonic() + seconds, []

    def work(number: int, actions: list[Callable[[str, int], str | None]]) -> None:
        chance = random.Random(number)
        time.sleep(chance.uniform(0, PAUSE[1]))
        while time.monotonic() < ends:
            start, action = chance.randrange(len(TEXT) - 2000), chance.choice(actions)
            prompt, seed = TEXT[start : start + chance.choice([20, 100, 300, 1500])], chance.randrange(1, 10**9)
            writer = pupils[number if action.__name__ == "page" else 0]  # the other actions use the first model
            done.append((action.__name__, writer, prompt, seed, action(prompt, seed)))
            time.sleep(max(0, min(chance.uniform(*PAUSE), ends - time.monotonic())))

    def user(number: int) -> None:
        if number >= 2:
            pupil = pupils[number]
            finishing = [pupil.page, pupil.page, pupil.openai, pupil.openai_stream]
            return work(number, [*finishing, pupil.page_stop, pupil.kobold_abort, pupil.dropped])
        with browser_action(server) as action:
            work(number, [action])

    with ThreadPoolExecutor(users) as pool:
        working = [pool.submit(user, number) for number in range(users)]
        time.sleep(seconds / 3)
        memory = []
        while time.monotonic() < ends:
            memory.append(server.process.memory_info().rss)
            time.sleep(1)
    errors = [error for future in working if (error := future.exception())]
    left, waits = server.wait_until_idle(), [wait for pupil in pupils for wait in pupil.waits]
    texts = [entry for entry in done if entry[-1] is not None]
    texts = random.Random(0).sample(texts, min(len(texts), checked))
    different = sum(writer.openai(prompt, seed, writer.model) != text for _, writer, prompt, seed, text in texts)
    middle, high, spread = median(waits), quantiles(waits, n=20)[-1], (max(memory) - min(memory)) / fmean(memory)
    print(f"{len(done)} actions: {dict(Counter(entry[0] for entry in done))}; {len(errors)} errors {errors or ''}")
    print(f"first token: {middle:.2f} s at the median, {high:.2f} s at the 95th percentile")
    answers = [seconds for pupil in pupils for seconds in pupil.answers]
    print(f"last token: {median(answers):.1f} s at the median, {quantiles(answers, n=20)[-1]:.1f} s at the 95th")
    print(f"{different} of {len(texts)} seeded texts differ from solo runs; {left} runs are left")
    print(f"memory in the last two thirds: {min(memory) / 1e6:.0f} to {max(memory) / 1e6:.0f} MB ({spread:.1%})")
    return not (errors or different or left) and middle <= 1.5 and high <= 4 and spread <= 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", default=["pythia-160m"], help="users of the page take turns among them")
    parser.add_argument("--users", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--checked", type=int, default=300, help="texts to write again alone")
    arguments = parser.parse_args()
    with Server(*arguments.model) as server:
        passed = lesson(server, arguments.users, 60 * arguments.minutes, arguments.checked)
        log = server.logged
    print(f"the server logged: {log or 'nothing'}")
    sys.exit(not passed or bool(log))


if __name__ == "__main__":
    main()
