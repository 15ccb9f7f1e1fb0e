"""The subprocess that renders one Jinja chat template, with transformers' helpers. It imports nothing of ours."""

import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

_OWN_CHARACTERS = 10**6  # that a template may add to the messages
_MEMORY = 2**30
_REMEDY = "name another with --chat-template."


class _RefusedError(Exception):
    """Raised when a chat template calls `raise_exception` to reject the messages."""


class _Generation(Extension):
    """The Jinja tag `{% generation %}`, with which transformers marks answers for training. It changes no text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja's own declaration)

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: object) -> NoReturn:
    raise _RefusedError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    allowed = {name: options[name] for name in ("indent", "separators", "sort_keys") if name in options}
    return json.dumps(value, ensure_ascii=ensure_ascii, **allowed)


def _answer(template: jinja2.Template, context: Mapping[str, Any], most: int) -> dict[str, str]:
    parts, size = [], 0
    for part in template.generate(context):
        parts.append(part)
        if (size := size + len(part)) > most:
            return {"problem": f"writes far more text than the messages hold; {_REMEDY}"}
    return {"text": "".join(parts)}


def main() -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # macOS has no such limit
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    task = sys.stdin.buffer.read()
    source, context = json.loads(task)
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    try:
        answer = _answer(environment.from_string(source), context, 2 * len(task) + _OWN_CHARACTERS)
    except _RefusedError as error:
        answer = {"problem": f"refuses these messages: {str(error)[:300]}"}
    except jinja2.TemplateSyntaxError as error:
        answer = {"problem": f"has an error in line {error.lineno} ({error.message}); {_REMEDY}"}
    except Exception as error:
        answer = {"problem": f"failed ({str(error)[:200] or type(error).__name__}); {_REMEDY}"}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
