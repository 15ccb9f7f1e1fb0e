"""Questions about the panel's values alone. No model is needed."""

from typing import Any

from playground.errors import PlaygroundError
from playground.sampling.settings import Settings
from playground.server.page.payloads import PanelValues, Payload, RunPayload, Updates, panel_settings
from playground.server.page.wording import with_titles
from playground.server.pool import ModelPool


class _KnobsPayload(Payload):
    knobs: PanelValues


def stage_order(pool: ModelPool, body: Any) -> Updates:
    """Every stage, in the order that a typed list of some of them stands for."""
    yield [{"type": "result", "stages": panel_settings(_KnobsPayload.read(body).knobs).sampler_order}]


def check_knobs(pool: ModelPool, body: Any) -> Updates:
    """What is wrong with each value on its own, for a message at its box."""
    knobs, problems = _KnobsPayload.read(body).knobs, {}
    for name in knobs.keys() & {*Settings.model_fields, "soft_prompt", "hooks"}:
        alone = {name: knobs[name]} | ({"max_new_tokens": pool.limits.tokens} if name == "min_new_tokens" else {})
        try:
            pool.limits.check_request(RunPayload(model="", knobs=alone).request(pool))
        except PlaygroundError as error:
            problems[name] = with_titles(str(error))
    yield [{"type": "result", "problems": problems}]
