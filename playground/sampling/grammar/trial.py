"""A script that compiles a grammar and takes its first steps, so that a crash or a hang ends only a subprocess."""

import json
import sys
import threading
from types import SimpleNamespace
from typing import Any

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

_STACK_BYTES = 2**20  # less than any thread of the server has
_STEPS = 8


class _Vocabulary(SimpleNamespace):
    def __call__(self, text: bytes) -> list[int]:
        return [self.eos_token_id - 255 + value for value in text]


def walk(source: str, tokens: list[bytes]) -> None:
    vocabulary: Any = _Vocabulary(tokens=tokens, eos_token_id=len(tokens) - 1, bos_token_id=None)
    matcher = LLMatcher(LLTokenizer(TokenizerWrapper(vocabulary)), source, log_level=0)
    for _ in range(_STEPS):
        matcher.consume_token(max(0, matcher.compute_logit_bias().find(200)))


if __name__ == "__main__":
    source, tokens = json.load(sys.stdin)
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=walk, args=(source, [token.encode("latin-1") for token in tokens])).start()
