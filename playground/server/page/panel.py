"""The handlers that validate the page's sampling controls, and put their labels into messages: Top-p for `top_p`."""

import re

from playground.errors import PlaygroundError
from playground.sampling.custom.files import SAMPLER_FILES
from playground.sampling.registry import custom_stages
from playground.sampling.settings import CUSTOM, KNOBS
from playground.server.page.payloads import Message, PanelValues, Payload, RunPayload, Updates, panel_settings
from playground.server.pool import ModelPool
from playground.ui.panel import knob_layout

_PLAIN = "temperature|seed|stop|n|regex|grammar"  # these name a knob only where a knob's name is expected
_QUOTED = r"""(?<!\w)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_KNOB = re.compile(
    rf"{_QUOTED}|(?<![\w/.\\-])(?:(?!(?:{_PLAIN})\b)\w+"
    rf"|(?:{_PLAIN})(?=,| \(| (?:must|cannot|holds|is|are|and|has|does)\b)"
    rf"|(?<=lower )n|(?<=entry of )stop)(?![\w/-]|\.\w)"
)


def with_titles(text: str) -> str:
    """The text with sampling parameters' names replaced by their labels on the page, except in quotes and paths."""
    titles = {"soft_prompt": "soft prompt"} | {
        name: knob.title
        for name, knob in KNOBS.items()
        if knob.group != CUSTOM or "_" in name or text.startswith(f"{name} ")  # it may be any word of a sentence
    }
    return _KNOB.sub(lambda found: titles.get(found[0], found[0]), text).replace(", not ''.", ", not empty.")


def reworded(message: Message) -> Message:
    """A message for the page, with the sampling parameters' names in its warnings replaced by their labels."""
    return message | {"notices": list(map(with_titles, message["notices"]))} if "notices" in message else message


class _KnobsPayload(Payload):
    knobs: PanelValues


def stage_order(pool: ModelPool, payload: _KnobsPayload) -> Updates:
    """Send the page the order of all logits processors, completed from the partial order that the user gave."""
    yield [{"type": "result", "stages": panel_settings(payload.knobs).sampler_order}]


def sampler_status(pool: ModelPool, payload: Payload) -> Updates:
    """Send the page hashes of the custom samplers' code and controls, to detect changes, and their load errors."""
    code = {name: stage.origin.digest for name, stage in custom_stages().items() if stage.origin}
    yield [{"type": "result", "layout": knob_layout(), "code": code, "problems": SAMPLER_FILES.problems}]


def check_knobs(pool: ModelPool, payload: _KnobsPayload) -> Updates:
    """Validate each of the page's sampling parameters on its own, and send the error messages by parameter."""
    knobs, problems = payload.knobs, {}
    for name in knobs.keys() & {*KNOBS, "soft_prompt", "hooks"}:
        alone = {name: knobs[name]} | ({"max_new_tokens": pool.limits.tokens} if name == "min_new_tokens" else {})
        try:
            pool.limits.check_request(RunPayload(model="", knobs=alone).request(pool))
        except PlaygroundError as error:
            problems[name] = with_titles(str(error))
    yield [{"type": "result", "problems": problems}]
