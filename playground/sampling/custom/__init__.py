"""Custom samplers: a user's function over an array of logits, as a stage of the chain. See `docs/samplers.md`."""
