"""The wheel works away from the checkout, with no Hub."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.process import ROOT, lend_kernels


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Arguments for running the installed command. Its dependencies are this environment's."""
    place = tmp_path_factory.mktemp("install")
    source = shutil.copytree(
        ROOT,
        place / "source",
        ignore=shutil.ignore_patterns(".*", "build", "node_modules", "*.egg-info", "tests", "__pycache__"),
    )
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", place / "site", source], check=True)
    shutil.rmtree(source)
    environment = os.environ | {
        "PYTHONPATH": str(place / "site"),
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(place / "empty"),
    }
    return place / "site", {"cwd": place, "env": environment, "text": True, "stderr": subprocess.PIPE}


def test_no_file_is_left_out(installed):
    def files(folder):
        return {
            path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts
        }

    assert files(installed[0] / "playground") == files(ROOT / "playground") | {
        "assets" / path for path in files(ROOT / "assets")
    }


def test_without_a_network_the_page_opens_on_the_bundled_model_and_says_why(installed, visit):
    site, options = installed
    lend_kernels(site)
    launcher = [site / "bin" / "playground.exe"] if os.name == "nt" else [sys.executable, site / "bin" / "playground"]
    with subprocess.Popen([*launcher, "serve"], **options) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127\S+", line)))
            visitor = visit(url)
            expect(visitor.page.locator("#picker .notice")).to_contain_text(
                re.compile("HF_HUB_OFFLINE.*bundled tales-byte")
            )
            visitor.set(seed=1)
            assert " the " in visitor.run()
        finally:
            server.terminate()


@pytest.mark.skipif(not shutil.which("make"), reason="no make")
def test_the_makefile_finds_a_windows_environment():
    command = ["make", "--dry-run", "--always-make", "run", "test", "OS=Windows_NT"]
    recipe = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert ".venv/Scripts/python -m pytest" in recipe
    assert ".venv/bin" not in recipe


def test_the_readme_runs_and_tests_without_make():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert re.search(r"^py -m pip install .*; py app\.py$", readme, re.MULTILINE)
    assert re.search(r"^py -m pip install .*\[dev\].*; py -m pytest", readme, re.MULTILINE)
