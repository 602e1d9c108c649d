"""What the CPU that Numba compiles for can do. That need not be the host: see NUMBA_CPU_FEATURES."""

from numba import config
from numba.core.codegen import get_host_cpu_features

_flags = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(flag[1:] for flag in _flags.split(",") if flag.startswith("+"))

# Bytes in a register. Narrower CPUs count as 32: LLVM splits each vector for them.
VECTOR_BYTES = 64 if "avx512bw" in FEATURES else 32
