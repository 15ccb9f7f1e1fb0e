"""The Transformer and its kernels, which know nothing of files or requests."""
