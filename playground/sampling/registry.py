"""The registry of logits processors (stages), each with its parameters (knobs), place in the order and state.

Stages may be registered, replaced and removed at any time. A run that is under way keeps those that it began with.
"""

import inspect
from collections import UserDict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import RLock
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args

from pydantic import AfterValidator

from playground.errors import Items, PlaygroundError, brief, suggestion
from playground.sampling.distribution import Distribution
from playground.sampling.position import Position
from playground.sampling.settings import DEFAULTS, GROUPS, KNOBS, ORDER, Knob, Settings

# A penalty or a shaping moves logits. A ban may remove every token; after a truncation the chain keeps at least one.
Kind = Literal["penalty", "shaping", "ban", "truncation"]
# In the chain's order. `sampler_order` moves the ordered and the closing stages. Of the final ones, only one runs.
Place = Literal["front", "after hooks", "ordered", "closing", "final"]
_Function = TypeVar("_Function", bound=Callable[..., Distribution])

# KoboldAI's numbers are accepted because writers share orders in that form.
NUMBERED = ("top_k", "top_a", "top_p", "tfs", "typical_p", "temperature", "repetition_penalty")


class State(NamedTuple):
    """The state that a logits processor such as Mirostat keeps from token to token: a float, or a tuple of floats."""

    initial: float | tuple[float, ...]
    # Gives the next state from this one, the chosen token, the stage's input, its output and the position.
    update: Callable[[Any, int, Distribution, Distribution, Position], Any]


class Origin(NamedTuple):
    """The source of a custom sampler: a hash of its code, and the file that defined it, if any."""

    digest: str  # of that code
    file: Path | None = None  # if `load_samplers` ran it


@dataclass(frozen=True, eq=False)
class Stage:
    """One logits processor, named after its first sampling parameter (knob), which switches the processor on."""

    name: str
    apply: Callable[..., Distribution]  # takes the distribution, the position and, if it has one, its state
    kind: Kind
    knobs: Mapping[str, Knob]
    place: Place = "ordered"
    after: str = ""  # the stage that it follows, and whose place it takes; if empty, the last one of its place
    state: State | None = None
    random: bool = False  # whether it uses the seed
    lookahead: bool = False  # whether the engine applies it, after a pass for each candidate, in place of the draw
    # For a final stage: the other stages that it switches off, and the reason that the notice gives.
    replaces: Callable[["Stage"], bool] = lambda _: False
    reason: str = "comes last"
    origin: Origin | None = None  # only a custom sampler has one

    @property
    def switches(self) -> list[str]:
        """The names of the sampling parameters that switch this logits processor on."""
        return [name for name, knob in self.knobs.items() if name == self.name or knob.enables]

    @property
    def in_beam_search(self) -> bool:
        """Whether beam search applies this logits processor."""
        return self.place in ("front", "after hooks") or (self.place, self.kind) == ("ordered", "penalty")

    def state_at(self, at: Position) -> Any:
        """This logits processor's own state at a decoding step, such as Mirostat's threshold."""
        assert self.state
        value = dict(at.state).get(self.name, self.state.initial)
        if isinstance(value, tuple) != isinstance(self.state.initial, tuple):
            raise PlaygroundError(f"{self.name} cannot have the state {brief(value)}; generate the text anew.")
        return value

    def run(self, live: Distribution, at: Position) -> Distribution:
        """Apply this logits processor to the distribution `live`, and return the result."""
        return self.apply(live, at, self.state_at(at)) if self.state else self.apply(live, at)


STAGES: UserDict[str, Stage] = UserDict()  # in the default order; a live view, like `KNOBS`
_CHANGING = RLock()


def stage(kind: Kind, first: Knob, /, **more: Any) -> Callable[[_Function], _Function]:
    """A decorator that registers a function as a logits processor (stage), with its sampling parameters (knobs).

    The function's name and docstring are the first knob's name and help. A keyword is either a further `Knob`, which by
    default needs the stage to be on, or a field of `Stage`.
    """

    def decorate(function: _Function) -> _Function:
        name = function.__name__
        others = {key: value for key, value in more.items() if isinstance(value, Knob)}
        knobs = {name: replace(first, help=(inspect.getdoc(function) or "").partition("\n\n")[0])}
        for key, knob in others.items():
            needs = knob.needs or (() if knob.enables else (name,))
            knobs[key] = replace(knob, group=knob.group or first.group, needs=needs)
        register(Stage(name, function, kind, knobs, **{key: more[key] for key in more.keys() - others.keys()}))
        return function

    return decorate


def register(new: Stage) -> None:
    """Register a logits processor and its sampling parameters, in place of any of that name."""
    with _CHANGING:
        stages, old = STAGES.data | {new.name: new}, STAGES.get(new.name)
        _check_names(new, KNOBS.keys() - (old.knobs if old else ()))
        order = list(stages.values())
        if new.after:
            order.remove(new)
            if (leader := stages.get(new.after)) not in order:
                raise PlaygroundError(f"{new.name} cannot follow {brief(new.after)}, which is no other stage.")
            order.insert(order.index(leader) + 1, replace(new, place=stages[new.after].place))
        _publish(order, new.knobs, old.knobs if old else ())


def register_custom(new: Iterable[Stage], dropped: Iterable[str] = ()) -> None:
    """Add or replace the `new` custom samplers and remove the `dropped` ones, atomically.

    Samplers that follow the same stage run in the order of their names, so that a text depends on no process's history.
    """
    with _CHANGING:
        before, gone = custom_stages(), set(dropped)
        custom = {name: each for name, each in before.items() if name not in gone} | {each.name: each for each in new}
        old_knobs, knobs = {name for each in before.values() for name in each.knobs}, dict[str, Knob]()
        for each in custom.values():
            _check_names(each, KNOBS.keys() - old_knobs | knobs.keys())
            knobs |= each.knobs

        def with_followers(leader: Stage) -> Iterator[Stage]:
            yield leader
            kind: Kind = "penalty" if leader.kind == "penalty" else "shaping"  # so beams use it if they use its leader
            for name in sorted(custom) if leader.place != "final" else ():
                if custom[name].after == leader.name:
                    yield from with_followers(replace(custom[name], place=leader.place, kind=kind))

        order = [each for ours in STAGES.values() if not ours.origin for each in with_followers(ours)]
        if lost := sorted(custom.keys() - {each.name for each in order}):
            leaders, after = [each.name for each in order if each.place != "final"], custom[lost[0]].after
            hint = suggestion(after, leaders) or f"; choose among {', '.join(leaders)}"
            raise PlaygroundError(f"{lost[0]} cannot run after {brief(after)}{hint}.")
        _publish(order, knobs, old_knobs)


def custom_stages(settings: Settings | None = None) -> dict[str, Stage]:
    """The user-defined logits processors by name: all, or those that these settings set or name in their order."""
    custom = {name: each for name, each in STAGES.items() if each.origin}
    if settings is None or not custom:
        return custom
    named = {*(changed := settings.changed()), *changed.get("sampler_order", ())}
    return {name: each for name, each in custom.items() if not named.isdisjoint(each.knobs)}


def sampler_digests(settings: Iterable[Settings]) -> dict[str, str]:
    """The hash of the code of each custom sampler that these settings switch on."""
    return {stage.name: stage.origin.digest for own in settings for stage in enabled_stages(own) if stage.origin}


def _check_names(new: Stage, taken: Container[str]) -> None:
    for name in new.knobs:
        if name in taken or hasattr(Settings, name):
            free = f"my_{name}" if name == new.name else f"{new.name}_{name}"
            raise PlaygroundError(f"The name {name} is taken; give that knob another, such as {free}.")


def unregister(name: str) -> None:
    """Remove a logits processor and its sampling parameters from the registry."""
    with _CHANGING:
        _publish([other for other in STAGES.values() if other.name != name], {}, STAGES[name].knobs)


def declare(**knobs: Knob) -> None:
    """Register sampling parameters that belong to no logits processor, such as the seed."""
    with _CHANGING:
        _publish(STAGES.values(), knobs, ())


def _publish(stages: Iterable[Stage], added: Mapping[str, Knob], dropped: Iterable[str]) -> None:
    STAGES.data = {each.name: each for each in sorted(stages, key=lambda each: get_args(Place).index(each.place))}
    gone = {*dropped, "sampler_order"}
    knobs = {name: knob for name, knob in KNOBS.data.items() if name not in gone} | dict(added)
    knobs["sampler_order"] = replace(_SAMPLER_ORDER, default=default_order())
    ranks = {group: rank for rank, group in enumerate(GROUPS)}
    KNOBS.data = dict(sorted(knobs.items(), key=lambda item: ranks.get(item[1].group, len(ranks))))
    DEFAULTS.data = {name: knob.default for name, knob in KNOBS.data.items()}


def ordered(*kinds: Kind) -> tuple[str, ...]:
    """The names of the logits processors of these kinds that `sampler_order` can move."""
    return tuple(name for name, each in STAGES.data.items() if each.place == "ordered" and each.kind in kinds)


def default_order() -> tuple[str, ...]:
    """The names of the logits processors that `sampler_order` can move, in their default order."""
    return tuple(name for name, each in STAGES.data.items() if each.place in ("ordered", "closing"))


def enabled_stages(settings: Settings) -> list[Stage]:
    """The logits processors that these settings switch on, in the order in which they run."""
    changed, stages, movable = settings.changed(), STAGES.data, default_order()
    order = iter(complete_order([name for name in changed.get("sampler_order", ()) if name in movable]))
    enabled = [
        each
        for each in (stages[next(order) if name in movable else name] for name in stages)
        if changed.keys() & each.switches and not is_idle(each.name, changed)
    ]
    if settings.num_beams > 1:
        return [each for each in enabled if each.in_beam_search]
    final = next((each for each in enabled if each.place == "final"), None)
    return [each for each in enabled if not final or each not in replaced_by(final)]


def constraints(settings: Settings) -> list[str]:
    """The names of the grammars and bans that these settings switch on, without token healing."""
    return [each.name for each in enabled_stages(settings) if each.kind == "ban" and each.name != "token_healing"]


def replaced_by(final: Stage) -> list[Stage]:
    """The logits processors that are skipped while this final one, such as Mirostat, is on."""
    return [each for each in STAGES.values() if each is not final and (each.place == "final" or final.replaces(each))]


def is_idle(name: str, changed: Mapping[str, Any]) -> bool:
    """Whether a sampling parameter only tunes others, and none of those is among the `changed` ones."""
    needed = KNOBS[name].prerequisites
    return bool(needed) and changed.keys().isdisjoint(needed)


def complete_order(listed: Sequence[str | int]) -> tuple[str, ...]:
    """Extend a partial sampler order to all the logits processors that can be moved.

    A stage left out follows the one before it in the default order, so smoothing stays with
    temperature and min-p with top-p. The closing stages stay last.
    """
    default = default_order()
    order = _stage_names(listed, default)
    for position, name in enumerate(default):
        if name in order:
            continue
        if STAGES[name].place == "closing":
            order.append(name)
        else:
            order.insert(order.index(default[position - 1]) + 1 if position else 0, name)
    return tuple(order)


def _without_implied(order: tuple[str, ...]) -> tuple[str, ...]:
    """A sampler order without the custom samplers that are in their usual place, so it also loads without them."""
    for name in custom_stages():
        if complete_order(shorter := tuple(other for other in order if other != name)) == complete_order(order):
            order = shorter
    return order


def _stage_names(listed: Sequence[str | int], known: tuple[str, ...]) -> list[str]:
    numbers = [stage for stage in listed if isinstance(stage, int)]
    if numbers and len(numbers) == len(listed):
        if sorted(numbers) == list(range(6)):
            numbers.insert(0, 6)
        if sorted(numbers) != list(range(7)):
            raise ValueError("given as numbers must hold each of 0 to 6 once")
        return [NUMBERED[number] for number in numbers]
    names = [str(stage) for stage in listed]
    for position, name in enumerate(names):
        if name not in known:
            hint = suggestion(name, known) or f" (the stages are {', '.join(known)})"
            raise ValueError(f"has no stage {brief(name)}{hint}")
        if name in names[:position]:
            raise ValueError(f"lists {name} twice")
    return names


_SAMPLER_ORDER = Knob("Sampler order", (), ORDER, type=Annotated[Items[str | int], AfterValidator(complete_order)],
    form="order", example="top_k, top_p, temperature", aliases="sampler priority, sampler sequence", off=False,
    shortened=_without_implied,
    help="The order of the stages; guidance, a grammar, biases and bans always come first.")  # fmt: skip
