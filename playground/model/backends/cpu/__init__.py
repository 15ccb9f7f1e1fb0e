"""CPU kernels, compiled by Numba on first use and cached on disk. They need no compiler on the machine.

Every output is summed in one fixed order, whatever else is in the batch, so with these kernels a
token's logits do not depend on caching, chunking or other users by even a bit.
"""

import os
import platform
from functools import cache

SWITCH = "PLAYGROUND_KERNELS"


@cache
def why_unavailable() -> str | None:
    if os.environ.get(SWITCH) == "off":
        return f"{SWITCH} is off"
    try:
        from playground.model.backends.cpu.vectors import FEATURES
    except (ImportError, OSError):
        return "Numba cannot be imported"
    if platform.machine().lower() not in ("arm64", "aarch64") and not {"avx2", "fma", "f16c"} <= FEATURES:
        return "this processor lacks AVX2"
    return None
