"""Chat templates. They are untrusted, so each is rendered in Jinja's sandbox, in a subprocess with limits."""

import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError

_SECONDS = 5
_WORKER = Path(__file__).with_name("template_worker.py")


@dataclass(frozen=True)
class ChatTemplate:
    source: str

    def render(self, variables: dict[str, Any], cache_salt: int = 0) -> str:
        answer = _rendered(json.dumps([self.source, variables]), date.today(), cache_salt)
        if "problem" in answer:
            raise PlaygroundError(f"The chat template {answer['problem']}")
        return str(answer["text"])


@lru_cache(16)  # the page asks again for each move of a slider; a template may print the day
def _rendered(task: str, day: date, cache_salt: int) -> Any:
    try:
        done = subprocess.run(
            [sys.executable, "-P", _WORKER], input=task.encode(), capture_output=True, timeout=_SECONDS, check=True
        )
    except subprocess.TimeoutExpired:
        raise PlaygroundError(
            f"The chat template took more than {_SECONDS} seconds; name another with --chat-template."
        ) from None
    except (subprocess.CalledProcessError, OSError):
        raise PlaygroundError(
            "The chat template could not be run, or ran out of memory; name another with --chat-template."
        ) from None
    return json.loads(done.stdout)
