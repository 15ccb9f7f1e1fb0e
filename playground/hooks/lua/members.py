"""The Python side of the `kobold` object that Lua userscripts use: serves its reads and validates its writes."""

from collections.abc import Sequence
from typing import Any

from playground.errors import PlaygroundError, brief
from playground.hooks.lua.world import World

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


class Members:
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
