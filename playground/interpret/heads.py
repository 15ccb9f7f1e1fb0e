"""Induction, previous-token and duplicate-token head scores, from repeated random tokens (Olsson et al., 2022)."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from playground.engine.engine_client import Program, Progress
from playground.engine.model_info import ModelInfo
from playground.engine.model_requests import ModelAccess, ModelInput
from playground.errors import PlaygroundError
from playground.interpret.analysis import whole
from playground.model.executor import Work
from playground.model.sites import Site
from playground.results import Frame, frame

KINDS = ("induction", "previous_token", "duplicate_token")
HeadScores = dict[str, tuple[float, float, float]]  # by head, in the order of `KINDS`

_LENGTH, _SEQUENCES = 25, 6


def head_scores_program(info: ModelInfo) -> Program:
    """An engine job that computes each head's induction, previous-token and duplicate-token score, on fixed tokens."""
    info.check_has_known_parts()
    sites = [info.site(f"attention {layer}") for layer in range(info.config.layers)]
    return Program.stepping(partial(_scores, sites), passes=_SEQUENCES)


def patterns_program(info: ModelInfo, text: ModelInput, layers: Sequence[int], last: int) -> Program:
    """An engine job that computes these layers' attention among a text's `last` tokens: [layer, head, query, key].

    Each weight is a byte, in 255ths. If the text is longer, a first key stands for all earlier tokens together.
    """
    sites = [info.site(f"attention {layer}") for layer in layers]
    memory = 8 * len(sites) * info.config.heads * len(text.tokens) ** 2
    return Program.stepping(partial(_patterns, text, sites, last), passes=1, memory=memory)


def _patterns(text: ModelInput, sites: Sequence[Site], last: int, model: ModelAccess) -> Iterator[Any]:
    (found,) = model.executor.activations([whole(text)], sites)
    rows = torch.stack([found[site][:, -last:] for site in sites])
    if len(text.tokens) > last:
        rows = torch.cat([rows[..., :-last].sum(-1, keepdim=True), rows[..., -last:]], -1)
    yield (255 * rows).round().byte().cpu().numpy()


def scores_frame(scores: HeadScores) -> Frame:
    """The heads' induction, previous-token and duplicate-token scores as a DataFrame, indexed by head."""
    return frame(((head, *own) for head, own in scores.items()), ("head", *KINDS)).set_index("head")


def _scores(sites: Sequence[Site], model: ModelAccess) -> Iterator[Any]:
    tokenizer, random = model.tokenizer, np.random.default_rng(0)
    # A byte-level model has never met most bytes, so only letters and digits count.
    ids = [token for token, piece in enumerate(tokenizer.pieces) if piece and piece.lstrip(b" ").isalnum()]
    if (length := min(_LENGTH, len(ids), (model.executor.config.context - 1) // 2)) < 3:
        raise PlaygroundError("Head scores need three tokens of letters or digits, and a context of seven.")
    total = torch.zeros(())
    for done in range(_SEQUENCES):
        tokens = random.choice(ids, length, replace=False).tolist()
        (found,) = model.executor.activations([Work.whole((tokenizer.start_id, *tokens, *tokens))], sites)
        pattern = torch.stack([found[site] for site in sites])[..., 1:, 1:]
        diagonals = [pattern.diagonal(offset, -2, -1) for offset in (1 - length, -1, -length)]
        diagonals[0] = diagonals[0][..., 1:]  # the second copy's queries alone
        total = total + torch.stack([diagonal.mean(-1) for diagonal in diagonals], -1).cpu() / _SEQUENCES
        yield Progress(done + 1, _SEQUENCES)
    yield {
        f"head {layer}.{head}": tuple(own)
        for layer, heads in enumerate(total.tolist())
        for head, own in enumerate(heads)
    }
