"""Custom samplers: a user's function over an array of logits, as a logits processor. See `docs/samplers.md`."""
