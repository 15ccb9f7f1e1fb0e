"""Context managers that set PyTorch's global flags during a pass, and then restore the user's values."""

import ctypes
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

_BUSY_SECONDS = 1
# PyTorch 2.8 has only the one setting for all backends.
_MATMULS = [
    getattr(torch.backends, name).matmul for name in ("cuda", "mkldnn") if hasattr(torch.backends, "fp32_precision")
]


@contextmanager
def full_float32() -> Iterator[None]:
    """Keeps TF32 and bfloat16 out of float32 matmuls. TF32 has the 10 bits of float16."""
    before = [matmul.fp32_precision for matmul in _MATMULS]
    try:
        overall = torch.get_float32_matmul_precision()
    except RuntimeError:  # the program has set a backend by itself
        overall = "highest"
    if overall == "highest" and set(before) <= {"none", "ieee"}:
        yield
        return
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for matmul, precision in zip(_MATMULS, before, strict=True):
            matmul.fp32_precision = "none"  # it may only have inherited its value
            if matmul.fp32_precision != precision:
                matmul.fp32_precision = precision


@contextmanager
def without_dropout(model: torch.nn.Module) -> Iterator[None]:
    """A context that puts a model in evaluation mode, and then restores each module's own mode."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """A context in which this thread's PyTorch calls are single-threaded, so OpenMP leaves our kernels the cores."""
    before = torch.get_num_threads()
    _openmp_setter()(1)
    try:
        yield
    finally:
        _openmp_setter()(before)


class KernelActivity:
    """When the CPU kernels last began a pass, so that work on other threads can keep out of their way."""

    last_pass = -math.inf

    @classmethod
    def sparing_cores(cls) -> AbstractContextManager[None]:
        """A context with one PyTorch thread if the kernels are in use, as while a server loads a second model."""
        return one_torch_thread() if time.monotonic() - cls.last_pass < _BUSY_SECONDS else nullcontext()


@cache
def _openmp_setter() -> Callable[[int], object]:
    """The C function `omp_set_num_threads`, or a no-op where it is out of reach, as on Windows.

    `torch.set_num_threads` will not do, as it acts on later threads too.
    """
    try:
        return ctypes.PyDLL(torch._C.__file__).omp_set_num_threads
    except (AttributeError, OSError):
        return lambda _: None


def without_cudnn_attention(device: torch.device) -> AbstractContextManager[object]:
    """Exclude cuDNN's attention, which plans anew for each shape and would stall a growing sequence."""
    if device.type != "cuda":
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
