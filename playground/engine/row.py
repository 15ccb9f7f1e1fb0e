"""One sample being written: turns its tokens into steps, and knows when it is over."""

from collections.abc import Callable

from playground.engine.plan import Plan
from playground.engine.stop_strings import StopScanner
from playground.request import FinishReason, Sample, Step, Trace


class Row:
    def __init__(self, plan: Plan, index: int, publish: Callable[[Step], None]) -> None:
        self._plan, self._index, self._publish = plan, index, publish
        self.sample = Sample(noise_index=plan.request.first_sample + index)
        self.generated = list(plan.written)  # since the original prompt
        self._characters = plan.text_decoder()
        self._scanner = StopScanner(plan.settings.stop, "".join(map(self._characters.push, plan.written)))

    @property
    def finished(self) -> bool:
        return self.sample.finish_reason is not None

    def add(self, token: int, logprob: float, trace: Trace | None) -> None:
        sample = self.sample
        self.generated.append(token)
        sample.token_ids.append(token)
        sample.logprobs.append(logprob)
        is_end = self._plan.is_end(token)
        # Half a character is given up only at the end of text: after any other finish, Continue completes it.
        piece = self._characters.flush() if is_end else self._characters.push(token)
        text = self._scanner.push(piece)
        sample.stop_string = self._scanner.found
        if is_end or sample.stop_string:
            sample.finish_reason = "stop"
        elif len(sample.token_ids) >= self._plan.settings.max_new_tokens:
            sample.finish_reason = "length"
        if self.finished:
            text += self._scanner.release()
        sample.text += text
        self._publish(Step(self._index, text, token, piece, logprob, trace))

    def finish(self, reason: FinishReason) -> None:
        """End between tokens, unless the sample has ended already."""
        if self.finished:
            return
        self.sample.finish_reason = reason
        if held := self._scanner.release():
            self.sample.text += held
            self._publish(Step(self._index, held))
