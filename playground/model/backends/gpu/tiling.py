"""Lay out a pass's sequences for GPU attention as one batch of equal query chunks (tiles), in a few fixed sizes.

A tile is some consecutive new tokens of one sequence, with the slots that they see. Padding repeats what the tile
already has: any other slot may hold NaN, which a mask does not keep out, as zero times NaN is NaN.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from playground.model.attention import KVCache, Span, positions_and_slots
from playground.model.config import ModelConfig

CALL_BYTES = 2**29  # for the keys, values and mask of one call; a pass that needs more takes several
_HEIGHTS = (1, 16, 64, 256, 1024)
_LENGTH_STEP = 128
_GATHER_COST = 64  # of a tile's keys and values, in queries

Indices = NDArray[np.int64]


class Shape(NamedTuple):
    """The padded shape of a pass. Passes of one shape can replay the same CUDA graph."""

    rows: int
    height: int  # queries in a tile
    calls: tuple[tuple[int, int], ...]  # how many tiles each has, and how many slots a tile


class _Tile(NamedTuple):
    slots: Indices  # up to its last token
    first_row: int
    new: int


def bucket(count: int) -> int:
    """Round a count up to the next of 1, 2, 3, 4, 6, 8, 12, 16 and so on."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def windows(config: ModelConfig) -> list[int]:
    return sorted({config.window_of(layer) for layer in range(config.layers)})


def seen_length(length: int, height: int, window: int) -> int:
    """How many of a query chunk's `length` keys a layer with this sliding window reads, padded; all if it has none."""
    return min(length, _padded_length(window + height - 1)) if window else length


def slot_bytes(config: ModelConfig, height: int) -> int:
    """An upper bound on an attention call's bytes per key position: a key, a value and `height` entries of the mask."""
    return 4 * (2 * config.kv_heads * config.head_size + height * (config.heads // config.kv_heads))


def shared_slots(cache: KVCache, spans: Sequence[Span]) -> Indices | None:
    """The sorted KV cache slots of all the sequences, if they share enough for one masked attention call; else None."""
    config, longest = cache.config, max(len(span.slots) for span in spans)
    # A NaN would pass from one text to the others, so they must be of one prompt, in arithmetic that does not overflow.
    if len(spans) > 1 and (cache.keys.element_size() < 4 or len({int(span.slots[0]) for span in spans}) > 1):
        return None
    if config.local_layers and longest > 2 * _padded_length(config.window):  # a tile reads only its window
        return None
    listed = np.concatenate([span.slots for span in spans])
    is_used = np.zeros(listed.max() + 1 - (first := listed.min()), np.bool_)
    is_used[listed - first] = True
    slots: Indices = first + is_used.nonzero()[0]
    # The mask is made from 64-bit positions.
    fits = 4 * len(slots) * slot_bytes(config, sum(span.new for span in spans)) <= CALL_BYTES
    return slots if fits and len(slots) <= 2 * _padded_length(longest) else None


def lay_out(config: ModelConfig, spans: Sequence[Span], spare_slot: int | None = None) -> tuple[Shape, Indices]:
    """The padded shape of a GPU attention batch, and all its indices in one table, so that one copy moves them.

    With a `spare_slot`, the token rows are padded to a power of two, and the padding writes to that KV cache slot.
    The table holds each row's position, slot and index among the tiles' queries. For each call there follow its
    queries' rows, and for each window the tiles' slots and each query's own column among them.
    """
    height = _height(config, spans)
    tiles, real_rows = [], 0
    for span in spans:
        for start in range(0, span.new, height):
            new = min(height, span.new - start)
            tiles.append(_Tile(span.slots[: len(span.slots) - span.new + start + new], real_rows, new))
            real_rows += new
    tiles.sort(key=lambda tile: -len(tile.slots))  # so that short sequences share a call

    rows = real_rows if spare_slot is None else 1 << (real_rows - 1).bit_length()
    by_row = np.zeros((3, rows), np.int64)
    by_row[:2, :real_rows], by_row[1, real_rows:] = positions_and_slots(spans), spare_slot or 0
    calls, parts, index = [], [by_row], 0
    while tiles:
        length = _padded_length(len(tiles[0].slots))
        room = max(1, CALL_BYTES // (length * slot_bytes(config, height)))
        count = min(bucket(len(tiles)), room)
        taken, tiles = tiles[:count], tiles[count:]
        for number, tile in enumerate(taken):
            by_row[2, tile.first_row : tile.first_row + tile.new] = index + number * height + np.arange(tile.new)
        parts += _call_indices(config, taken + taken[-1:] * (count - len(taken)), height, length)
        calls.append((count, length))
        index += count * height
    return Shape(rows, height, tuple(calls)), np.concatenate([part.ravel() for part in parts])


def _call_indices(config: ModelConfig, tiles: Sequence[_Tile], height: int, length: int) -> list[Indices]:
    first_rows, new = np.array([(tile.first_row, tile.new) for tile in tiles]).T[:, :, None]
    offsets = np.minimum(np.arange(height), new - 1)
    parts = [first_rows + offsets]
    for window in windows(config):
        slots = np.empty((len(tiles), seen_length(length, height, window)), np.int64)
        seen = [tile.slots[1 - window - tile.new :] if window else tile.slots for tile in tiles]
        for line, own in zip(slots, seen, strict=True):
            line[: len(own)], line[len(own) :] = own, own[0]
        parts += [slots, np.array([[len(own)] for own in seen]) - new + offsets]
    return parts


def _height(config: ModelConfig, spans: Sequence[Span]) -> int:
    """The cheapest number of queries per chunk (tile) of a GPU attention batch.

    Larger chunks waste more padding on short sequences, and smaller ones gather long sequences' keys more often.
    """
    length = _padded_length(max(len(span.slots) for span in spans))
    fitting = [height for height in _HEIGHTS if height == 1 or length * slot_bytes(config, height) <= CALL_BYTES]
    return min(fitting, key=lambda height: sum(-(-span.new // height) for span in spans) * (height + _GATHER_COST))


def _padded_length(length: int) -> int:
    return _LENGTH_STEP * bucket(-(-length // _LENGTH_STEP))
