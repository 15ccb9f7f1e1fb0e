"""Building blocks for vector code in LLVM's IR, which LLVM fits to the processor at hand."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

FEATURES = {
    name[1:]
    for name in (numba.config.CPU_FEATURES or codegen.get_host_cpu_features()).split(",")
    if name.startswith("+")
}
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOAT, HALF = ir.FloatType(), ir.HalfType()


def address_of(array: Any) -> int:
    return int(array.ctypes.data)


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    return types.voidptr(types.int64), lambda context, build, signature, given: build.inttoptr(
        given[0], I8.as_pointer()
    )


@numba.njit(forceinline=True)
def floats_at(address: int, count: int) -> Any:
    return numba.carray(_pointer(address), count, np.float32)


@numba.njit(forceinline=True)
def integers_at(address: int, count: int) -> Any:
    return numba.carray(_pointer(address), count, np.int64)


class Vectors:
    """A helper that emits SIMD code in LLVM's IR, and takes addresses as integers."""

    def __init__(self, builder: Any) -> None:
        self.ir = builder

    def at(self, address: Any, index: Any, size: Any) -> Any:
        """`address + index * size`, where the last two may be Python numbers."""
        index, size = (I64(value) if isinstance(value, int) else value for value in (index, size))
        return self.ir.add(address, self.ir.mul(index, size))

    def cell(self, address: Any, row: Any, stride: Any, column: Any) -> Any:
        """The address of an entry of 32 bits, in rows that are `stride` bytes apart."""
        return self.at(self.at(address, row, stride), column, 4)

    def load(self, address: Any, element: Any, count: int | None = None) -> Any:
        kind = ir.VectorType(element, count) if count else element
        return self.ir.load(self.ir.inttoptr(address, kind.as_pointer()), align=1)

    def store(self, address: Any, value: Any) -> None:
        self.ir.store(value, self.ir.inttoptr(address, value.type.as_pointer()), align=1)

    def splat(self, value: Any, count: int) -> Any:
        single = self.ir.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, I32(0))
        return self.shuffle(single, single, [0] * count)

    def shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        """Emit a shuffle that picks these lanes from the concatenation of two vectors."""
        return self.ir.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))

    def opaque(self, constant: Any) -> Any:
        """Emit IR that hides a constant int32 vector from LLVM's optimiser, which would broadcast it at each use."""
        with self.ir.goto_entry_block():
            top_bit = self.ir.lshr(self.ir.ptrtoint(self.ir.function.args[0], I64), I64(63))  # 0 in a program's address
            return self.ir.xor(constant, self.splat(self.ir.trunc(top_bit, I32), constant.type.count))

    def fma(self, first: Any, second: Any, addend: Any) -> Any:
        return self.call(f"llvm.fma.v{first.type.count}f32", first.type, first, second, addend)

    def prefetch(self, address: Any, size: int) -> None:
        """Start fetching `size` bytes. An address beyond the data does no harm."""
        for line in range(0, size, 64):
            pointer = self.ir.inttoptr(self.at(address, line, 1), I8.as_pointer())
            self.call("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, signature, name), arguments)


def floats(count: int) -> Any:
    return ir.VectorType(FLOAT, count)
