"""How soon a new process shows its first token, and its page, beside the time that importing Fabric takes.

It exits with an error if the first token takes over a fifth longer than `import lightning_fabric`.
"""

import argparse
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from shutil import which
from statistics import median

from playwright.sync_api import Browser, sync_playwright
from serving import ServerProcess

ROOT = Path(__file__).parents[1]
FABRICS = ("lightning_fabric", "lightning.fabric")
# An installed package has its bytecode, as Fabric has.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

Times = dict[str, float]


def first_output(name: str, *arguments: str) -> Times:
    """Up to the first byte, so that neither side is charged for Python's exit."""
    began, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=ENVIRONMENT, stdout=pipe, stderr=pipe) as process:
        has_output, seconds = process.stdout.read(1), time.perf_counter() - began
        process.kill()
        if not has_output:
            sys.exit(process.stderr.read().decode())
    return {name: seconds}


def serve(model: str, browser: Browser) -> Times:
    with browser.new_context() as context:
        began = time.perf_counter()
        with ServerProcess("--model", model, environment=ENVIRONMENT) as server:
            url, times, page = server.url, {"serve: listening": time.perf_counter() - began}, context.new_page()
            page.set_default_timeout(300_000)
            page.goto(url, wait_until="commit")
            page.locator("#picker .facts:not(:empty)").wait_for()
            times["serve: page drawn"] = time.perf_counter() - began
            page.locator("#picker .facts", has_text="tokens").wait_for()
            return times | {"serve: model shown as ready": time.perf_counter() - began}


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
