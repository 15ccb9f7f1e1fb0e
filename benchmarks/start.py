"""How soon a new process shows its first token, and its page, beside the time that importing Fabric takes.

It exits with an error if the first token takes over a fifth longer than `import lightning_fabric`.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from shutil import which
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import Browser, sync_playwright

ROOT = Path(__file__).parents[1]
FABRICS = ("lightning_fabric", "lightning.fabric")
# An installed package has its bytecode, as Fabric has.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

Times = dict[str, float]


@contextmanager
def started(*arguments: str) -> Iterator[tuple[subprocess.Popen[bytes], Callable[[], float]]]:
    """A new Python, and a clock that began just before it."""
    began, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=ENVIRONMENT, stdout=pipe, stderr=pipe) as process:
        try:
            yield process, lambda: time.perf_counter() - began
        finally:
            process.kill()


def first_output(name: str, *arguments: str) -> Times:
    """Up to the first byte, so that neither side is charged for Python's exit."""
    with started(*arguments) as (process, clock):
        assert process.stdout is not None
        assert process.stderr is not None
        if not process.stdout.read(1):
            sys.exit(process.stderr.read().decode())
        return {name: clock()}


def serve(model: str, browser: Browser) -> Times:
    with (
        browser.new_context() as context,
        TemporaryDirectory() as library,
        started("app.py", "--model", model, "--host", "127.0.0.1", "--library", library) as (process, clock),
    ):
        assert process.stderr is not None
        said = ""
        while not (address := re.search(r"is running at ([^\s#]+)", said)):
            if not (line := process.stderr.readline()):
                sys.exit(said)
            said += line.decode()
        times, page = {"serve: listening": clock()}, context.new_page()
        page.set_default_timeout(300_000)
        page.goto(address[1], wait_until="commit")
        page.locator("#picker .facts:not(:empty)").wait_for()
        times["serve: page drawn"] = clock()
        page.locator("#picker .facts", has_text="tokens").wait_for()
        return times | {"serve: model shown as ready": clock()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="pythia-160m")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--parts", nargs="+", default=["generate", "serve"], choices=["generate", "serve"])
    arguments = parser.parse_args()
    command = [
        "-m",
        "playground",
        "generate",
        "--model",
        arguments.model,
        "--prompt",
        "Once upon a time",
        "--seed",
        "1",
    ]
    generate = partial(first_output, "generate: first token", *command)
    generate()  # downloads the model and compiles the kernels, if need be
    trials = [partial(first_output, f"import {name}", "-uc", f"import {name}; print()") for name in FABRICS]
    trials += [generate] * ("generate" in arguments.parts)
    with sync_playwright() as playwright:
        if "serve" in arguments.parts:
            installed = next(filter(None, map(which, ("chromium", "chromium-browser", "google-chrome"))), None)
            trials.append(
                partial(serve, arguments.model, playwright.chromium.launch(executable_path=installed, args=QUIET))
            )
        rounds = [{name: taken for trial in trials for name, taken in trial().items()} for _ in range(arguments.rounds)]
    print(f"\n{arguments.model}, medians of {arguments.rounds} rounds\n")
    print("| From the start of a process | Seconds |", *(f"/ import {name} |" for name in FABRICS))
    print("|---|---|---|---|")
    for name in rounds[0]:
        ratios = (median(times[name] / times[f"import {fabric}"] for times in rounds) for fabric in FABRICS)
        print(f"| {name} | {median(times[name] for times in rounds):.2f} |", *(f"{ratio:.2f} |" for ratio in ratios))
    if "generate" in arguments.parts:
        sys.exit(median(times["generate: first token"] / times[f"import {FABRICS[0]}"] for times in rounds) > 1.2)


if __name__ == "__main__":
    main()
