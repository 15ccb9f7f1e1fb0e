"""The order of the sampling stages. A stage goes by the name of the knob that switches it on."""

from collections.abc import Sequence

from playground.errors import brief, suggestion

PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty", "dry_multiplier")
SHAPING = ("temperature", "smoothing_factor")
TRUNCATIONS = (
    "top_k",
    "top_p",
    "min_p",
    "typical_p",
    "epsilon_cutoff",
    "eta_cutoff",
    "tfs",
    "top_a",
    "top_n_sigma",
    "adaptive_filter_scale",
)
CLOSING = ("punish_rate", "xtc_probability")
DEFAULT_ORDER = PENALTIES + SHAPING + TRUNCATIONS + CLOSING

# KoboldAI's numbers are accepted because writers share orders in that form.
NUMBERED = ("top_k", "top_a", "top_p", "tfs", "typical_p", "temperature", "repetition_penalty")


def complete_order(listed: Sequence[str | int]) -> tuple[str, ...]:
    """Extend a list of some stages to all of them.

    A stage left out follows the one before it in the default order, so smoothing stays with
    temperature and min-p with top-p. The closing stages stay last.
    """
    order = _stage_names(listed)
    for position, stage in enumerate(DEFAULT_ORDER):
        if stage in order:
            continue
        if stage in CLOSING:
            order.append(stage)
        else:
            order.insert(order.index(DEFAULT_ORDER[position - 1]) + 1 if position else 0, stage)
    return tuple(order)


def _stage_names(listed: Sequence[str | int]) -> list[str]:
    numbers = [stage for stage in listed if isinstance(stage, int)]
    if numbers and len(numbers) == len(listed):
        if sorted(numbers) == list(range(6)):
            numbers.insert(0, 6)
        if sorted(numbers) != list(range(7)):
            raise ValueError("given as numbers must hold each of 0 to 6 once")
        return [NUMBERED[number] for number in numbers]
    names = [str(stage) for stage in listed]
    for position, name in enumerate(names):
        if name not in DEFAULT_ORDER:
            hint = suggestion(name, DEFAULT_ORDER) or f" (the stages are {', '.join(DEFAULT_ORDER)})"
            raise ValueError(f"has no stage {brief(name)}{hint}")
        if name in names[:position]:
            raise ValueError(f"lists {name} twice")
    return names
