"""A server's limits on requests, such as body size, tokens and queue length. Each has a flag of `serve`."""

from dataclasses import dataclass, field, fields

from playground.errors import PlaygroundError
from playground.request import Request

STOPPING = "The server is stopping, so this run is cut short; try again when it is back."
_LONGEST_ENTRY = 1000  # characters in a stop string, phrase or breaker


class TooLargeError(PlaygroundError):
    """Raised for a 413: a request's body, or a file in it, is too large."""


class BusyError(PlaygroundError):
    """Raised for a 429: the queue or the memory budget is full, and the same request may pass later."""


class ShutdownError(PlaygroundError):
    """Raised for a 503: a run was cut short because the server is stopping."""


def _limit(default: int, counts: str) -> int:
    return field(default=default, metadata={"counts": counts})


@dataclass(frozen=True)
class Limits:
    body_mb: int = _limit(100, "MB in a request")
    upload_mb: int = _limit(70, "MB in a file, packed or unpacked")
    json_depth: int = _limit(32, "levels of nesting in JSON")
    prompt: int = _limit(4_000_000, "characters or token ids in a text")
    story: int = _limit(70_000_000, "characters in a story")
    entries: int = _limit(20_000, "world info entries and keys, or messages")
    batch: int = _limit(512, "prompts, cells or chunks in a request")
    tokens: int = _limit(32_768, "new tokens in a sample")
    samples: int = _limit(128, "samples of a prompt")
    beams: int = _limit(32, "beams")
    particles: int = _limit(128, "particles in a run, over all its samples")
    stops: int = _limit(256, "stop strings")
    biases: int = _limit(2048, "biases, banned phrases, patterns or DRY breakers")
    running: int = _limit(32, "requests served at once; later ones wait in line")
    queue: int = _limit(2048, "runs, in progress or waiting")
    seconds: int = _limit(3600, "seconds for a run")
    stall_seconds: int = _limit(120, "seconds that a client may leave its answer unread")
    memory_mb: int = _limit(0, "MB that all requests hold together; 0 is a quarter of the free memory")

    def __post_init__(self) -> None:
        for limit in fields(self):
            if getattr(self, limit.name) < (least := 0 if limit.name == "memory_mb" else 1):
                raise PlaygroundError(f"{limit_flag(limit.name)} must be at least {least}.")

    def check(self, name: str, amount: float, error: type[PlaygroundError] = PlaygroundError) -> None:
        if amount > getattr(self, name):
            counts = next(limit.metadata["counts"] for limit in fields(self) if limit.name == name)
            remedy = {BusyError: "try again shortly", TooLargeError: "send less"}.get(error, "ask for less")
            raise error(f"This server allows at most {getattr(self, name):,} {counts} ({limit_flag(name)}); {remedy}.")

    def check_queue(self, in_all: int, visitors: int, requests: int) -> None:
        """Raise `BusyError` if the queue is full, given the open jobs in all, of this user, and of this HTTP request.

        A full queue still admits a few jobs from users and requests that have few in it.
        """
        few = self.queue // 64
        room = 2 * self.queue if visitors < few else self.queue + self.queue // 8 if requests < few else 0
        if in_all >= room:
            self.check("queue", in_all + 1, BusyError)

    def check_request(self, request: Request) -> None:
        settings = request.settings
        self.check(
            "prompt",
            max(len(request.prompt) + len(request.written) + len(request.forced), len(settings.negative_prompt)),
        )
        self.check("prompt", len(settings.steer_toward) + len(settings.steer_away) + len(settings.ablation_reference))
        self.check("entries", len(request.messages))
        self.check("prompt", sum(len(each.content) + len(each.reasoning_content) for each in request.messages))
        if story := request.story:
            self.check("story", len(story.prompt) + sum(map(len, story.actions)))
            self.check(
                "prompt",
                len(story.memory)
                + len(story.note) * max(1, story.note_template.count("<|>"))
                + sum(len(entry.content) for entry in story.entries),
            )
            self.check("entries", sum(1 + len(entry.all_keys) for entry in story.entries))
        self.check("tokens", settings.max_new_tokens if request.most_tokens is None else request.most_tokens)
        self.check("samples", max(settings.n, settings.best_of))
        self.check("samples", settings.top_k if settings.penalty_alpha else 0)  # each is a sequence of its own
        self.check("beams", settings.num_beams)
        self.check("particles", settings.n * settings.particles if settings.particles > 1 else 0)
        self.check("stops", len(settings.stop))
        self.check(
            "biases", max(map(len, (settings.logit_bias, settings.banned_phrases, settings.dry_sequence_breakers)))
        )
        self.check("biases", len(settings.banned_patterns))
        self.check("seconds", settings.max_time)
        for name in ("stop", "banned_phrases", "banned_patterns", "dry_sequence_breakers", "logit_bias"):
            if any(not isinstance(entry, int) and len(entry) > _LONGEST_ENTRY for entry in getattr(settings, name)):
                raise PlaygroundError(
                    f"This server allows at most {_LONGEST_ENTRY:,} characters in an entry of {name}; shorten it."
                )


def limit_flag(name: str) -> str:
    return f"--limit-{name.replace('_', '-')}"
