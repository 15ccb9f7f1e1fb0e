"""Train a byte-level GPT-J on plain text."""
