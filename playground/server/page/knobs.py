"""The handlers that validate the sampling panel's values. They need no model."""

from typing import Any

from playground.errors import PlaygroundError
from playground.sampling.settings import KNOBS
from playground.server.page.payloads import PanelValues, Payload, RunPayload, Updates, panel_settings
from playground.server.page.wording import with_titles
from playground.server.pool import ModelPool


class _KnobsPayload(Payload):
    knobs: PanelValues


def stage_order(pool: ModelPool, body: Any) -> Updates:
    """Send the full order of the sampler stages that the panel's partial list stands for."""
    yield [{"type": "result", "stages": panel_settings(_KnobsPayload.read(body).knobs).sampler_order}]


def check_knobs(pool: ModelPool, body: Any) -> Updates:
    """Validate each of the panel's values on its own, and send the error messages by knob."""
    knobs, problems = _KnobsPayload.read(body).knobs, {}
    for name in knobs.keys() & {*KNOBS, "soft_prompt", "hooks"}:
        alone = {name: knobs[name]} | ({"max_new_tokens": pool.limits.tokens} if name == "min_new_tokens" else {})
        try:
            pool.limits.check_request(RunPayload(model="", knobs=alone).request(pool))
        except PlaygroundError as error:
            problems[name] = with_titles(str(error))
    yield [{"type": "result", "problems": problems}]
