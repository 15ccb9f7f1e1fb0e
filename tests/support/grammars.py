"""Grammars without a model: which texts they allow, and random texts that they allow."""

import random

from playground import PlaygroundError
from playground.sampling.grammar.matcher import Grammar

_END = 4  # a byte model's end of text


def compiled(tokenizer, knob, text, started=""):
    return Grammar(knob, text, tokenizer, lambda token: tokenizer.pieces[token], [], started=started)


def allows(grammar, text):
    """For a byte model's grammar. Each byte must be in its step's mask."""
    ids = list(text.encode())
    try:
        return all(grammar.allowed(ids[:n], 0)[ids[n]] for n in range(len(ids))) and grammar.is_complete(ids, 0)
    except PlaygroundError:
        return False


def random_text(grammar, seed, most=1500):
    """A walk through a byte model's masks, which likes few letters and short values. It fails at a dead end."""
    chance, ids = random.Random(seed), []
    weights = dict.fromkeys(b'"]}', 300) | dict.fromkeys(b",", 400) | dict.fromkeys(b"ab01", 150)
    while not (grammar.is_complete(ids, 0) and (chance.random() < 0.5 or grammar.is_exhausted(ids, 0))):
        allowed = [value for value in grammar.allowed(ids, 0).nonzero()[0].tolist() if value != _END]
        assert allowed, bytes(ids)
        if len(ids) == most:
            return None
        ids += chance.choices(allowed, [weights.get(value, 1) for value in allowed])
    return bytes(ids).decode()
