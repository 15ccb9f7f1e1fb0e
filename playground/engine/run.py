"""`Run`, the handle that `generate()` returns: a stream of tokens, and the finished samples."""

import math
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from playground.engine.generation import JobOutput, take_steps
from playground.engine.job_handle import never
from playground.engine.plan import Plan
from playground.errors import PlaygroundError, PlaygroundWarning, brief
from playground.request import Sample, Step, count_tokens, describe_finish
from playground.results import Drawable, frame
from playground.sampling.notices import idle_knob_notices

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = ("sample", "position", "token_id", "token", "text", "logprob", "bits", "final_probability", "entropy")


class RunRecord(NamedTuple):
    """A finished run's prompt, samples and steps, with its error if it failed."""

    prompt: str  # as the user gave it, without a chat template or a story's context
    written: str
    samples: list[Sample]
    steps: list[Step]  # of the generated tokens
    error: PlaygroundError | None


class Run(Drawable):
    """A generation in progress. Iterate over it to stream; cancel it, leave its `with` block or drop it to stop it."""

    def __init__(self, plan: Plan, generation: JobOutput) -> None:
        self.seed = plan.seed
        self.settings = plan.settings
        self.prompt_tokens = plan.context.length
        self.is_end = plan.is_end
        self.text_is_edited = any(hook.has("edit_text") for hook in plan.request.hooks)
        self.holds_text_back = plan.request.holds_text_back
        self._generation, self._job = generation, generation.job
        weakref.finalize(self, self._job.cancel)
        self._written_text = plan.context.text_of(plan.written)
        self._request, self.tokenizer = plan.request, plan.tokenizer
        self._label = plan.tokenizer.label  # bound once, and not for each token
        self._yielded: list[Step] = []
        self._iteration_ended = False
        self._warned: set[str] = set()
        self._warn()

    def __repr__(self) -> str:
        samples = self._generation.samples
        if not self._job.done:
            state = "running"
        else:
            state = "failed" if self._job.error else f"stopped: {describe_finish(samples[0])}"
        count = f"{len(samples)} samples, " if len(samples) > 1 else ""
        tokens = sum(len(sample.token_ids) for sample in samples)
        return f"<Run {brief(samples[0].text)}: {count}{count_tokens(tokens)}, seed {self.seed}, {state}>"

    def __iter__(self) -> Iterator[Step]:
        """Iterate over the generated tokens.

        A loop that was left resumes; once one has ended, a new one starts over.
        """
        return iter(self._yielded) if self._iteration_ended else self

    def __next__(self) -> Step:
        steps = self._generation.steps
        self._wait_until(lambda: steps)
        if steps:
            step: Step = steps.popleft()
            if step.trace:
                step.trace.describe(self._label, step.token_id)
            self._yielded.append(step)
            return step
        self.wait()
        self._iteration_ended = True
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def cancel(self) -> None:
        self._job.cancel()

    @property
    def samples(self) -> list[Sample]:
        """The finished samples. Waits for the end."""
        self.wait()
        return self._generation.samples

    @property
    def text(self) -> str:
        """The first sample's continuation. Waits for the end."""
        return self.samples[0].text

    @property
    def continuation(self) -> str:
        """The first sample's text since the prompt, including any from a run that was resumed. Waits for the end."""
        return self.continuation_of(self.samples[0])

    def continuation_of(self, sample: Sample) -> str:
        return self._written_text[: len(self._written_text) - sample.retracted] + sample.text

    @property
    def constraint_probability(self) -> float | None:
        """The probability that the unconstrained model would satisfy the grammar and bans, as `particles` estimate it.

        It is the mean over the samples, and None with a `power` or for a run that was stopped. Waits for the end.
        """
        estimates = [math.exp(each.constraint_logprob) for each in self.samples if each.constraint_logprob is not None]
        return sum(estimates) / len(estimates) if estimates else None

    @property
    def notices(self) -> list[str]:
        """Warnings so far: of sampling parameters that have no effect, and of text that has left the context."""
        return [*idle_knob_notices(self.settings), *self._generation.notices]

    @property
    def tokens_per_pass(self) -> float:
        """The mean number of tokens that a sample gained per forward pass; 1 without speculation."""
        samples = self._generation.samples
        passes = sum(sample.passes for sample in samples)
        return max(1.0, sum(len(sample.token_ids) for sample in samples) / passes) if passes else 1.0

    @property
    def queue_position(self) -> int:
        """The run's position in a busy server's queue; 0 once it runs."""
        return 0 if self._job.done else self._job.queue_position

    @property
    def cancelled(self) -> bool:
        return self._job.cancelled

    @property
    def exhausted(self) -> bool:
        """Whether the generation has ended and all its tokens have been read."""
        return self._job.done and not self._generation.steps

    @property
    def has_news(self) -> bool:
        """Whether the generation has unread tokens or has ended. Far cheaper than `take`."""
        return self._job.done or bool(self._generation.steps)

    def wait_for_news(self, seconds: float) -> None:
        self._generation.wait(lambda: self.has_news, seconds)

    def take(self, seconds: float = 0) -> list[Step]:
        """The generated tokens that arrive within `seconds`, for callers that pace themselves. They are not kept."""
        self._generation.wait(timeout=seconds)
        return take_steps(self._generation)

    def wait(self) -> None:
        """Block until the run ends. Raises the run's error, if it had one."""
        self._wait_until(never)
        if self._job.error:
            raise self._job.error
        self._warn()

    def record(self) -> RunRecord:
        """The finished generation's prompt, samples and per-token steps. Waits for the end, and raises no error."""
        self._wait_until(never)
        request = self._request
        prompt = request.prompt if isinstance(request.prompt, str) else self.tokenizer.decode(request.prompt)
        if turns := "".join(f"{message.role}: {message.content}\n" for message in request.messages):
            prompt = f"{turns}assistant: {prompt}"
        steps = [
            step for step in (*self._yielded, *self._generation.steps) if not (step.token_id is None or step.echoed)
        ]
        return RunRecord(prompt, self._written_text, self._generation.samples, steps, self._job.error)

    def to_frame(self) -> "DataFrame":
        """A DataFrame with a row per generated token of each sample. Waits for the end."""
        self.wait()
        positions, rows = Counter[int](), list[tuple[Any, ...]]()
        for step in sorted(self.record().steps, key=lambda step: step.sample):
            assert step.token_id is not None
            logprob = math.nan if step.logprob is None else step.logprob
            token = (
                step.sample,
                positions[step.sample],
                step.token_id,
                self.tokenizer.label(step.token_id),
                step.piece,
            )
            final = step.chosen.final_probability if step.chosen else math.nan
            rows.append(
                (*token, logprob, -logprob / math.log(2), final, step.trace.entropy if step.trace else math.nan)
            )
            positions[step.sample] += 1
        return frame(rows, _COLUMNS)

    def _wait_until(self, condition: Callable[[], object]) -> None:
        try:
            self._generation.wait(until=condition)
        except KeyboardInterrupt:
            self.cancel()  # a notebook keeps the traceback, and with it this run
            raise

    def _warn(self) -> None:
        for notice in self.notices:
            if notice not in self._warned:
                self._warned.add(notice)
                warnings.warn(notice, PlaygroundWarning, stacklevel=4)
