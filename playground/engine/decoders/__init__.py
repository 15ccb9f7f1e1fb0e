"""Decoding loops (decoders): generators that yield requests to the model, as for logits, and are sent the answers."""
