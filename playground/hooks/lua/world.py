"""The Python side of Lua userscripts' `kobold` object: the story and settings that they read and edit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from cachetools import LRUCache

from playground.errors import PlaygroundError, brief
from playground.request import Request
from playground.story import Entry, Story
from playground.story.context import active_entries, assemble
from playground.tokenizer import Tokenizer

_KEPT_CONTEXTS = 64
Values = tuple[object, ...]

_NOTES = {"memory": "memory", "authorsnote": "note", "authorsnotetemplate": "note_template"}
# Settings by KoboldAI's names, which may also have "set" or "frmt" in front.
_KNOBS = {
    "temp": "temperature",
    "topp": "top_p",
    "top_p": "top_p",
    "topk": "top_k",
    "top_k": "top_k",
    "tfs": "tfs",
    "typical": "typical_p",
    "topa": "top_a",
    "reppen": "repetition_penalty",
    "reppenslope": "repetition_slope",
    "reppenrange": "repetition_range",
    "genamt": "max_new_tokens",
    "output": "max_new_tokens",
    "numseqs": "n",
    "numseq": "n",
}
_STORY_SETTINGS = {
    "anotedepth": "note_depth",
    "widepth": "scan_depth",
    "useprompt": "keep_prompt",
    "dynamicscan": "dynamic",
    "triminc": "whole_sentences",
    "singleline": "one_line",
}
_ALWAYS_OFF = ("adventure", "chatmode", "nopromptgen", "autosave", "rngpersist", "rmblln", "rmspch", "adsnsp")
_FIXED_AFTER_INPUT = ("n", "whole_sentences", "one_line")
_MOST_GROWTH = 2**23  # characters that scripts may add to a story


class World:
    """A mutable copy of a request's story, input text and sampling parameters, for Lua userscripts to edit."""

    def __init__(self, request: Request, tokenizer: Tokenizer, context_length: int) -> None:
        self.tokenizer, self.context_length = tokenizer, context_length
        self._request, self._first_story = request, request.story or Story()
        story = self.notes = self._first_story  # all of the story but its turns and entries
        self.settings = request.settings
        self.chunks = [story.prompt, *story.actions] if story.text else []  # a deleted one is empty
        self.entries = list(story.entries)
        self.folders, self.folder_of = _folders(story)
        self.entry_fields = list(map(_fields, story.entries))
        self.submission = self._first_submission = _submission(request, tokenizer)
        self.is_edited = False  # whether the model must be shown something else than the request holds
        self._turn: int | None = None  # the chunk that the submission has become
        self._contexts: LRUCache[object, str] = LRUCache(_KEPT_CONTEXTS)
        self._first_chunks = dict(enumerate(self.chunks))
        self._new_submission: str | None = None

    def set_note(self, name: str, value: object) -> None:
        fields = self.notes.model_dump(exclude={"prompt", "actions", "entries", "other"}) | {name: value}
        self.notes = self.notes.model_copy(update={name: getattr(Story.of(fields), name)})
        self._edited()

    def set_chunk(self, number: int, text: str) -> None:
        self.chunks[number] = text
        self._edited()

    def set_entry(self, uid: int, name: str, value: object) -> None:
        fields, entry = self.entry_fields[uid], self.entries[uid]
        fields[name] = value
        other = {key: kept for key, kept in entry.other.items() if key != "keysecondary"}
        if fields["keysecondary"] and not fields["selective"]:
            other["keysecondary"] = fields["keysecondary"]
        if name == "comment":
            other["comment"] = value
        self.entries[uid] = Entry(
            keys=fields["key"],
            secondary_keys=fields["keysecondary"] if fields["selective"] else (),
            content=fields["content"],
            constant=fields["constant"],
            disabled=entry.disabled,
            other=other,
        )
        self.is_edited = True

    def submit(self) -> None:
        """Append the user's input to the story as its newest chunk, once the scripts' `inmod` have run."""
        if self._new_submission is None:
            self._new_submission = self.submission
            self.is_edited |= self.submission != self._first_submission
        self._turn = len(self.chunks) if self.submission else None
        if self.submission:
            self.chunks.append(self.submission)
        self._contexts.clear()

    def add_output(self, text: str) -> None:
        self.chunks += [text] if text else []
        self.submission, self._turn = "", None
        self._edited()

    def story(self, *more: str, without_turn: bool = False) -> Story:
        chunks = [text for number, text in enumerate(self.chunks) if not (without_turn and number == self._turn)]
        opening, *actions = [*filter(None, [*chunks, *more])] or [""]
        changes = {"prompt": opening, "actions": tuple(actions), "entries": tuple(self.entries)}
        return self.notes.model_copy(update=changes)

    @property
    def is_story(self) -> bool:
        """Whether the prompt is assembled from a story (memory, world info, note), and is not just the text."""
        return self._request.story is not None or self.notes != self._first_story

    def applied_to(self, request: Request) -> Request:
        request = replace(request, settings=self.settings)
        if not self.is_edited:
            return request
        if request.messages:
            *earlier, last = request.messages
            return replace(request, messages=(*earlier, replace(last, content="".join(self.chunks))))
        if not self.is_story:
            return replace(request, prompt="".join(self.chunks))
        if self._request.story is None or self._turn is None:  # so that a long prompt is trimmed, and not refused
            return replace(request, prompt="", story=self.story())
        return replace(request, prompt=self.chunks[self._turn], story=self.story(without_turn=True))

    def context(self, submission: str, uids: Iterable[int], scans_story: bool, has_note: bool) -> str:
        """The prompt text that the model would see, with the world info entries `uids` as candidates.

        Without `scans_story`, the user's `submission` only triggers entries.
        """
        if not self.is_story:
            text = self.story(without_turn=scans_story).text + (submission if scans_story else "")
            if messages := self._request.messages:
                return "\n".join([*(message.content for message in messages[:-1]), text, str(self._request.prompt)])
            return text
        story = self.story(without_turn=scans_story)
        entries = tuple(self.entries[uid] for uid in uids)
        scanned = (story if scans_story else Story()).model_copy(update={"entries": entries})
        active = tuple(entries[index].content for index, _ in active_entries(scanned, submission))
        budget = self.context_length - self.settings.max_new_tokens
        key = (active, submission if scans_story else None, has_note, budget)
        if key not in self._contexts:  # scripts ask at every token
            shown = tuple(Entry(content=content, constant=True) for content in active)
            story = self.story(submission, without_turn=True) if scans_story else story
            story = story.model_copy(update={"entries": shown, "note": story.note if has_note else ""})
            self._contexts[key] = "".join(part.text for part in assemble(story, self.tokenizer, budget).parts)
        return self._contexts[key]

    def request_changes(self) -> Iterator[str]:
        if self._new_submission not in (None, self._first_submission):
            yield f"the submission to {brief(self._new_submission, 200)}"
        for name, value in self.settings:
            if value != getattr(self._request.settings, name):
                yield f"{name} to {brief(value)}"

    def story_changes(self) -> Iterator[str]:
        for name, value in self.notes:
            if value != getattr(self._first_story, name):
                yield f"the story's {name} to {brief(value, 200)}"
        for number, text in self._first_chunks.items():
            if self.chunks[number] != text:
                yield f"chunk {number} to {brief(self.chunks[number], 200)}"
        for uid, entry in enumerate(self._first_story.entries):
            for name, before in _fields(entry).items():
                if (value := self.entry_fields[uid][name]) != before:
                    yield f"the {name} of world info entry {uid + 1} to {brief(value, 200)}"

    def refuse_in_chat(self, member: str) -> None:
        if self._request.messages:
            raise PlaygroundError(f"{member} needs a prompt or a story, and this run is a conversation")

    def _edited(self) -> None:
        self.is_edited = True
        self._contexts.clear()


def _submission(request: Request, tokenizer: Tokenizer) -> str:
    if request.messages:
        return request.messages[-1].content
    if isinstance(request.prompt, str):
        return request.prompt
    return tokenizer.decode(tokenizer.checked(request.prompt, "The prompt"))


def _fields(entry: Entry) -> dict[str, Any]:
    return {
        "key": ", ".join(entry.keys),
        "keysecondary": ", ".join(entry.secondary_keys) or str(entry.other.get("keysecondary") or ""),
        "selective": bool(entry.secondary_keys),
        "content": entry.content,
        "constant": entry.constant,
        "comment": str(entry.other.get("comment") or ""),
    }


def _folders(story: Story) -> tuple[dict[int, str], list[int | None]]:
    """World info folder names by uid, and each entry's folder uid, from either version of KoboldAI's format."""
    listed = story.other.get("wifolders_d")
    folders = {
        int(uid): str(folder.get("name") or "")
        for uid, folder in (listed.items() if isinstance(listed, dict) else ())
        if str(uid).removeprefix("-").isdecimal() and len(str(uid)) < 18 and isinstance(folder, dict)
    }
    by_label = {str(uid): uid for uid in folders}
    folder_of: list[int | None] = []
    for entry in story.entries:
        label = entry.other.get("folder")
        label = entry.other.get("group") if label is None else label
        if isinstance(label, str) and label not in (*by_label, "", "root"):
            by_label[label] = max(folders, default=0) + 1
            folders[by_label[label]] = label
        folder_of.append(by_label.get(str(label)))
    return folders, folder_of


class Members:
    """The handlers of a Lua script's reads, writes and calls on `kobold`: `answer` calls the method `_NAME`."""

    def __init__(self, world: World, soft_prompt: str | None) -> None:
        self.world, self._soft_prompt = world, soft_prompt
        self.stage = "load"
        self.generated: Sequence[int] = ()
        self.rewritten: list[int] | None = None  # the same, if a script has replaced some
        self.feedback: str | None = None
        self.halts = self.restarts = self.has_changed = False  # what the call in progress has asked for
        self._growth = 0

    def answer(self, request: str, *arguments: Any) -> Values:
        result = getattr(self, f"_{request}")(*arguments)
        return result if isinstance(result, tuple) else (result,)

    def _get(self, kind: str, uid: int, key: object) -> object:
        world = self.world
        values: dict[Any, object] = {}
        if kind == "kobold":
            values = {name: getattr(world.notes, ours) for name, ours in _NOTES.items()}
            values |= dict.fromkeys(("generated_rows", "logits_rows", "num_outputs"), 1)
            values |= {"submission": world.submission, "feedback": self.feedback, "spfilename": self._soft_prompt}
            values |= {"generated_cols": len(self.generated), "logits_cols": len(world.tokenizer)}
            values |= {"modelbackend": "transformers", "modeltype": "unknown"}
        elif kind == "kobold.settings":
            values = {name: getattr(world.settings, ours) for name, ours in _KNOBS.items() if ours != "n"}
            values |= {name: getattr(world.notes, ours) for name, ours in _STORY_SETTINGS.items()}
            values |= dict.fromkeys(_ALWAYS_OFF, False) | {"numseqs": 1, "numseq": 1, "tknmax": world.context_length}
            key = _short(key) if _short(key) in values else key
        elif kind == "chunk":
            values = {"num": uid, "content": "".join(world.chunks[uid : uid + 1])}
        elif kind == "entry":
            values = world.entry_fields[uid] | {"uid": uid, "num": uid, "folder": world.folder_of[uid]}
        elif kind == "folder":
            values = {"uid": uid, "name": world.folders[uid]}
        if key not in values:
            raise PlaygroundError(f"{kind}.{key!s:.60} is not supported; docs/userscripts.md lists what is")
        return values[key]

    def _set(self, kind: str, uid: int, key: Any, value: object) -> None:
        world, member = self.world, f"{kind}.{key!s:.60}"
        if kind == "kobold" and key in ("logits", "outputs", "generated"):
            raise PlaygroundError(f"{member} cannot be replaced; write to its elements")
        before = self._get(kind, uid, key)
        if before is not None and _type_name(value) != _type_name(before):
            raise PlaygroundError(f"{member} must be a {_type_name(before)}")
        if value == before and not (kind == "kobold.settings" and _KNOBS.get(_short(key)) == "n"):
            return
        if isinstance(value, str) and isinstance(before, str):
            if self._growth + len(value) - len(before) > _MOST_GROWTH:
                raise PlaygroundError(f"{member} would make the story grow by more than {_MOST_GROWTH:,} characters")
            self._growth += len(value) - len(before)
        if kind == "kobold.settings":
            self._set_setting(_short(key), value, member)
        elif kind == "kobold" and key in _NOTES:
            world.refuse_in_chat(member)
            world.set_note(_NOTES[key], value)
        elif kind == "kobold" and key == "submission":
            self._only_in("inmod", f"writing {member}")
            world.submission = str(value)
        elif kind == "chunk" and key == "content" and uid < len(world.chunks):
            world.set_chunk(uid, str(value))
        elif kind == "entry" and key in world.entry_fields[uid]:
            world.set_entry(uid, key, value)
        else:
            raise PlaygroundError(f"writing {member} is not supported")
        self.has_changed = True

    def _set_setting(self, name: str, value: object, member: str) -> None:
        ours = _KNOBS.get(name) or _STORY_SETTINGS.get(name)
        if ours is None:
            raise PlaygroundError(f"writing {member} is not supported")
        if ours in _FIXED_AFTER_INPUT and (self.stage not in ("load", "inmod") or self.feedback is not None):
            raise PlaygroundError(f"{member} can be written only in the first inmod")
        if name in _KNOBS:
            self.world.settings = self.world.settings.but(**{ours: value})
        else:
            self.world.refuse_in_chat(member)
            self.world.set_note(ours, value)

    def _uids(self, kind: str, folder: int | None) -> Sequence[int]:
        if kind == "folder":
            return list(self.world.folders)
        if folder is None:
            return range(len(self.world.entries))
        return [uid for uid, own in enumerate(self.world.folder_of) if own == folder]

    def _count(self, kind: str, folder: int | None) -> int:
        return len(self._uids(kind, folder))

    def _item(self, kind: str, folder: int | None, index: int | None) -> int | None:
        uids = self._uids(kind, folder)
        return uids[index - 1] if index and 0 < index <= len(uids) else None

    def _find(self, kind: str, folder: int | None, uid: Any) -> int | None:
        if kind == "chunk":
            return uid if uid in range(len(self.world.chunks)) and self.world.chunks[uid] else None
        return int(uid) if uid in self._uids(kind, folder) else None

    def _next_chunk(self, number: int | None, direction: int) -> int | None:
        chunks = self.world.chunks
        first, end = (0, len(chunks)) if direction > 0 else (len(chunks) - 1, -1)
        onwards = range(first if number is None else number + direction, end, direction)
        return next((index for index in onwards if chunks[index]), None)

    def _compute_context(
        self, submission: object, folder: int | None, listed: str | None, scans_story: bool, has_note: bool
    ) -> str:
        uids = self._uids("entry", folder)
        if listed is not None:
            uids = sorted(set(uids).intersection(map(int, listed.split())))
        return self.world.context(_string(submission, "compute_context"), uids, scans_story, has_note)

    def _generated(self) -> Values:
        return tuple(self.generated)

    def _rewrite(self, listed: str) -> None:
        self._only_in("genmod", "writing kobold.generated")
        self.generated = self.rewritten = self.world.tokenizer.checked(map(int, listed.split()), "kobold.generated")

    def _encode(self, text: object) -> Values:
        return tuple(self.world.tokenizer.encode(_string(text, "kobold.encode"), prefix=False))

    def _decode(self, listed: str) -> str:
        tokenizer = self.world.tokenizer
        ids = list(map(int, listed.split()))
        # A padding id has a logit, and no text. Pieces keep their spaces, as the result goes inside a text.
        ids = [token for token in ids if tokenizer.is_token(token) or not 0 <= token < len(tokenizer)]
        pieces = (tokenizer.pieces[token] or b"" for token in tokenizer.checked(ids, "kobold.decode"))
        return b"".join(pieces).decode(errors="replace")

    def _halt(self) -> None:
        self.halts = self.stage != "outmod"

    def _restart(self, sequence: object) -> None:
        self._only_in("outmod", "kobold.restart_generation")
        self.world.refuse_in_chat("kobold.restart_generation")
        if sequence not in (None, 0, 1):
            raise PlaygroundError(f"kobold.restart_generation got {brief(sequence)}, and a script sees one sequence")
        self.restarts = True

    def _only_in(self, stage: str, action: str) -> None:
        if self.stage != stage:
            raise PlaygroundError(f"{action} is possible only in {stage}")


def _short(setting: object) -> str:
    return str(setting).removeprefix("set").removeprefix("frmt")


def _type_name(value: object) -> str:
    return {bool: "boolean", int: "number", float: "number", str: "string"}.get(type(value), "table")


def _string(value: object, function: str) -> str:
    if not isinstance(value, str):
        raise PlaygroundError(f"{function} takes a string")
    return value
