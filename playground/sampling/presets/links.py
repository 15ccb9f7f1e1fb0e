"""Share links, which hold a run: `#run=VERSION.DATA`, where DATA is JSON, compressed with zlib, in URL-safe Base64."""

import base64
import zlib
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, StrictBool, StrictInt, StrictStr

from playground.errors import ClosedModel, ItemDict, ItemList, Items, PlaygroundError

VERSIONS = ("1", "2", "3")  # 2 adds `forced`, `messages` and some knobs, and 3 `started`, `view` and `lesson`
_LARGEST = 2**24  # bytes, unpacked
_MOST_VALUES = 500_000  # parsing takes up to 200 bytes for each, and a few bytes of a link can stand for thousands


class Column(ClosedModel):
    """One column of the page's side-by-side comparison, in a share link: its model and sampling parameters."""

    model: str = ""
    knobs: ItemDict[str, Any] = Field(default={})


class View(ClosedModel):
    """The page's display state in a share link: the tab, the open view, the selected token and its rival."""

    tab: Literal["write", "compare", "score"] = "write"
    view: Literal["candidates", "distribution", "beams", "inside", "what-if", "circuit", "forks", "training"] | None = (
        None
    )
    token: Annotated[StrictInt, Field(ge=1)] | StrictStr | None = None  # its place from 1, or its text
    rival: Annotated[StrictInt, Field(ge=0)] | StrictStr | None = None  # its id, or its text
    shade: (
        Literal["surprise", "probability", "entropy", "grammar", "disagreement", "outcome", "watermark", "nothing"]
        | None
    ) = None
    contrast: str = ""  # the changed text of "What if"
    outcome: str = ""  # that forks are sought for
    sweep: dict[str, Annotated[ItemList[StrictBool | int | FiniteFloat], Field(min_length=1)]] = Field(
        default={}, max_length=2
    )
    columns: ItemList[Column] = Field(default=[], max_length=4)
    seeds: ItemList[Annotated[int, Field(ge=0, lt=2**64)]] = Field(default=[1], min_length=1)
    many: bool = False  # whether each line is a prompt of a study
    against: str = ""  # Score's second model
    bytes: bool = False  # whether Score shows ids and bytes


class Replay(ClosedModel):
    """What a share link needs beside the prompt and sampling parameters to reproduce a text, such as forced tokens."""

    sample: int = Field(default=0, ge=0, lt=2**32)
    # The tokens up to the last branch or change of settings. The seed gives the rest.
    written: ItemList[int] = Field(default=[])
    # The first tokens of the last run, if they were picked by hand or found by beams.
    forced: ItemList[int] = Field(default=[])
    picked: ItemList[int] = Field(default=[])  # places in the whole text
    drawn: int = Field(default=0, ge=0, le=10**9)  # how many tokens follow `written`
    started: int = Field(default=0, ge=0)  # characters at the prompt's end from which a grammar goes on


class Link(Replay):
    """The content of a share link: all that is needed to generate a text again, and to show it as it was shown."""

    model: str
    prompt: str
    # With these, the prompt is the start of their answer.
    messages: ItemList[ItemDict[str, str]] = Field(default=[])
    knobs: dict[str, Any] = Field(default={})  # those away from their defaults, the seed among them
    soft_prompt: str = ""  # names among those that the server offers
    hooks: Items[str] = ()
    view: View = View()
    lesson: str = ""  # the one that was open, as NAME/STEP

    def encode(self) -> str:
        packed = zlib.compress(_checked(self.model_dump_json(exclude_defaults=True).encode()), 9)
        return f"{VERSIONS[-1]}.{base64.urlsafe_b64encode(packed).decode().rstrip('=')}"

    @classmethod
    def decode(cls, text: str) -> "Link":
        version, _, data = text.partition(".")
        if version not in VERSIONS and version.isdecimal():
            raise PlaygroundError("This link was made by a newer release; upgrade to open it.")
        try:
            unpacker = zlib.decompressobj()
            content = unpacker.decompress(base64.urlsafe_b64decode(data + "=="), _LARGEST)
            if version in VERSIONS and unpacker.eof:  # zlib's checksum catches a changed letter
                return cls.model_validate_json(_checked(content))
        except (ValueError, zlib.error):
            pass
        raise PlaygroundError("This link is damaged or cut short; copy all of it again.")


def _checked(content: bytes) -> bytes:
    if len(content) > _LARGEST or sum(map(content.count, (b",", b"[", b"{"))) > _MOST_VALUES:
        raise PlaygroundError(
            f"A link holds at most {_MOST_VALUES:,} tokens or other values, and {_LARGEST // 2**20} MB; "
            "export so long a text as a file."
        )
    return content
