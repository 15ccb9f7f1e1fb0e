"""From logits to a token: the stages, their chain, and the draw."""
