"""Find each row of logits' top tokens and softmax sums on the GPU, so that only those travel to the host."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from playground.sampling.distribution import Floats
from playground.sampling.summary import LEADERS, AnyRow, Cut, Nucleus, Row

_LISTED = 2048  # of each row's likeliest tokens, if there is a nucleus to find. One with more takes the whole row.


def device_summaries(logits: Tensor, cuts: Sequence[Cut]) -> list[AnyRow]:
    """Each row of logits with its top tokens, softmax sums and top-p nucleus, computed on the GPU.

    It waits for the device once, and uses no float64, which Apple's GPUs lack.
    """
    count = _LISTED if any(cut.mass < 1 for cut in cuts) else 2 * LEADERS
    scales = torch.tensor([[cut.scale] for cut in cuts], dtype=torch.float32, device=logits.device)
    falling, ids = logits.topk(count)
    ids, ranks = ids.sort()
    gaps = logits - falling[:, :1]
    weights = gaps.exp()
    # A logit that is not finite makes the second sum NaN.
    sums = torch.stack([weights.sum(1), (weights * gaps).sum(1), (gaps * scales).exp().sum(1)], 1)
    # Float32 holds every id exactly, so one copy brings everything.
    table = torch.cat([falling, ids.float(), ranks.float(), sums], 1).cpu().numpy().astype(np.float64)
    return [_row(logits, number, cut, line) for number, (cut, line) in enumerate(zip(cuts, table, strict=True))]


def _row(logits: Tensor, number: int, cut: Cut, line: Floats) -> AnyRow:
    total, weighted_gaps, scaled_total = line[-3:].tolist()
    falling, (ids, ranks) = line[:-3].reshape(3, -1)[0], line[:-3].reshape(3, -1)[1:].astype(np.int64)
    # The list may lack ties of its last token, so only what is above that is complete.
    if not np.isfinite(weighted_gaps) or falling[LEADERS - 1] == falling[-1]:
        return _fetch(logits, number)
    listed, nucleus = falling[ranks], None
    if 0 < cut.mass < 1:
        reached = np.exp((falling - falling[0]) * cut.scale).cumsum()
        last = min(int(reached.searchsorted(cut.mass * scaled_total)), len(falling) - 1)
        if falling[last] > falling[-1]:
            kept = listed > falling[last]
            kept[(listed == falling[last]).nonzero()[0][: 1 + last - np.count_nonzero(kept)]] = True
            raw_mass = float(np.exp(falling[: last + 1] - falling[0]).sum()) / total
            nucleus = Nucleus(cut, ids[kept], listed[kept] * cut.scale, float(reached[last]), raw_mass)
    leading, fetch = listed >= falling[LEADERS - 1], partial(_fetch, logits, number)
    return Row(fetch, logits.shape[1], (ids[leading], listed[leading]), (total, weighted_gaps), nucleus)


def _fetch(logits: Tensor, number: int) -> Floats:
    return logits[number].cpu().numpy()
