"""What depends on the CPU: the width of its registers, and its instruction for looking bytes up in a table.

This is the CPU that Numba compiles for, which need not be the host: see NUMBA_CPU_NAME and NUMBA_CPU_FEATURES.
"""

import re
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import config, types

from fastlbp.kernels.simd import INT32, Vector, address, call, join, primitive, shuffle

_MIXED = ", ".join(f"i32 {lane // 16 * 16 + lane * 7 % 16}" for lane in range(64))
_TRIAL_SHUFFLE = f"""
define <64 x i8> @mix(<64 x i8> %before) {{
  %after = shufflevector <64 x i8> %before, <64 x i8> poison, <64 x i32> <{_MIXED}>
  ret <64 x i8> %after
}}"""


def _host_features() -> str:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some systems
        return ""
    return features if config.ENABLE_AVX else features.replace("+avx", "-avx")


def _shuffle_bytes() -> int:
    """Give the width of the widest x86 byte shuffle, or 0 if there is none.

    LLVM is asked to compile one, because the name of a CPU implies features that no flag lists.
    """
    features = _host_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    machine = llvm.Target.from_default_triple().create_target_machine(
        config.CPU_NAME or llvm.get_host_cpu_name(), features
    )
    register = re.search(r"pshufb.*%([xyz])mm", machine.emit_assembly(llvm.parse_assembly(_TRIAL_SHUFFLE)))
    return {"x": 16, "y": 32, "z": 64}[register[1]] if register else 0


llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
SHUFFLE_BYTES = _shuffle_bytes()
# The bytes in a register. A CPU with narrower registers counts as 32, and LLVM splits each vector for it.
VECTOR_BYTES = max(SHUFFLE_BYTES, 32)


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
    """Join `tables[offset + indices]` for each of a tuple of offsets. An index over 15 gives 0 or any entry."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts = [builder.extract_value(values[1], k) for k in range(offsets.count)]
        rows = [builder.load(address(context, builder, tables, values[0], at, 16), align=1) for at in starts]
        return join(builder, [_look_up(builder, row, values[2]) for row in rows])

    result = Vector(types.uint8, offsets.count * indices.lanes)
    return result(tables, types.UniTuple(types.intp, offsets.count), indices), generate
