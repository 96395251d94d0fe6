"""Vectors of 32-bit words that each pack four bytes, or two 16-bit numbers.

Many CPUs multiply and add all the parts of a word in one step, two to four times as fast as
float32. Others get the same whole numbers from plain vector operations.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import inlined
from dpmk.pyramid.native.numba_internals import cpu_features

SIDE = 16  # words in a vector, and vectors in a square that `transpose` turns
_VNNI_LANES = 16 if "+avx512vnni" in cpu_features() else 8 if "+avxvnni" in cpu_features() else 0


def _lanes(builder: Any, indices: range, *vectors: Any) -> Any:
    mask = ir.VectorType(ir.IntType(32), len(indices))(list(indices))
    return builder.shuffle_vector(vectors[0], vectors[-1], mask)


def _by_vnni(builder: Any, instruction: str, *operands: Any) -> Any:
    """A register at a time."""
    if (n_lanes := operands[0].type.count) == _VNNI_LANES:
        name = f"x86.avx512.{instruction}.{32 * n_lanes}"
        return simd.call(builder, name, operands[0].type, list(operands))
    halves = (
        _by_vnni(builder, instruction, *(_lanes(builder, half, one) for one in operands))
        for half in (range(n_lanes // 2), range(n_lanes // 2, n_lanes))
    )
    return _lanes(builder, range(n_lanes), *halves)


def _pairs_portably(builder: Any, sums: Any, one: Any, other: Any) -> Any:
    n_parts = 2 * sums.type.count
    narrow, wide = (ir.VectorType(ir.IntType(bits), n_parts) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(v, narrow), wide) for v in (one, other)))
    pairs = (_lanes(builder, range(first, n_parts, 2), products) for first in (0, 1))
    return builder.add(sums, builder.add(*pairs))


def _bytes_portably(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    narrow = ir.VectorType(ir.IntType(16), 2 * sums.type.count)
    one, other, byte = builder.bitcast(unsigned, narrow), builder.bitcast(signed, narrow), narrow(8)
    sums = _pairs_portably(builder, sums, builder.lshr(one, byte), builder.ashr(other, byte))
    low = builder.and_(one, narrow(255)), builder.ashr(builder.shl(other, byte), byte)
    return _pairs_portably(builder, sums, *low)


def _adding_products(instruction: str, portably: Any) -> Any:
    @simd.intrinsic
    def function(_: Any, sums: Any, one: Any, other: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            given = zip(args, signature.args, strict=True)
            operands = [simd.as_vector(context, builder, *operand, sums) for operand in given]
            if _VNNI_LANES:
                return _by_vnni(builder, instruction, *operands)
            return portably(builder, *operands)

        return sums(sums, one, other), generate

    return function


add_byte_products = _adding_products("vpdpbusd", _bytes_portably)
"""(sums, unsigned bytes, signed bytes). Either factor may be one word, for all the lanes."""
add_pair_products = _adding_products("vpdpwssd", _pairs_portably)
"""The same for signed 16-bit numbers."""


@simd.intrinsic
def word(_: Any, array: Any, index: Any) -> Any:
    """The word that starts at `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(simd.address(context, builder, signature, args, types.int32), align=1)

    return types.int32(array, index), generate


@simd.intrinsic
def _turn(_: Any, source: Any, index: Any, target: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def rows(first: int) -> list[Any]:
            own = signature.replace(args=signature.args[first:]), args[first:]
            start = builder.ptrtoint(simd.address(context, builder, *own, types.uint8), size)
            array = context.make_array(signature.args[first])(context, builder, args[first])
            step = builder.extract_value(array.strides, 0)
            places = (builder.add(start, builder.mul(step, size(row))) for row in range(SIDE))
            return [builder.inttoptr(one, vector.as_pointer()) for one in places]

        size, vector = ir.IntType(64), ir.VectorType(ir.IntType(32), SIDE)
        square, half = [builder.load(row, align=1) for row in rows(0)], SIDE // 2
        order = [lane + other for lane in range(SIDE) for other in (0, SIDE)]
        for _ in range(SIDE.bit_length() - 1):  # perfect shuffles
            square = [
                builder.shuffle_vector(*pair, vector(mask))
                for pair in zip(square[:half], square[half:], strict=True)
                for mask in (order[:SIDE], order[SIDE:])
            ]
        for values, row in zip(square, rows(2), strict=True):
            builder.store(values, row, align=1)

    return types.none(source, index, target, place), generate


@inlined
def transpose(source: np.ndarray, row: int, target: np.ndarray, lane: int) -> None:
    """Put the words of 16 rows into 16 lanes. The rows must hold a multiple of 16 words."""
    per_word = 4 // source.itemsize
    for first in range(0, source.shape[1] // per_word, SIDE):
        _turn(source, (row, first * per_word), target, (first, lane))


def padded_width(width: int, dtype: type) -> int:
    """The length of a row that `transpose` takes."""
    step = 4 * SIDE // np.dtype(dtype).itemsize
    return -(-width // step) * step
