"""A draft model's unembedding (LM head), cut down to the token ids that are likely to be drawn.

The whole matrix would be most of a small model's step. Tokenizers number common tokens first, and a rare token that is
drawn has mostly occurred in the text.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from playground.model.backend import Backend
from playground.model.linear import PanelLinear
from playground.model.panels import PANEL, pack
from playground.model.transformer import Transformer

COMMON_IDS = 8192
RECENT_IDS = 512
_ROWS_AT_ONCE = 1024


class _ShortMatrix:
    """The output matrix's rows for the common ids, then a ring buffer for recent ids; centred, and in int8."""

    def __init__(self, network: Transformer, panel_linear: type[PanelLinear]) -> None:
        head: Any = network.head
        self._head = head
        rows = torch.cat([self._rows(ids) for ids in torch.arange(COMMON_IDS + RECENT_IDS).split(_ROWS_AT_ONCE)])
        self._centre = rows.mean(0)
        self._shift = (self._centre + getattr(self._head, "centre", 0)).numpy()
        bias = None if self._head.bias is None else self._head.bias[: len(rows)].clone()
        self._layer = panel_linear(pack(rows, 8, self._centre), len(rows), bias)
        self.ids = np.arange(len(rows))
        self._known, self._next = set(range(len(rows))), 0

    def _rows(self, ids: Tensor) -> Tensor:
        rows: Tensor = self._head.rows(ids)
        return rows.float()

    def admit(self, text: Sequence[int]) -> None:
        if not (fresh := list(set(text[-RECENT_IDS // 2 :]) - self._known)):
            return
        indices = COMMON_IDS + (self._next + np.arange(len(fresh))) % RECENT_IDS
        self._known.difference_update(self.ids[indices].tolist())
        self._known.update(fresh)
        self.ids[indices], self._next = fresh, self._next + len(fresh)
        ids, order = torch.tensor(fresh), np.arange(len(fresh))
        for table, new in zip(self._layer.panels, pack(self._rows(ids), 8, self._centre), strict=True):
            if table is not None and new is not None:
                table.numpy()[indices // PANEL, :, indices % PANEL] = new.numpy()[order // PANEL, :, order % PANEL]
        if self._layer.bias is not None:
            self._layer.bias[indices] = self._head.bias[ids]

    def logits(self, states: Tensor) -> Tensor:
        logits: Tensor = self._layer(states)
        # This shifts all logits alike, but the classic repetition penalty depends on it.
        logits.numpy()[:] += (states.numpy() * self._shift).sum(-1, keepdims=True)
        return logits


class ShortHead:
    """A draft model's reduced output matrix. It is used only with our CPU kernels and a large vocabulary."""

    def __init__(self, network: Transformer, backend: Backend) -> None:
        self._network, self._panel_linear = network, backend.panel_linear
        self.is_short = self._panel_linear is not PanelLinear and network.config.vocab_size >= 2 * COMMON_IDS

    @cached_property
    def _matrix(self) -> _ShortMatrix:
        return _ShortMatrix(self._network, self._panel_linear)

    @property
    def ids(self) -> NDArray[np.int64]:
        """The token id of each column of the reduced logits."""
        return self._matrix.ids

    def __call__(self, states: Tensor, texts: Sequence[Sequence[int]]) -> Tensor:
        for text in texts:
            self._matrix.admit(text)
        return self._matrix.logits(states)
