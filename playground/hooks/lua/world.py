"""The story and settings that Lua userscripts read and edit, in KoboldAI's terms, and the request they make."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from cachetools import LRUCache

from playground.errors import PlaygroundError, brief
from playground.request import Request
from playground.story import Entry, Story
from playground.story.context import active_entries, assemble
from playground.tokenizer import Tokenizer

_KEPT_CONTEXTS = 64


class World:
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
        """The prompt text that the model would see. Without `scans_story`, `submission` only triggers entries."""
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
