"""Turning logits into a token: the sampling parameters (knobs), the logits processors (stages) and their records."""

from playground.sampling import stages  # noqa: F401, as importing them registers them
