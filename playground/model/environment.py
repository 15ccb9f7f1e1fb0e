"""Detect whether the process runs on Hugging Face's ZeroGPU, which must be known before PyTorch is imported."""

import os


def is_zero_gpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
