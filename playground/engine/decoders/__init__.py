"""Decoding strategies. Each is a generator that yields model requests and is sent their answers."""
