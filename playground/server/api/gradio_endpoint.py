"""The `/generate` endpoint of Gradio's own API, for `gradio_client`."""

from collections.abc import Iterator
from typing import Any

import gradio as gr
from gradio.events import api

from playground.errors import PlaygroundError
from playground.request import Request
from playground.sampling.settings import DEFAULTS, Settings
from playground.server.exposure import GUEST
from playground.server.page.report import UPDATE_SECONDS
from playground.server.pool import ModelPool


def add_generate_endpoint(pool: ModelPool) -> None:
    def generate(
        prompt: str,
        model: str = "",
        max_new_tokens: int = 128,
        temperature: float = 1.0,
        top_p: float = 1.0,
        top_k: int = 0,
        seed: int | None = None,
        knobs: dict[str, Any] | None = None,
    ) -> Iterator[str]:
        """Continue a prompt. Streams the continuation so far.

        Args:
            prompt: The text to continue.
            model: An offered model; if empty, the default one.
            max_new_tokens: The most tokens to write.
            temperature: 0 always takes the likeliest token; 1 is off.
            top_p: Keep the likeliest tokens until they add up to this probability; 1 is off.
            top_k: Keep only this many of the likeliest tokens; 0 is off.
            seed: The same seed and settings give the same text.
            knobs: Any other knobs by name, such as {"min_p": 0.05}.
        """
        named = {
            "max_new_tokens": max_new_tokens,
            "temperature": temperature,
            "top_p": top_p,
            "top_k": top_k,
            "seed": seed,
        }
        try:
            if not isinstance(prompt, str) or not isinstance(model, str) or not isinstance(knobs, dict | None):
                raise PlaygroundError("prompt and model must be text, and knobs an object.")
            for name in named.keys() & (knobs or {}).keys():
                if knobs and named[name] not in (DEFAULTS[name], knobs[name]):
                    raise PlaygroundError(f"{name} has one value as an argument and another in knobs; give one.")
            settings = Settings.of(named | (knobs or {}))
            if settings.n > 1:
                raise PlaygroundError("n must be 1 here, as one text is returned; /v1/completions gives several.")
            GUEST.set(True)  # this route never sees the owner's token
            pool.check_offered(model or pool.default)
            with pool.get(model or pool.default, large_download=True).generate(
                Request(prompt, settings, candidates=0)
            ) as run:
                text = ""
                while not run.exhausted:
                    text += "".join(step.text for step in run.take(UPDATE_SECONDS))
                    yield text
                for notice in run.notices:
                    gr.Warning(notice)
                yield run.text
        except PlaygroundError as error:
            raise gr.Error(str(error), print_exception=False) from None

    api(generate, api_name="generate", concurrency_limit=None)
