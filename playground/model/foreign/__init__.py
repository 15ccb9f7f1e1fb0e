"""Run a network that the user brings: any module or function from token ids to logits."""
