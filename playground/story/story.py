"""The data model of a story: its turns, memory, author's note and world info entries."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError

from playground.errors import ClosedModel, ItemDict, Items, PlaygroundError
from playground.sampling.values import Text

NOTE_PLACE = "<|>"


def _split_at_commas(keys: Any) -> Any:
    return keys.split(",") if isinstance(keys, str) else keys


def _without_blanks(keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(key.strip() for key in keys if key.strip())  # an empty key would match everything


Keys = Annotated[Items[Text], BeforeValidator(_split_at_commas), AfterValidator(_without_blanks)]
Characters = Annotated[int | None, Field(ge=0, le=10**8)]


class Entry(ClosedModel):
    """A world info entry: text that is added to the prompt while one of its keys occurs in the latest text."""

    model_config = ConfigDict(frozen=True)

    keys: Keys = ()
    secondary_keys: Keys = ()  # if there are any, one of these must occur too
    content: Text = ""
    constant: bool = False
    disabled: bool = False
    other: dict[str, Any] = Field(default={})  # what another tool stored with it, kept for the way back
    anti_keys: Keys = ()  # one of these keeps it out
    match_all: bool = False  # whether secondary keys, and anti-keys, count only when all of them occur
    probability: float = Field(default=100, ge=0, le=100)  # in percent, rolled once a turn
    whole_words: bool = False
    patterns: bool = False  # whether a key may be `/a regular expression/i`, or `one & another`
    # With None, these are as the story has them.
    case_sensitive: bool | None = None
    scan_depth: int | None = Field(default=None, ge=1, le=10_000)
    scan_characters: Characters = None

    @property
    def all_keys(self) -> tuple[str, ...]:
        return (*self.keys, *self.secondary_keys, *self.anti_keys)


class Story(ClosedModel):
    """A KoboldAI-style story: its turns, and the memory, author's note and world info that go into its prompt."""

    model_config = ConfigDict(frozen=True)

    name: Text = ""
    prompt: Text = ""  # the opening
    actions: Items[Text] = ()  # each later turn, the writer's or the model's
    memory: Text = ""
    note: Text = ""
    note_template: Text = f"[Author's note: {NOTE_PLACE}]"
    note_depth: int = Field(default=3, ge=0, le=10_000)  # how many turns follow the note
    entries: Items[Entry] = ()
    scan_depth: int = Field(default=3, ge=1, le=10_000)  # how many turns are searched for keys
    dynamic: bool = True  # whether keys that the model writes count at once
    keep_prompt: bool = False
    one_line: bool = False
    whole_sentences: bool = False
    other: dict[str, Any] = Field(default={})
    case_sensitive: bool = True
    scan_characters: Characters = None  # if given, so many are searched in place of turns; 0 is the whole story
    # What the model sees in place of each.
    placeholders: ItemDict[Text, Text] = Field(default={}, max_length=200)

    @classmethod
    def of(cls, fields: Mapping[str, Any], name: str = "The story") -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise _refusal(error, name) from None

    @property
    def text(self) -> str:
        return self.prompt + "".join(self.actions)


def checked_entry(fields: Mapping[str, Any], number: int, name: str) -> Entry:
    """Validate one imported world info entry. An error names the file and the entry's number."""
    try:
        return Entry.model_validate(fields)
    except ValidationError as error:
        raise _refusal(error, name, "entries", number) from None


def _refusal(error: ValidationError, name: str, *within: object) -> PlaygroundError:
    problem = error.errors()[0]
    place = ".".join(map(str, (*within, *problem["loc"])))
    return PlaygroundError(f"{name} has a bad {place[:80]!a} ({problem['msg']}); repair it.")
