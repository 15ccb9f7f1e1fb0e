"""The inference engine: turns requests into tokens, with continuous batching and prefix caching."""
