"""The engine's input and output types, as plain data: `Request`, `Step` and `Sample`."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from playground.sampling.position import ChainState
from playground.sampling.settings import Settings
from playground.sampling.trace import Candidate, Trace
from playground.story import Story
from playground.tokenizer.chat import Message, read_messages

# "stop" is the end-of-text token or a stop string; "banned" means that the bans left no token.
FinishReason = Literal["length", "stop", "time", "cancelled", "banned", "error"]
Prompt = str | Sequence[int]


@dataclass(frozen=True, eq=False)
class SoftPrompt:
    """Input embeddings that stand before the prompt, one row per position."""

    name: str
    rows: NDArray[np.float32]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.rows.shape).encode() + self.rows.tobytes()).hexdigest()

    @cached_property
    def ids(self) -> tuple[int, ...]:
        """A negative placeholder id per row. They hash the content, so two soft prompts never share a cache slot."""
        return tuple(-1 - (int(self.digest[:30], 16) << 11) - row for row in range(len(self.rows)))


@dataclass(frozen=True)
class InstalledHook:
    """A loaded generation plugin (hook): its name, and the object whose callbacks edit requests, logits or text."""

    name: str
    code: object

    def has(self, function: str) -> bool:
        return callable(getattr(self.code, function, None))


class Search(NamedTuple):
    """How error messages name beam search or particle sampling (`noun`), and how to switch it off (`remedy`)."""

    noun: str
    remedy: str


def sequences_of(settings: Settings) -> int:
    """How many sequences a request decodes in parallel, counting samples, `best_of`, beams and particles."""
    return int(max(settings.n * settings.particles, settings.best_of, settings.num_beams))


@dataclass(frozen=True)
class Request:
    """One generation request: the prompt, sampling parameters and all else that a `generate` call asks for."""

    prompt: Prompt = ""
    settings: Settings = field(default_factory=Settings)
    # Ids generated earlier from this prompt. The run goes on from them as if it had never paused.
    written: Sequence[int] = ()
    # Ids to write next whatever the draw says: a token picked by hand.
    forced: Sequence[int] = ()
    # Sample i draws the random numbers of sample `first_sample + i` of the seed.
    first_sample: int = 0
    echo: bool = False  # whether to teacher-force `written`, and report it as steps with traces
    most_tokens: int | None = None  # in place of `max_new_tokens`, which then stays as the user set it
    candidates: int = 20  # how many alternatives each trace lists
    story: Story | None = None  # with one, the prompt is its next turn
    soft_prompt: SoftPrompt | None = None
    hooks: tuple[InstalledHook, ...] = ()
    watch_beams: bool = False  # whether beams or particles are reported as they go, in steps without a token
    scoring: bool = False  # whether teacher-forced tokens are judged over both of XTC's outcomes, and not by the seed
    messages: tuple[Message, ...] = ()  # a conversation to answer; the prompt is then the start of the answer
    must_fit: bool = False  # whether a prompt that is longer than the context is refused, and not cut
    started: int = 0  # how many characters at the prompt's end are the beginning of a grammar's text
    edits: Mapping[str, Any] = field(default_factory=dict)  # by site, a function that replaces the activation there
    logprobs_only: bool = False  # whether a score may come in blocks without traces, if no knob needs the chain

    @property
    def holds_text_back(self) -> bool:
        """Whether the text cannot be streamed before the end: with `best_of`, particles, or a hook that edits text."""
        is_chosen_late = self.settings.best_of > self.settings.n or self.settings.particles > 1
        return is_chosen_late or any(hook.has("edit_text") for hook in self.hooks)

    @property
    def search(self) -> Search | None:
        """The names, for error messages, of the request's beam search or particle sampling; None for plain sampling."""
        if self.settings.particles > 1:
            return Search("particles", "set particles to 1")
        return Search("beams", "set num_beams to 1") if self.settings.num_beams > 1 else None

    @classmethod
    def of_chat(cls, messages: object) -> "Request":
        *earlier, last = whole = read_messages(messages)
        return (
            cls(last.content, messages=tuple(earlier)) if earlier and last.role == "assistant" else cls(messages=whole)
        )


class ScoredBlock(NamedTuple):
    """The teacher-forced tokens of one forward pass, with their log-probabilities before any logits processor."""

    token_ids: Sequence[int]
    pieces: Sequence[str]
    logprobs: Sequence[float]


@dataclass(frozen=True, slots=True)
class Step:
    """One streamed token of one sample, with its text, log-probability and sampling record.

    `text` is what became safe to show, which may be nothing yet: half a character, or the
    beginning of a stop string, is held back. If a sample ends between tokens while text is held
    back, a last step without a token carries that text.
    """

    sample: int
    text: str
    token_id: int | None = None
    piece: str = ""  # the characters that this token completed, held back or not
    logprob: float | None = None  # raw
    trace: Trace | None = None
    echoed: bool = False  # a teacher-forced token of `Request.written`, which is not part of this run's text
    state: ChainState = ()  # of the sampler chain, after this token
    beams: tuple["Hypothesis", ...] = ()  # see `Request.watch_beams`
    final_logprob: float | None = None  # after the chain; only in a score
    block: ScoredBlock | None = None  # in place of a token; see `Request.logprobs_only`

    def __repr__(self) -> str:
        logprob = "" if self.logprob is None else f", logprob {self.logprob:.3f}"
        return f"<Step {self.text!r}: sample {self.sample}, token {self.token_id}{logprob}>"

    @property
    def chosen(self) -> Candidate | None:
        """The drawn token's probabilities before and after the logits processors, if this step recorded them."""
        return (
            next((line for line in self.trace.candidates if line.token_id == self.token_id), None)
            if self.trace
            else None
        )


@dataclass(frozen=True, slots=True)
class Hypothesis:
    """A candidate sequence that survived one step of beam search or sequential Monte Carlo (particles)."""

    parent: int  # its index among the previous step's hypotheses
    step: Step  # for its newest token
    score: float  # the sum of log-probabilities, after penalties; for a particle, the log of its share of weight
    ended: bool


@dataclass
class Sample:
    """One generated continuation of the prompt, finished or growing: its text, token ids and finish reason."""

    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    stop_string: str | None = None  # the one that ended it, if any did
    stopped_by: str | None = None  # the hook that ended it, if any did
    retracted: int = 0  # characters at the end of the `written` text that began that stop string
    noise_index: int = 0  # pass as `Request.first_sample` to go on with the same random numbers
    story: Story | None = None  # as Lua userscripts left it, with the prompt and this text as its last turns
    # With particles: the estimated log-probability that the other knobs alone would have met the grammar and the bans,
    # and the least effective number of particles at any step.
    constraint_logprob: float | None = None
    effective_particles: float | None = None
    passes: int = field(default=0, compare=False, repr=False)  # of the model; with speculation, fewer than tokens


def count_tokens(count: int) -> str:
    """A number of tokens as text, such as "1,200 tokens", for a status line."""
    return "1 token" if count == 1 else f"{count:,} tokens"


def describe_finish(sample: Sample) -> str:
    """The reason why a sample ended, in words for a status line."""
    if sample.finish_reason == "stop":
        return "stop string" if sample.stop_string else sample.stopped_by or "end of text"
    words = {"time": "time limit", "banned": "every token is banned"}
    return words.get(str(sample.finish_reason), str(sample.finish_reason))
