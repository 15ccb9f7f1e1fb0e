"""Turning logits into a token: the registry of knobs and stages, the sampler chain, and its trace."""

from playground.sampling import stages  # noqa: F401, as importing them registers them
