import gc
import os
import tempfile

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # an idle PyTorch thread would spin on the other worker's core
os.environ["PLAYGROUND_LIBRARY"] = (_LIBRARY := tempfile.TemporaryDirectory()).name  # never the user's own
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts compiles the package again
# Each worker searches ports of its own, so that a restarted server finds its port still free.
os.environ["GRADIO_SERVER_PORT"] = str(17860 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))

import hypothesis
import pytest

pytest_plugins = [
    "tests.support.models",
    "tests.support.hub",
    "tests.support.browser",
    "tests.support.samplers",
    "tests.support.shared_page",
    "tests.support.training",
]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


# Files that take long, which go first so that the workers end together.
_LONG = ("replicas", "tests/ui/", "every_knob", "against_transformers", "zero_gpu", "tests/test_", "tests/model/")


def pytest_collection_modifyitems(items):
    def rank(item):
        file = item.nodeid.partition("::")[0]
        return next((place for place, part in enumerate(_LONG) if part in file), len(_LONG))

    items.sort(key=rank)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all that was imported


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI a missing browser or model must not pass for success."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report
