"""Call a request's hooks (user plugins), and turn their `edit_logits` into logits processors."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from playground.errors import PlaygroundError, brief
from playground.hooks import Draft, InstalledHook, Stop
from playground.hooks.loading import HOOK_LOCKS
from playground.hooks.lua import UserscriptError, start_scripts
from playground.request import Request
from playground.sampling.chain import StageFunction
from playground.sampling.distribution import Distribution
from playground.sampling.noise import fresh_seed
from playground.sampling.position import Position
from playground.story.rewriting import first_line, whole_sentences
from playground.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


def call_hook(hook: InstalledHook, function: str, expected: Any, *arguments: object) -> Any:
    """Call one of a hook's functions under its lock, and check the result's type. A failure names the hook."""
    with HOOK_LOCKS.held(hook):
        try:
            result = getattr(hook.code, function)(*arguments)
        except UserscriptError:
            raise
        except (Exception, SystemExit) as error:
            logger.debug("The hook %s failed", hook.name, exc_info=True)
            raise PlaygroundError(
                f"The hook {hook.name} failed in {function} ({brief(error, 200)}); switch it off or repair it."
            ) from error
    if not isinstance(result, expected):
        raise PlaygroundError(
            f"The hook {hook.name} returned {brief(result)} from {function}; switch it off or repair it."
        )
    return result


class _OneLine:
    def on_token(self, draft: Draft) -> Stop | None:
        return Stop() if "\n" in draft.text.lstrip() else None

    edit_text = staticmethod(first_line)


class _WholeSentences:
    edit_text = staticmethod(whole_sentences)


def edited_request(request: Request, tokenizer: Tokenizer, context_length: int) -> Request:
    """The request as edited by Python hooks and Lua userscripts, with a story's output trimming added as hooks."""
    for hook in request.hooks:
        if hook.has("edit_request"):
            request = call_hook(hook, "edit_request", Request, request)
    request = start_scripts(request, tokenizer, context_length, fresh_seed())
    if request.story is None:
        return request
    options = {"one_line": _OneLine(), "whole_sentences": _WholeSentences()}
    own = [InstalledHook(name, code) for name, code in options.items() if getattr(request.story, name)]
    return replace(request, hooks=(*request.hooks, *own))


def hook_stages(request: Request, draft_at: Callable[[Position], Draft]) -> dict[str, StageFunction]:
    return {f"hook {hook.name}": partial(_stage, hook, draft_at) for hook in request.hooks if hook.has("edit_logits")}


def _stage(
    hook: InstalledHook, draft_at: Callable[[Position], Draft], live: Distribution, at: Position
) -> Distribution:
    logits = np.full(at.token_sets.vocabulary_size, -np.inf)
    logits[live.ids] = live.logits
    returned = call_hook(hook, "edit_logits", np.ndarray | None, logits, draft_at(at))
    edited = logits if returned is None else returned
    if edited.shape != logits.shape or edited.dtype.kind != "f" or not edited.max() < np.inf:
        raise PlaygroundError(
            f"The hook {hook.name} gave NaN, +inf or another shape from edit_logits; switch it off or repair it."
        )
    edited = edited[live.ids].astype(np.float64)  # so a removed token stays removed
    return live if np.array_equal(edited, live.logits) else live.with_logits(edited).keep(edited > -np.inf)
