"""The handler that shows a conversation's rendered prompt, with its special tokens marked."""

from itertools import groupby
from typing import Any

from playground.server.page.loading import loaded_model
from playground.server.page.payloads import RunPayload, Updates
from playground.server.pool import ModelPool
from playground.tokenizer import TextDecoder


def show_prompt(pool: ModelPool, body: Any) -> Updates:
    """Send the chat prompt as text and special-token parts. It is decoded from ids, so typed token names stay text."""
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
