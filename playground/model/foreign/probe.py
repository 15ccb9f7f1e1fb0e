"""Trial passes that find what input a user's network takes, and whether padding and batching change its logits."""

import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from playground.errors import PlaygroundError, PlaygroundWarning, brief
from playground.model.foreign.network import ForeignNetwork

_SHORT = 8
_ASSUMED_CONTEXT = 1024
_LONGEST_TRIAL = 2048
_CONTEXT_NAMES = (
    *("context", "block_size", "context_length", "context_size", "sequence_len", "seq_len", "max_seq_len"),
    *("n_ctx", "n_positions", "max_position_embeddings"),
)
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 0.05  # as shares of the logits' range


@torch.inference_mode(False)
@torch.no_grad()
def probe(network: ForeignNetwork, context: int | None) -> tuple[ForeignNetwork, str]:
    """Find by trial passes a user's network's input type, context length and batching.

    Returns the network with these filled in, and a note for the status line.
    """
    if context is not None and (type(context) is not int or context < 2):
        raise PlaygroundError(f"context must be a whole number of tokens from 2 up, not {brief(context)}.")
    expected = context or _stated_context(network.function)
    with _checked_lookups(network.function):
        network, length = _first_pass(network, expected)
        network = _with_context(network, length, expected, is_given=context is not None)
        network, remark = _with_shortcuts(network, length)
    is_assumed = expected is None and network.context == _ASSUMED_CONTEXT > network.shortest
    return network, " · ".join(filter(None, ["without a cache", remark, "context assumed" * is_assumed]))


def trial_ids(network: ForeignNetwork, length: int, seed: int = 0) -> list[int]:
    """Random ids, from the lower half of the vocabulary, as the last rows of an output matrix may be padding."""
    ids: list[int] = np.random.default_rng(seed).integers(max(2, network.vocab_size // 2), size=length).tolist()
    return ids


def _stated_context(function: object) -> int | None:
    owners = (function, getattr(function, "config", None), getattr(function, "cfg", None))
    values = (getattr(owner, name, None) for owner in owners for name in _CONTEXT_NAMES)
    return next((min(value, _LONGEST_TRIAL) for value in values if type(value) is int and value > 1), None)


def _failure(network: ForeignNetwork, length: int, batch: int = 1) -> PlaygroundError | None:
    try:
        network.forward([trial_ids(network, length)] * batch)
    except PlaygroundError as error:
        return error
    return None


def _first_pass(network: ForeignNetwork, expected: int | None) -> tuple[ForeignNetwork, int]:
    """Find an input type and length that a user's network accepts.

    Returns the network with that type and its vocabulary size, and the length.
    """
    kinds = [network] if isinstance(network.function, nn.Module) else [network, replace(network, takes_numpy=True)]
    powers = [2**power for power in (3, 4, 5, 6, 7, 8, 9, 10, 2, 1) if 2**power <= (expected or _ASSUMED_CONTEXT)]
    errors: list[PlaygroundError] = []
    for length in dict.fromkeys([min(_SHORT, expected or _SHORT), expected or _SHORT, *powers]):
        failures = [_failure(kind, length) for kind in kinds]
        errors += filter(None, failures)
        if working := [kind for kind, failure in zip(kinds, failures, strict=True) if not failure]:
            ids = [trial_ids(network, length)]
            output = working[0].output(ids)
            found = working[0 if isinstance(output, Tensor) else -1]  # NumPy reads a tensor of one id as a number
            size, is_compiled = found.forward(ids).shape[-1], not isinstance(output, Tensor | np.ndarray)
            return replace(found, vocab_size=size, rounds_shapes=is_compiled), length
    first, *others = errors[: len(kinds)]
    # A function was given both kinds of input, and either may be the one that it was written for.
    also = [str(other) for other in others if str(other).partition("(")[2] != str(first).partition("(")[2]]
    hint = [] if expected or not first.__cause__ else ["If it takes only one length, give that as the context."]
    raise PlaygroundError(" ".join([str(first), *also, *hint])) from first.__cause__


def _with_context(network: ForeignNetwork, length: int, expected: int | None, is_given: bool) -> ForeignNetwork:
    """A user's network with its context length found by trial, up to `expected`. `length` is known to work."""
    context = expected or _ASSUMED_CONTEXT
    tried = max(length, min(context, _LONGEST_TRIAL))
    if tried == length or not (failure := _failure(network, tried)):
        return replace(network, context=context)
    longer = range(length + 1, tried)
    longest = length + bisect_left(longer, True, key=lambda count: bool(_failure(network, count)))
    if is_given:
        raise PlaygroundError(
            f"The context of {network.name} is given as {context:,}, but it takes {longest:,} tokens; give that. "
            + str(failure).removesuffix("; repair it.")
            + "."
        ) from failure.__cause__
    return replace(network, context=longest)


def _with_shortcuts(network: ForeignNetwork, length: int) -> tuple[ForeignNetwork, str]:
    """Test which padding and batching leave a user's network's logits unchanged.

    Returns the network with these filled in, and a remark on what makes it slow, if anything does.
    """
    ids, name = trial_ids(network, length), network.name
    logits = network.forward([ids])[0]
    if not logits.amax(-1).isfinite().all():
        raise PlaygroundError(f"{name} gives NaN or infinite logits; check its weights.")
    if not _agree(network.forward([ids])[0], logits):
        raise PlaygroundError(
            f"{name} gives other logits each time for the same ids; switch off its dropout, as with eval(), "
            "and let it keep no state between calls."
        )
    is_last_only = len(logits) == 1
    looks_ahead = not is_last_only and _looks_ahead(network, length)
    shortest = next(count for count in (1, 2, length) if count == length or not _failure(network, count))
    is_half = any(tensor.dtype.itemsize < 4 for tensor in (logits, *_parameters(network.function)))
    tolerance = _HALF_TOLERANCE if is_half else _TOLERANCE
    if not _failure(network, length, batch=2):
        together = network.forward([trial_ids(network, length, seed=1), ids])
        network = replace(network, batches=_agree(together[1], logits, tolerance))
    longest = max(length, min(network.context, _LONGEST_TRIAL))
    depends_on_length = not is_last_only and not all(
        _agree(network.forward([(ids * longest)[:count]])[0, :length], logits[:count], tolerance)
        for count in {shortest, longest} - {length}
    )
    if depends_on_length and (looks_ahead or shortest > 2) and not _looks_ahead(network, longest):
        # Its reshapes were written for one length, and let some others through.
        return replace(network, shortest=network.context, is_causal=True), ""
    if is_last_only or looks_ahead:
        remark = "gives only the last position" if is_last_only else "looks at later tokens"
        if shortest > 2:
            raise PlaygroundError(
                f"{name} {remark} and takes no fewer than {shortest} tokens, so padding a text would change its "
                "logits; pad in a function of your own, as it was trained."
            )
        if looks_ahead:
            warnings.warn(
                f"{name} is not causal: its logits at a position depend on later tokens, as when a mask is missing. "
                "Each position gets a pass of its own, which sees no later token.",
                PlaygroundWarning,
                stacklevel=2,
            )
        return replace(network, rounds_shapes=False), f"{remark}, so scoring is slow"
    if depends_on_length:
        return replace(network, rounds_shapes=False), "depends on the text's length, so scoring is slow"
    rounds = network.rounds_shapes or (shortest > 2 and shortest < network.context)
    shortest = length if rounds else shortest
    return replace(network, shortest=shortest, rounds_shapes=rounds, is_causal=True), ""


def _looks_ahead(network: ForeignNetwork, length: int) -> bool:
    ids = trial_ids(network, length)
    logits, other = network.forward([ids])[0], [int(token == 0) for token in ids]
    cuts = {1, min(length - 1, length // 2 + 1)}
    return not all(_agree(network.forward([ids[:cut] + other[cut:]])[0, :cut], logits[:cut]) for cut in cuts)


def _agree(first: Tensor, second: Tensor, tolerance: float = _TOLERANCE) -> bool:
    first, second = first.float(), second.float()
    likely = second[second > second.max() - 1e3]  # a mask's -1e9 is no part of the range
    return torch.allclose(first, second, rtol=1e-5, atol=tolerance * float(likely.max() - likely.min()))


def _parameters(function: Callable[[Any], Any]) -> Iterator[Tensor]:
    return function.parameters() if isinstance(function, nn.Module) else iter(())


@contextmanager
def _checked_lookups(function: object) -> Iterator[None]:
    """A context in which an embedding index out of range raises IndexError. On a GPU, it would break the device."""

    def check(table: nn.Embedding, given: tuple[Tensor, ...]) -> None:
        if given and given[0].device.type != "cpu" and int(given[0].max()) >= table.num_embeddings:
            raise IndexError("index out of range")

    with ExitStack() as hooks:
        for module in function.modules() if isinstance(function, nn.Module) else ():
            if type(module) is nn.Embedding:
                hooks.enter_context(module.register_forward_pre_hook(check))
        yield
