"""Copies of the engine on Ray Serve, each with a model pool of its own."""
