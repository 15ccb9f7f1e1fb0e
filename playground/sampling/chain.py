"""The sampler chain: run a request's logits processors (stages) over one row of logits, and draw a token."""

from collections.abc import Callable, Mapping

from playground.sampling.distribution import Distribution
from playground.sampling.position import ChainState, Position
from playground.sampling.registry import Stage, constraints, enabled_stages
from playground.sampling.settings import Settings
from playground.sampling.token_sets import as_ids
from playground.sampling.trace import Outcome

StageFunction = Callable[[Distribution, Position], Distribution]


class Chain:
    """The logits processors that some sampling parameters switch on, in order. It is immutable, so can be shared."""

    def __init__(
        self, settings: Settings, hooks: Mapping[str, StageFunction] | None = None, earlier: "Chain | None" = None
    ) -> None:
        """Collect the logits processors that the settings switch on, and those of the request's `hooks`.

        `earlier` is the chain that the run began with, whose custom samplers it keeps.
        """
        kept = earlier.custom if earlier else {}
        enabled = [kept.get(stage.name, stage) for stage in enabled_stages(settings)]
        self.custom: dict[str, Stage] = {stage.name: stage for stage in enabled if stage.origin}
        self._stages = [stage for stage in enabled if not stage.lookahead]
        self.is_contrastive = len(self._stages) < len(enabled)  # whether the engine's lookahead replaces the draw
        front = sum(stage.place == "front" for stage in enabled)
        self._stages[front:front] = [Stage(name, hook, "ban", {}, "front") for name, hook in (hooks or {}).items()]
        # Particles weigh what the constraints take from the other knobs' distribution, so for them these run last.
        self.weighed = constraints(settings) if settings.particles > 1 else []
        self._stages.sort(key=lambda stage: stage.name in self.weighed)
        self.stages = [stage.name for stage in self._stages]
        self._stateful = [stage for stage in self._stages if stage.state]
        # With state, a text is teacher-forced before it is continued.
        self.has_state = bool(self._stateful)

    def run(self, raw: Distribution, at: Position) -> Outcome:
        """Apply the logits processors to the model's distribution, and return the distribution after each."""
        live, after = raw, []
        if len(at.token_sets.unwritable_ids):
            live = raw.without(at.token_sets.unwritable_ids)
            after.append(("tokenizer", live))
        independent, shared = at.settings.independent_filters, None  # what independent filters all judge
        for stage in self._stages:
            if independent and shared is None and stage.place == "ordered" and stage.kind in ("shaping", "truncation"):
                shared = live
            if stage.kind != "truncation":
                live = stage.run(live, at)
            elif live.size == 1:
                pass  # a truncation always leaves one token
            elif shared is not None and stage.place == "ordered":
                live = live.keep(stage.run(shared, at).find(live.ids)[1]) or live.only_best()
            else:
                live = stage.run(live, at) or live.only_best()
            after.append((stage.name, live))
            if not live.size:
                break
        return Outcome(raw, after, self._stateful)


def draw(final: Distribution, at: Position) -> int:
    """A token sampled from the distribution, by the Gumbel-max trick."""
    if len(final) == 1:
        return int(final.ids[0])
    return int(final.ids[(final.logits + at.noise.gumbel(final.ids)).argmax()])


def state_after(outcome: Outcome, token: int, at: Position) -> ChainState:
    """The state of the stateful logits processors, such as Mirostat, once this token is written."""
    states = []
    for stage in outcome.stateful:
        assert stage.state
        value, output = stage.state_at(at), dict(outcome.after).get(stage.name)
        # A token picked by hand from outside a stage's output says nothing about that stage.
        if output and output.find(as_ids([token]))[1][0]:
            value = stage.state.update(value, token, outcome.before([stage.name]), output, at)
        states.append((stage.name, tuple(map(float, value)) if isinstance(value, tuple) else float(value)))
    return tuple(states)
