"""Small generators that ask for logits and choose tokens."""
