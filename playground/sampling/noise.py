"""Counter-based random numbers for sampling: each is a hash of the seed, the sample, the step and its purpose.

Other users' runs therefore cannot change a text, and two runs that differ in one knob meet the
same luck at every step.
"""

import hashlib
import secrets
from dataclasses import dataclass

import numpy as np

from playground.sampling.distribution import Floats, Ids


def fresh_seed() -> int:
    return 1 + secrets.randbelow(999_999_999)  # short enough to read out, and exact in a browser


@dataclass(frozen=True)
class Noise:
    """The random numbers of one decoding step of one sample."""

    seed: int
    sample: int
    step: int

    def uniform(self, purpose: str) -> float:
        return (self._key(purpose) >> 11) / 2**53

    def generator(self) -> "np.random.Generator":
        """A new generator for a custom sampler, independent of the draw."""
        return np.random.default_rng(self._key("custom"))

    def gumbel(self, ids: Ids) -> Floats:
        """Gumbel noise for each token id. The arg max of logits plus this is a draw from their softmax."""
        # SplitMix64's output function, with the id as the position in its sequence.
        bits = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(self._key("token"))
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        uniform = ((bits >> np.uint64(12)) + 0.5) / 2**52
        noise: Floats = -np.log(-np.log(uniform))
        return noise

    def _key(self, purpose: str) -> int:
        name = f"{self.seed}/{self.sample}/{self.step}/{purpose}"
        return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little")
