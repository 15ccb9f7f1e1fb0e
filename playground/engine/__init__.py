"""One path from a request to its tokens: decoders ask, the scheduler gathers, the runner answers."""
