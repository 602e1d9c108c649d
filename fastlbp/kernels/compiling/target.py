"""What the CPU that Numba compiles for can do. That need not be the host: see NUMBA_CPU_NAME and NUMBA_CPU_FEATURES."""

import re

from llvmlite import binding as llvm
from numba import config

_MIXED = ", ".join(f"i32 {lane // 16 * 16 + lane * 7 % 16}" for lane in range(64))
_PROBE = f"""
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
    """The widest x86 byte shuffle, or 0. LLVM is asked, since a CPU's name implies features that no flag lists."""
    features = _host_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    machine = llvm.Target.from_default_triple().create_target_machine(
        config.CPU_NAME or llvm.get_host_cpu_name(), features
    )
    found = re.search(r"pshufb.*%([xyz])mm", machine.emit_assembly(llvm.parse_assembly(_PROBE)))
    return {"x": 16, "y": 32, "z": 64}[found[1]] if found else 0


llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
SHUFFLE_BYTES = _shuffle_bytes()
# Bytes in a register. Narrower CPUs count as 32: LLVM splits each vector for them.
VECTOR_BYTES = max(SHUFFLE_BYTES, 32)
