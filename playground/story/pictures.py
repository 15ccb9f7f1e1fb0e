"""Lorebooks that travel inside a PNG picture, as NovelAI's and character cards do."""

import base64
import binascii
import struct
from contextlib import suppress

from playground.errors import PlaygroundError

PNG = b"\x89PNG\r\n\x1a\n"
_KEYWORDS = (b"naidata", b"ccv3", b"chara")  # best first: a version 3 card also holds a poorer copy for older programs
_HEAD, _CHECKSUM = struct.Struct(">I4s"), 4


def embedded_file(picture: bytes, file_name: str) -> bytes:
    at = len(PNG)
    texts: dict[bytes, bytes] = {}
    while at + _HEAD.size <= len(picture):
        size, kind = _HEAD.unpack_from(picture, at)
        at += _HEAD.size
        keyword, _, text = picture[at : at + size].partition(b"\0") if kind in (b"tEXt", b"iTXt") else (b"", b"", b"")
        if keyword.lower() in _KEYWORDS:
            texts.setdefault(keyword.lower(), text)
        at += size + _CHECKSUM
    for keyword in filter(texts.__contains__, _KEYWORDS):
        with suppress(binascii.Error):
            return base64.b64decode(texts[keyword].rpartition(b"\0")[2] + b"==")
    raise PlaygroundError(
        f"{file_name} is a picture with no lorebook in it; chat sites often strip that, so fetch the original file."
    )
