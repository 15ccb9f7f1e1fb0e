"""Reading small files that people may have saved in any editor."""

import json
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())  # from bytes, json detects a BOM and UTF-16 itself
    except OSError as error:
        raise PlaygroundError(f"{path} cannot be read ({error.strerror}); check the path.") from None
    except (ValueError, RecursionError) as error:
        raise PlaygroundError(f"{path} is not valid JSON ({error}); repair it or fetch it again.") from None
    if not isinstance(content, dict):
        raise PlaygroundError(f"{path} must hold a JSON object, not a {type(content).__name__}.")
    return content
