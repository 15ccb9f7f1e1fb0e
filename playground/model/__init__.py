"""The network, and everything needed to fill it from a checkpoint."""
