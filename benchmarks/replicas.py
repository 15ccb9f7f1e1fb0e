"""Two replicas against one, on a local Ray with one core each, and then with one killed in mid-stream.

In turns, each server answers the same streamed requests. It exits with an error if a target is missed.
Usage: python benchmarks/replicas.py [--model M] [--users N] [--tokens N] [--rounds N] [--no-pin]
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pydoc_data.topics import topics
from statistics import harmonic_mean

import httpx
import psutil
from serving import ServerProcess

TEXT = " ".join(" ".join(topics.values()).split())
TARGET = 1.6


class Server(ServerProcess):
    def __init__(self, model: str, replicas: int) -> None:
        flags = ["--model", model, "--replicas", str(replicas), "--limit-running", "128"]
        super().__init__(*flags, environment=os.environ | {"OMP_NUM_THREADS": "1"})

    @cached_property
    def http(self) -> httpx.Client:
        return httpx.Client(base_url=self.url, timeout=300, trust_env=False)

    def warm_up(self) -> None:
        """Return once its replicas are up and have written."""
        self.lesson(range(-9, -1), 3)

    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def replicas(self) -> list[psutil.Process]:
        return [child for child in self.process.children(recursive=True) if "ServeReplica" in " ".join(child.cmdline())]

    def pin(self, count: int) -> None:
        """Hold all of its processes to so many cores."""
        cores = sorted(os.sched_getaffinity(0))[:count]
        for process in self.processes():
            for thread in process.threads():
                with suppress(ProcessLookupError):  # it has ended since
                    os.sched_setaffinity(thread.id, cores)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Even an idle Ray takes an eighth of a core."""
        processes = self.processes()
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            for process in processes:
                process.resume()

    def write(self, number: int, tokens: int, on_text: Callable[[], object]) -> str:
        body = {"prompt": TEXT[997 * number :][:80], "seed": number, "max_tokens": tokens, "ignore_eos": True}
        text = ""
        with self.http.stream("POST", "/v1/completions", json=body | {"top_p": 0.95, "stream": True}) as response:
            for line in response.raise_for_status().iter_lines():
                if line.startswith("data: {"):
                    text += json.loads(line[6:])["choices"][0]["text"]
                    on_text()
        return text

    def lesson(self, numbers: range, tokens: int, on_text: Callable[[], object] = bool) -> tuple[float, list[str]]:
        """Tokens per second, and the texts."""
        began = time.monotonic()
        with ThreadPoolExecutor(len(numbers)) as pool:
            texts = list(pool.map(lambda number: self.write(number, tokens, on_text), numbers))
        return len(numbers) * tokens / (time.monotonic() - began), texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="pythia-160m")
    parser.add_argument("--users", type=int, default=48)
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--pin",
        action=argparse.BooleanOptionalAction,
        default=hasattr(os, "sched_setaffinity"),
        help="one core for each replica, the server and Ray included",
    )
    arguments = parser.parse_args()
    users, tokens = range(arguments.users * arguments.rounds), arguments.tokens
    classes = [users[at : at + arguments.users] for at in users[:: arguments.users]]
    with Server(arguments.model, 2) as server:
        with Server(arguments.model, 1) as lone:
            rounds = []
            lone.warm_up()
            server.warm_up()
            if arguments.pin:
                lone.pin(1)
                server.pin(2)
            for numbers in classes:
                with server.suspended():
                    first = lone.lesson(numbers, tokens)
                with lone.suspended():
                    rounds.append((first, server.lesson(numbers, tokens)))
        one, two = (harmonic_mean([each[side][0] for each in rounds]) for side in (0, 1))
        texts, from_two = ([text for each in rounds for text in each[side][1]] for side in (0, 1))
        print(f"tokens/s: {one:.1f} from one replica, {two:.1f} from two, {two / one:.2f} times (target {TARGET})")
        print("by round:", *(f"{second[0] / first[0]:.2f}" for first, second in rounds), flush=True)
        few, victim = users[:12], server.replicas()[0]
        pieces = iter(range(len(few) * tokens))
        _, after_kill = server.lesson(few, tokens, lambda: next(pieces, 0) == 4 * len(few) and victim.kill())
        was_killed = not victim.is_running() or victim.status() == psutil.STATUS_ZOMBIE
    changed = [sum(map(str.__ne__, texts, others)) for others in (from_two, after_kill)]
    print(
        f"texts unlike those of one replica: {changed[0]} of {len(users)}; with one killed, {changed[1]} of {len(few)}"
    )
    sys.exit(two < TARGET * one or any(changed) or not was_killed)


if __name__ == "__main__":
    main()
