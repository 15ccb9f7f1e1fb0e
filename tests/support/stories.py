"""Files in the shape that other tools write."""

import base64
import io
import json

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from playground.story.files import import_file


def picture_with(keyword, content):
    info = PngInfo()
    info.add_text(keyword, base64.b64encode(content).decode().rstrip("="))
    Image.new("L", (1, 1)).save(stream := io.BytesIO(), "png", pnginfo=info)
    return stream.getvalue()


def mkultra_file(pickled):
    return json.dumps({"metadata": {"name": "Noir"}, "tensor": base64.b64encode(pickled).decode()}).encode()


def read_story(data, file_name):
    """The story in a file's bytes, and the notices about it."""
    return import_file(data, file_name)[:2]
