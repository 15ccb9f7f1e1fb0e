"""Faster implementations of the reference network's operations, which are tested against it."""
