"""One sample being written: turns its tokens into steps, and knows when it is over."""

from collections.abc import Callable
from dataclasses import replace

from playground.engine.plan import Plan
from playground.engine.stop_strings import StopScanner
from playground.request import FinishReason, Sample, Step


class Row:
    def __init__(self, plan: Plan, index: int, publish: Callable[[Step], None]) -> None:
        self._plan, self._index, self._publish = plan, index, publish
        self.sample = Sample(noise_index=plan.request.first_sample + index)
        self.generated = plan.written[:]  # since the original prompt
        self._characters = plan.text_decoder()
        self._written_pieces = list(map(self._characters.push, plan.written))
        self._scanner = StopScanner(plan.settings.stop, "".join(self._written_pieces))

    @property
    def finished(self) -> bool:
        return self.sample.finish_reason is not None

    def retell(self, index: int, record: Step) -> None:
        self._publish(replace(record, sample=self._index, piece=self._written_pieces[index], retold=True))

    def add(self, record: Step) -> None:
        sample, token, logprob = self.sample, record.token_id, record.logprob
        assert token is not None
        assert logprob is not None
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
        elif len(sample.token_ids) >= self._plan.most_tokens:
            sample.finish_reason = "length"
        if self.finished:
            text += self._scanner.release()
        sample.text += text
        self._publish(replace(record, sample=self._index, text=text, piece=piece))

    def finish(self, reason: FinishReason) -> None:
        """End between tokens, unless the sample has ended already."""
        if self.finished:
            return
        self.sample.finish_reason = reason
        if held := self._scanner.release():
            self.sample.text += held
            self._publish(Step(self._index, held))
