"""Run one sample's Lua userscripts: `inmod` on the input, `genmod` on each step's logits, `outmod` on the output.

No Lua state outlives a generation. A script's state is rebuilt by replay: its callbacks are called again on the
earlier text, with their output hidden and their config file not saved.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playground.errors import PlaygroundError, listing
from playground.hooks.lua.sandbox import Sandbox, UserscriptError
from playground.hooks.lua.script import Console, Userscript
from playground.hooks.lua.world import Members, Values, World
from playground.hooks.protocol import Draft
from playground.request import InstalledHook, Request
from playground.sampling.chain import Chain
from playground.story import Story
from playground.tokenizer import Tokenizer

MOST_RESTARTS = 8
_LISTED_CHANGES = 10
_KEPT_BY = {
    False: "No file is changed; in Python, the sample's story has all that.",
    True: "That lasts for this run, except that the Story tab keeps memory, note and world info.",
}
_REPLAYED_INSTRUCTIONS = 500_000  # a genmod that needs more goes through all logits, and would be slow to replay


@dataclass
class Opening:
    """The picklable inputs from which a request's Lua userscripts start: their sources, configs and the request."""

    scripts: list[Userscript]
    configs: list[bytes]
    request: Request  # before any script, and without hooks
    context_length: int
    console: Console = field(default_factory=Console)


class Session:
    """The running Lua userscripts of one sample, and the edits that they have made to its request."""

    def __init__(self, opening: Opening, sample: int = 0, sandbox: Sandbox | None = None) -> None:
        self.opening, self._sample, self.sandbox = opening, sample, sandbox
        self.modifiers: list[set[str]] = [set() for _ in opening.scripts]
        self.halted_by: str | None = None
        self.restarted_by: str | None = None
        self.has_changed = False  # whether the next token needs another context or other settings
        self._states: dict[int, int] = {}
        self._steps = [0] * len(opening.scripts)  # how many positions each genmod has seen
        self._authors: dict[str, None] = {}
        self._is_replay = self._wrote_config = False
        self._restarts = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self.opening, self._sample)

    def start(self, tokenizer: Tokenizer, is_replay: bool) -> None:
        """Load the scripts and run their input callbacks, `inmod`."""
        is_copy = self.sandbox is not None
        self.sandbox, request = self.sandbox or Sandbox(), self.opening.request
        self._members = self._new_members(request, tokenizer)
        with self._replaying(is_replay):
            for number, script in enumerate(self.opening.scripts):
                self._load(number)
                if request.story and request.story.actions and script.may_restart:
                    self._replay_last_turn(number, request.story)
            self._inmods()
        for number in self._states:
            self._call(number, "seed", self._seed, 1 + request.first_sample + self._sample)
        if is_copy or not (request.echo or Chain(request.settings).has_state):  # else teacher forcing calls it
            for number in self._states:
                self._catch_up(number, tokenizer.checked(request.written, "The text so far"))

    def close(self) -> None:
        if self.sandbox:
            self.sandbox.close()

    def applied_to(self, request: Request) -> Request:
        """The generation request with the Lua scripts' edits applied, and its Lua hooks bound to this session."""
        numbers = iter(range(len(self.modifiers)))
        hooks = tuple(
            InstalledHook(hook.name, Modifiers(self, next(numbers))) if script_of(hook) else hook
            for hook in request.hooks
        )
        self.has_changed = False
        if request.scoring:
            if self._authors:
                self.opening.console.notice(f"A score leaves out what {self._names} changed, apart from the logits.")
            return replace(request, hooks=hooks)
        return replace(self._members.world.applied_to(request), hooks=hooks)

    def genmod(self, number: int, logits: NDArray[np.float64], draft: Draft) -> NDArray[np.float64] | None:
        script, members, written = self.opening.scripts[number], self._members, list(draft.request.written)
        name, ids = script.name, members.rewritten or draft.token_ids
        self._catch_up(number, ids)
        self._steps[number] += 1
        edited, *_ = self._call(number, "genmod", logits.tobytes())
        if (search := draft.request.search) and (members.halts or members.has_changed or members.rewritten):
            raise UserscriptError(
                f"{name} halts or changes the run in genmod, which {search.noun} cannot; {search.remedy}."
            )
        if len(ids) < len(written):  # teacher forcing: what came next is settled
            self.halted_by = members.rewritten = None
        if members.generated != ids and members.rewritten:
            if not script.may_rewrite or members.rewritten[: len(written)] != written:
                raise UserscriptError(f"{name} changed a token of kobold.generated that is shown already; start anew.")
            self.opening.console.notice(f"{name} replaced generated tokens. The steps and traces are as first drawn.")
        if not edited:
            return None
        tokens, new = np.frombuffer(edited).reshape(-1, 2).T
        values, places = logits.copy(), tokens.astype(np.intp)
        values[places] = np.where(logits[places] > -np.inf, new, -np.inf)
        if np.isnan(values).any():
            raise UserscriptError(f"The userscript {name} put NaN into kobold.logits; switch it off or repair it.")
        # A large bias overflows in scripts' own arithmetic, and can only mean "this token".
        return np.where(values == np.inf, logits, -np.inf) if values.max() == np.inf else values

    def outmod(self, number: int, text: str) -> str:
        has_failed = not (self.sandbox and self.sandbox.is_open)
        if "outmod" not in self.modifiers[number] or self.opening.request.most_tokens == 0 or has_failed:
            return text
        edited: bytes = self._call(number, "outmod", text)[0]
        return edited.decode(errors="replace")

    def take_rewritten(self) -> list[int] | None:
        """All generated token ids if a script has replaced some since the last call, and else None."""
        ids, self._members.rewritten = self._members.rewritten, None
        return ids

    def set_generated(self, ids: Sequence[int]) -> None:
        self._members.generated = ids

    def restart(self, output: str, request: Request) -> Request | None:
        """The request for another generation that a Lua script asked for; None past the limit on restarts."""
        if self._restarts == MOST_RESTARTS:
            return None
        self._restarts += 1
        members, world = self._members, self._members.world
        world.add_output(output)
        members.feedback, members.generated = output, ()
        world.settings = world.settings.but(seed=self._seed + self._restarts)  # or the same draws would come again
        self.halted_by = self.restarted_by = None
        self._steps = [0] * len(self._steps)
        self._inmods()
        return self.applied_to(replace(request, written=(), forced=(), most_tokens=None))

    def end(self, output: str) -> Story | None:
        """Report the Lua scripts' edits as warnings, and return the edited story, if any, with `output` added."""
        world, console = self._members.world, self.opening.console
        if self.restarted_by:
            reason = f"the limit is {MOST_RESTARTS}" if self._restarts == MOST_RESTARTS else "the run had ended"
            console.notice(f"{self.restarted_by} asked for another generation, but {reason}.")
        if self.opening.request.scoring:
            return None
        world.settings = world.settings.but(seed=self.opening.request.settings.seed)
        if changes := listing(list(world.request_changes()), _LISTED_CHANGES):
            console.notice(f"{self._names} set {changes}, for this run.")
        if changes := listing(list(world.story_changes()), _LISTED_CHANGES):
            console.notice(f"{self._names} set {changes}. {_KEPT_BY[self.opening.scripts[0].is_served]}")
        return world.story(output) if world.is_story else None

    @property
    def _names(self) -> str:
        return " and ".join(self._authors)

    @property
    def _seed(self) -> int:
        return (self.opening.request.settings.seed or 0) % 2**62

    def _new_members(self, request: Request, tokenizer: Tokenizer) -> Members:
        soft = request.soft_prompt
        world = World(request, tokenizer, self.opening.context_length - (len(soft.rows) if soft else 0))
        return Members(world, soft.name if soft else None)

    def _load(self, number: int) -> None:
        assert self.sandbox is not None
        script = self.opening.scripts[number]
        self._states[number] = self.sandbox.create(script.name)
        self.modifiers[number] = script.checked(self._call(number, "load", script.path.name, script.source, self._seed))

    def _inmods(self) -> None:
        for number in reversed(self._states):  # as in KoboldAI, so that the first script is the outermost
            if "inmod" in self.modifiers[number]:
                self._call(number, "inmod")
        self._members.world.submit()

    def _catch_up(self, number: int, ids: Sequence[int]) -> None:
        """Replay the per-step callback `genmod`, with zero logits, for tokens that were generated without it."""
        halted_by, members = self.halted_by, self._members
        with self._replaying():
            for step in range(self._steps[number], len(ids)) if "genmod" in self.modifiers[number] else ():
                members.generated = ids[:step]
                if self._call(number, "replay genmod", len(members.world.tokenizer))[0] > _REPLAYED_INSTRUCTIONS:
                    break
        self._steps[number], members.generated, self.halted_by = len(ids), ids, halted_by

    def _replay_last_turn(self, number: int, story: Story) -> None:
        """Replay the story's last turn to a script, as scripts decide when to restart by the growth between turns."""
        assert self.sandbox is not None
        request, members, authors = self.opening.request, self._members, self._authors.copy()
        turns = 1 if request.prompt else 2  # without a submission, the last turn may be the writer's
        earlier = story.model_copy(update={"actions": story.actions[:-turns]})
        self._members = self._new_members(replace(request, prompt="", story=earlier), members.world.tokenizer)
        self._wrote_config = False
        with self._replaying():
            try:
                for modifier, *arguments in (("inmod",), ("outmod", story.actions[-turns:][0])):
                    if modifier in self.modifiers[number]:
                        self._call(number, modifier, *arguments)
                is_spoilt = bool(self.restarted_by) or self._wrote_config
            except UserscriptError:
                if not self.sandbox.is_open:
                    raise
                is_spoilt = True
            if is_spoilt:  # it now waits for something that will not come, so it starts without a past
                self.sandbox.drop(self._states[number], self.opening.scripts[number].name)
                self._load(number)
        self._members, self._authors, self.halted_by, self.restarted_by = members, authors, None, None

    @contextmanager
    def _replaying(self, is_replay: bool = True) -> Iterator[None]:
        before = self._is_replay
        self._is_replay |= is_replay
        try:
            yield
        finally:
            self._is_replay = before

    def _call(self, number: int, command: str, *arguments: object) -> list[Any]:
        assert self.sandbox is not None
        name, members = self.opening.scripts[number].name, self._members
        members.stage, members.halts, members.restarts, members.has_changed = command, False, False, False
        results = self.sandbox.call(self._states[number], name, partial(self._answer, number), command, *arguments)
        self.halted_by = self.halted_by or (name if members.halts else None)
        self.restarted_by = self.restarted_by or (name if members.restarts else None)
        if members.has_changed:
            self.has_changed, self._authors[name] = True, None
        return results

    def _answer(self, number: int, request: str, *arguments: Any) -> Values:
        script, console = self.opening.scripts[number], self.opening.console
        if request == "read_config":
            return (self.opening.configs[number],)
        if request not in ("print", "warn", "write_config"):
            return self._members.answer(request, *arguments)
        self._wrote_config |= request == "write_config"
        if self._is_replay:
            return ()
        if request == "print":
            console.print(script, arguments[0])
        elif request == "warn":
            console.notice(f"{script.name} warns: {arguments[0].strip():.500}")
        elif script.is_served:
            console.notice(
                f"What {script.name} wrote to its config file lasts for this run only, as others use it too."
            )
        else:
            try:
                script.write_config(bytes.fromhex(arguments[0]))
            except PlaygroundError as error:
                console.notice(str(error))
        return ()


class Modifiers:
    """An adapter that presents one Lua script as a Python hook, with only the methods that the script needs."""

    def __init__(self, session: Session, number: int) -> None:
        self.session, self.script = session, session.opening.scripts[number]
        if "genmod" in session.modifiers[number]:
            self.edit_logits = partial(session.genmod, number)
        if "outmod" in session.modifiers[number] or self.script.may_rewrite:
            self.edit_text = partial(session.outmod, number)


def script_of(hook: InstalledHook) -> Userscript | None:
    code = hook.code.script if isinstance(hook.code, Modifiers) else hook.code
    return code if isinstance(code, Userscript) else None


def start_scripts(request: Request, tokenizer: Tokenizer, context_length: int, spare_seed: int) -> Request:
    """Start a request's Lua scripts, and return it as their `inmod` leaves it. Call `close_scripts` afterwards."""
    scripts = list(filter(None, map(script_of, request.hooks)))
    if not scripts:
        return request
    if request.settings.seed is None:  # `math.random` follows the run's seed
        request = replace(request, settings=request.settings.but(seed=spare_seed))
    configs = [script.read_config() for script in scripts]
    session = Session(Opening(scripts, configs, replace(request, hooks=()), context_length))
    try:
        session.start(tokenizer, is_replay=False)
        skips_search = session.halted_by and request.search
        return session.applied_to(replace(request, most_tokens=0) if skips_search else request)
    except BaseException:
        session.close()
        raise


def session_of(request: Request) -> Session | None:
    return next((hook.code.session for hook in request.hooks if isinstance(hook.code, Modifiers)), None)


def script_notices(request: Request) -> list[str]:
    session = session_of(request)
    return session.opening.console.notices if session else []


def close_scripts(request: Request) -> None:
    if session := session_of(request):
        session.close()
