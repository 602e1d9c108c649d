"""Table look-ups on vectors: the one place with instructions of a particular CPU."""

from typing import Any

from llvmlite import ir
from numba import types

from fastlbp.kernels.compiling.target import SHUFFLE_BYTES
from fastlbp.kernels.vectors.simd import INT32, INT64, Vector, address, call, join, primitive, shuffle

_BYTE_SHUFFLES = {64: "llvm.x86.avx512.pshuf.b.512", 32: "llvm.x86.avx2.pshuf.b", 16: "llvm.x86.ssse3.pshuf.b.128"}


def _look_up(builder: Any, table: Any, indices: Any) -> Any:
    lanes = indices.type.count
    for width, name in _BYTE_SHUFFLES.items():
        if width <= SHUFFLE_BYTES and lanes % width == 0:
            repeated = shuffle(builder, table, table, [lane % 16 for lane in range(width)])
            parts = [shuffle(builder, indices, indices, range(at, at + width)) for at in range(0, lanes, width)]
            return join(builder, [call(builder, name, part.type, repeated, part) for part in parts])
    # LLVM recognises this pattern as its target's own byte shuffle, such as Arm's TBL.
    parts, within = [], builder.and_(indices, ir.Constant(indices.type, [15] * lanes))
    for at in range(0, lanes, 16):
        part = ir.Constant(table.type, ir.Undefined)
        for lane in range(16):
            index = builder.extract_element(within, INT32(at + lane))
            part = builder.insert_element(part, builder.extract_element(table, index), INT32(lane))
        parts.append(part)
    return join(builder, parts)


@primitive
def look_up(typing: Any, tables: Any, offsets: Any, indices: Any) -> Any:
    """`tables[offset + indices]` for each of a tuple of offsets, end to end. Past 15, an index gives 0 or any entry."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts = [builder.extract_value(values[1], k) for k in range(offsets.count)]
        rows = [builder.load(address(context, builder, tables, values[0], at, 16), align=1) for at in starts]
        return join(builder, [_look_up(builder, row, values[2]) for row in rows])

    result = Vector(types.uint8, offsets.count * indices.lanes)
    return result(tables, types.UniTuple(types.intp, offsets.count), indices), generate


@primitive
def gather_offsets(typing: Any, array: Any, starts: Any, offset: Any) -> Any:
    """`array.flat[start + offset]` for each of a tuple of starts, from unsigned integers."""

    starts = types.UniTuple(types.intp, len(starts))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = [builder.add(builder.extract_value(values[1], k), values[2]) for k in range(starts.count)]
        found = [builder.load(address(context, builder, array, values[0], place, 1)) for place in places]
        widened = [builder.zext(builder.extract_element(one, INT32(0)), INT64) for one in found]
        return context.make_tuple(builder, starts, widened)

    return starts(array, starts, types.intp), generate


@primitive
def gather_pairs(typing: Any, array: Any, offset: Any, places: Any, first: Any, count: Any) -> Any:
    """`array.flat[offset + place]` and the element after it, for `count` of the signed `places` from `first`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = []
        for k in range(count.literal_value):
            place = builder.load(address(context, builder, places, values[2], builder.add(values[3], INT64(k)), 1))
            at = builder.add(values[1], builder.sext(builder.extract_element(place, INT32(0)), INT64))
            pairs.append(builder.load(address(context, builder, array, values[0], at, 2), align=1))
        return join(builder, pairs)

    return Vector(array.dtype, 2 * count.literal_value)(array, types.intp, places, types.intp, count), generate
