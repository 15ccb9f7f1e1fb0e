"""A conversation as the model reads it."""

from itertools import groupby
from typing import Any

from playground.server.page.loading import loaded_model
from playground.server.page.payloads import RunPayload, Updates
from playground.server.pool import ModelPool
from playground.tokenizer import TextDecoder


def show_prompt(pool: ModelPool, body: Any) -> Updates:
    """Drawn from the ids, so a special token's name that a user typed shows as the text that it is."""
    payload = RunPayload.read(body)
    request = payload.request(pool)
    model = yield from loaded_model(pool, payload.model)
    tokenizer, ids, decoder = model.tokenizer, model.context_ids(request), TextDecoder(model.tokenizer)
    marked = tokenizer.special_ids | tokenizer.eos_ids
    pieces = [
        (token in marked, decoder.push(token) or (tokenizer.label(token) if token in marked else "")) for token in ids
    ]
    parts = [
        {"special": is_special, "text": "".join(text for _, text in group)}
        for is_special, group in groupby(pieces, key=lambda piece: piece[0])
    ]
    yield [{"type": "result", "parts": parts, "tokens": len(ids)}]
