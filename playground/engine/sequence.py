"""One output sequence: its tokens, its stop conditions and the hooks that follow it."""

from array import array
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from playground.engine.hook_calls import call_hook
from playground.engine.output_text import OutputText
from playground.engine.plan import Plan
from playground.errors import PlaygroundError
from playground.hooks import Rebuild, Stop
from playground.hooks.lua import Session, session_of
from playground.request import FinishReason, Hypothesis, Sample, ScoredBlock, Step


class SequenceState:
    """One sample while it is generated: appends its tokens, checks the stop conditions, and streams each token."""

    def __init__(self, plan: Plan, index: int, publish: Callable[[Step], None]) -> None:
        self._index, self._publish = index, publish
        self.sample = Sample(noise_index=plan.request.first_sample + index)
        plan, self._session = own_session(plan, index)
        self._begin(plan)

    def _begin(self, plan: Plan) -> None:
        """Reset the state for a new generation. A sample has only one, unless a Lua userscript restarts it."""
        self.plan = plan  # a hook may replace it
        self._earlier_tokens = len(self.sample.token_ids)
        self.generated = plan.written[:]  # since the original prompt
        self._token_hooks = [hook for hook in plan.request.hooks if hook.has("on_token")]
        self._text_hooks = [hook for hook in plan.request.hooks if hook.has("edit_text")]
        self._text, self._unedited = OutputText(plan), ""

    @property
    def finished(self) -> bool:
        return self.sample.finish_reason is not None

    @property
    def tokens_left(self) -> int:
        return self.plan.most_tokens - (len(self.sample.token_ids) - self._earlier_tokens)

    def publish_teacher_forced(self, index: int, record: Step) -> None:
        """Stream the record of the teacher-forced token at `index` of `Request.written`. The sample is unchanged."""
        self._publish(replace(record, sample=self._index, piece=self._text.written_pieces[index], echoed=True))

    def publish_block(self, span: range, logprobs: list[float]) -> None:
        """Stream the log-probabilities of the teacher-forced tokens in `span` of `Request.written`, as one `Step`."""
        part = slice(span.start, span.stop)
        block = ScoredBlock(self.plan.written[part].tolist(), self._text.written_pieces[part], logprobs)
        self._publish(Step(self._index, "", echoed=True, block=block))

    def publish_beams(self, hypotheses: tuple[Hypothesis, ...]) -> None:
        self._publish(Step(self._index, "", beams=hypotheses))

    def add(self, record: Step) -> None:
        """Append a drawn token to the sample, check the stop conditions, and stream it to the reader."""
        sample, token, logprob = self.sample, record.token_id, record.logprob
        assert token is not None
        assert logprob is not None
        self._follow_rewriting()
        self.generated.append(token)
        sample.token_ids.append(token)
        sample.logprobs.append(logprob)
        is_end = self.plan.is_end(token)
        piece, text = self._text.push(token, is_end)
        sample.stop_string, sample.retracted = self._text.stops.found, self._text.stops.retracted
        if is_end or sample.stop_string or self._hooks_stop_it():
            sample.finish_reason = "stop"
        elif self.tokens_left <= 0:
            sample.finish_reason = "length"
        self._publish(replace(record, sample=self._index, text=self._shown(text, may_restart=True), piece=piece))

    def finish(self, reason: FinishReason) -> None:
        """Finish the sample without a further token, and publish any held-back text. A finished one is left alone."""
        if self.finished:
            return
        self.sample.finish_reason = reason
        if held := self._shown(""):
            self._publish(Step(self._index, held))

    def finish_if_halted(self) -> None:
        """Finish the sample at once if a Lua userscript's input hook (`inmod`) has halted generation."""
        if self._session and self._session.halted_by:
            self.sample.finish_reason, self.sample.stopped_by = "stop", self._session.halted_by
            if text := self._shown("", may_restart=not self.plan.request.echo):
                self._publish(Step(self._index, text))

    def _follow_rewriting(self) -> None:
        """Detokenize again from the start, if a Lua userscript has replaced generated tokens."""
        if (ids := self._session.take_rewritten() if self._session else None) is not None:
            own = ids[len(self.plan.written) :]
            self.generated[:], self.sample.token_ids[self._earlier_tokens :] = array("q", ids), own
            self._text, self._unedited = OutputText(self.plan), ""
            self._text.replay(own)

    def _hooks_stop_it(self) -> bool:
        for hook in self._token_hooks:
            verdict = call_hook(hook, "on_token", Stop | Rebuild | None, self.plan.draft(self.generated.tolist()))
            if isinstance(verdict, Stop):
                self.sample.stopped_by = hook.name
                return True
            if verdict:
                self.plan = self.plan.rebuilt(verdict)
        if self._session:
            self.plan, self.sample.stopped_by = next_plan(self.plan, self._session), self._session.halted_by
        return self.sample.stopped_by is not None

    def _shown(self, text: str, may_restart: bool = False) -> str:
        """The part of a sample's new text to stream now. With an `edit_text` hook, all is held until the end."""
        text += self._text.stops.release() if self.finished else ""
        if self._text_hooks:
            self._unedited, text = self._unedited + text, ""
            if self.finished:
                text = self._edited_text()
        self.sample.text += text
        if self.finished and self._session:
            text += self._restart_or_end(self._session, text if self._text_hooks else self.sample.text, may_restart)
        return text

    def _edited_text(self) -> str:
        if self._session:
            self._session.set_generated(self.generated.tolist())
        return reduce(lambda whole, hook: call_hook(hook, "edit_text", str, whole), self._text_hooks, self._unedited)

    def _restart_or_end(self, session: Session, output: str, may_restart: bool) -> str:
        """Start another generation if a Lua userscript asks, or else end its session. Returns any further text."""
        sample, written = self.sample, "".join(self._text.written_pieces)
        output = written[: len(written) - sample.retracted] + output
        plan = restarted_plan(self.plan, session, output) if may_restart else None
        if plan is None:
            sample.story = session.end(output)
            return ""
        self._begin(plan)
        if session.halted_by or not plan.most_tokens:
            return self._shown("", may_restart)
        sample.finish_reason = sample.stop_string = sample.stopped_by = None
        return ""


def own_session(plan: Plan, index: int) -> tuple[Plan, Session | None]:
    """One sample's prepared request and Lua userscript session. Each sample has its own session; beams share one."""
    session, settings = session_of(plan.request), plan.settings
    if session is None:
        return plan, None
    if session.sandbox is None:  # it was sent from another process
        session.start(plan.tokenizer, is_replay=True)
    if max(settings.n, settings.best_of) == 1 or settings.num_beams > 1:
        return plan, session
    own = Session(session.opening, index, session.sandbox)
    own.start(plan.tokenizer, is_replay=True)
    return plan.with_request(own.applied_to(plan.request)), own


def next_plan(plan: Plan, session: Session) -> Plan:
    """The prepared request for the next token, with the changes of a Lua userscript's per-token hook (`genmod`)."""
    return plan.with_request(session.applied_to(plan.request)) if session.has_changed else plan


def restarted_plan(plan: Plan, session: Session, output: str) -> Plan | None:
    """The prepared request for a restart, if a Lua userscript's output hook (`outmod`) asked for one; else None."""
    if not session.restarted_by:
        return None
    if search := plan.request.search:
        raise PlaygroundError(f"{session.restarted_by} restarts the run, which {search.noun} cannot; {search.remedy}.")
    request = session.restart(output, plan.request)
    return plan.with_request(request) if request else None
