"""Convert a run's generated tokens to the JSON messages that the web page draws."""

import math
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from playground.engine.run import Run
from playground.request import Hypothesis, Step, describe_finish
from playground.server.page.payloads import Message
from playground.story import Story
from playground.tokenizer import Tokenizer
from playground.ui.messages import token_message

# Every update takes processor time from the model, in the server and in the browser.
UPDATE_SECONDS = 0.2
_FIRST_UPDATE_SECONDS, _SILENT_SECONDS = 0.05, 1.0


class QueuePosition:
    """Reports a run's place in the queue whenever it changes."""

    def __init__(self, run: Run) -> None:
        self._run, self._place = run, 0

    def news(self) -> list[Message]:
        before, self._place = self._place, self._run.queue_position
        return [] if self._place == before else [{"type": "waiting", "place": self._place}]


def _changed_notes(before: Story, after: Story) -> Message | None:
    """What userscripts did to a story's memory, note and world info, for the Story tab to keep."""
    names = ("memory", "note", "note_template")
    fields = {name: getattr(after, name) for name in names if getattr(after, name) != getattr(before, name)}
    pairs = enumerate(zip(before.entries, after.entries, strict=True))
    entries = [{"at": place, "entry": new.model_dump()} for place, (old, new) in pairs if old != new]
    return {"fields": fields, "entries": entries} if fields or entries else None


class RunReport:
    """Turns a generation's tokens into JSON messages for the page, and tallies each logits processor's effect.

    Tokens that may begin a stop string are held back.
    """

    def __init__(self, run: Run, tokenizer: Tokenizer, story: Story | None = None) -> None:
        self.run, self._tokenizer, self._story = run, tokenizer, story
        self._position = QueuePosition(run)
        self._started = time.perf_counter()
        self._held: list[list[Step]] = [[] for _ in range(run.settings.n)]
        self._unshown = [0] * run.settings.n  # characters in tokens, less characters released
        self._unedited = [""] * run.settings.n  # the tokens' own text, which a hook may not leave as it is
        self._notices: list[str] = []
        self._beam_steps: dict[int, list[list[Message]]] = {}  # by sample
        self._steps = 0
        self._changes: Counter[str] = Counter()
        self._mass_cut: dict[str, float] = {}

    def next_steps(self) -> list[Step]:
        """Wait for the next batch of steps: briefly until the first text arrives, and longer while nothing comes."""
        began, pause = time.perf_counter(), UPDATE_SECONDS if self._steps else _FIRST_UPDATE_SECONDS
        self.run.wait_for_news(min(_SILENT_SECONDS, pause + began - self._started))
        return self.run.take(max(0, began + pause - time.perf_counter()))

    def start(self) -> Message:
        # As text, because a browser's numbers round above 2**53.
        return {"type": "start", "seed": str(self.run.seed), "samples": len(self._held)}

    def progress(self, steps: Iterable[Step]) -> list[Message]:
        for step in steps:
            if step.beams:
                self._beam_steps.setdefault(step.sample, []).append(list(map(self._hypothesis, step.beams)))
            if not step.echoed:
                self._unshown[step.sample] += 0 if self.run.text_is_edited else len(step.piece) - len(step.text)
                self._unedited[step.sample] += step.piece
            if step.token_id is not None:
                self._held[step.sample].append(step)
                self._tally(step)
        released = (self._release(sample, unshown) for sample, unshown in enumerate(self._unshown))
        messages = [message for message in released if message["tokens"]]
        if messages:
            effects = {
                knob: [self._changes[knob], round(mass / self._steps, 5)] for knob, mass in self._mass_cut.items()
            }
            messages.append({"type": "effects", "effects": effects})
        messages[:0] = [{"type": "beams", "sample": index, "steps": kept} for index, kept in self._beam_steps.items()]
        self._beam_steps = {}
        if (notices := self.run.notices) != self._notices:
            self._notices = notices
            messages.append({"type": "notices", "notices": notices})
        return self._position.news() + messages

    def end(self) -> list[Message]:
        messages, ends = [], []
        for index, sample in enumerate(self.run.samples):
            messages.append(self._release(index, 0))
            unedited = self._unedited[index]
            ending: Message = (
                {"hidden": len(unedited) - len(sample.text) + sample.retracted}
                if unedited.startswith(sample.text)
                else {"hidden": 0, "edited": sample.text}
            )
            if sample.finish_reason == "cancelled" and not sample.text:  # a remote worker is left before its hooks run
                ending = {"hidden": 0}
            if self._story and sample.story and (changes := _changed_notes(self._story, sample.story)):
                ending["notes"] = changes
            if sample.constraint_logprob is not None and sample.constraint_logprob > -math.inf:
                ending["met"] = round(sample.constraint_logprob, 4)
            ends.append({"reason": describe_finish(sample), "sample": sample.noise_index, **ending})
        speed = {"seconds": time.perf_counter() - self._started, "perPass": round(self.run.tokens_per_pass, 1)}
        return [*messages, {"type": "end", "samples": ends, **speed}]

    def _token(self, step: Step) -> Message:
        is_end = step.token_id is not None and not step.echoed and self.run.is_end(step.token_id)
        return token_message(step, self._tokenizer) | ({"end": True} if is_end else {})

    def _hypothesis(self, beam: Hypothesis) -> Message:
        step = replace(beam.step, piece="") if beam.ended and self.run.is_end(beam.step.token_id or 0) else beam.step
        return {"parent": beam.parent, "token": self._token(step), "score": round(beam.score, 3), "ended": beam.ended}

    def _tally(self, step: Step) -> None:
        if step.trace is None or step.echoed:
            return
        self._steps, mass = self._steps + 1, 1.0
        for stage in step.trace.stages:
            self._changes[stage.knob] += stage.changed
            self._mass_cut[stage.knob] = self._mass_cut.get(stage.knob, 0) + mass - stage.mass_left
            mass = stage.mass_left

    def _release(self, sample: int, unshown: int) -> Message:
        held = self._held[sample]
        count = len(held)
        while unshown > 0:
            count -= 1
            unshown -= len(held[count].piece)
        self._held[sample] = held[count:]
        return {
            "type": "tokens",
            "sample": sample,
            "tokens": list(map(self._token, held[:count])),
        }
