"""Counter-based random numbers for sampling: each is a hash of the seed, the sample, the step and its purpose.

Other users' runs therefore cannot change a text, and two runs that differ in one sampling parameter get the
same noise at every step.
"""

import hashlib
import secrets
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from playground.sampling.distribution import Floats, Ids

_GOLDEN, _LAST_SHIFT, _SPARE_BITS = np.uint64(0x9E3779B97F4A7C15), np.uint64(31), np.uint64(12)
_MIXERS = ((np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)), (np.uint64(27), np.uint64(0x94D049BB133111EB)))


def fresh_seed() -> int:
    return 1 + secrets.randbelow(999_999_999)  # short enough to read out, and exact in a browser


@dataclass(frozen=True)
class Noise:
    """The random numbers of one decoding step of one sample."""

    seed: int
    sample: int
    step: int
    draw_key: int | None = field(default=None, repr=False)  # a watermark's, for the draw alone

    def uniform(self, purpose: str) -> float:
        return (self._key(purpose) >> 11) / 2**53

    def generator(self) -> "np.random.Generator":
        """A new NumPy random generator for a custom sampler, independent of the token's draw."""
        return np.random.default_rng(self._key("custom"))

    def gumbel(self, ids: Ids) -> Floats:
        """Gumbel noise for each token id. The arg max of logits plus this is a draw from their softmax."""
        return keyed_gumbel(np.uint64(self._key("token") if self.draw_key is None else self.draw_key), ids)

    def _key(self, purpose: str) -> int:
        name = f"{self.seed}/{self.sample}/{self.step}/{purpose}"
        return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little")


def keyed_gumbel(key: np.uint64 | NDArray[np.uint64], ids: Ids) -> Floats:
    """Deterministic Gumbel noise for each token id, hashed from one 64-bit key for all or a key for each."""
    # SplitMix64's output function, with the id as the position in its sequence.
    # All in place, as for a long list a new array costs more than the arithmetic.
    bits = ids.astype(np.uint64)
    bits *= _GOLDEN
    bits += key
    for shift, factor in _MIXERS:
        bits ^= bits >> shift
        bits *= factor
    bits ^= bits >> _LAST_SHIFT
    bits >>= _SPARE_BITS
    noise = bits.view(np.int64).astype(np.float64)
    noise += 0.5
    noise *= 2.0**-52
    for _ in range(2):
        np.negative(np.log(noise, noise), noise)
    return noise
