"""The kernels under bounds checks, and compiled for CPUs other than this one."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fastlbp.kernels.cpu import SHUFFLE_BYTES

ROOT = Path(__file__).parents[1]
EVERY_KERNEL = "from tests.kernels import test_every_kernel as t; import pytest\n"
EVERY_KERNEL += "t.test_every_kernel_equals_its_reference(pytest.MonkeyPatch())"
AVX2 = "+64bit,+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt,+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq,+avx512cd"

# Compiles what the calls need, runs none of it, and prints the assembly.
ASSEMBLY = """
import numpy as np
import fastlbp
from fastlbp.kernels import jit
from fastlbp.kernels.distances import tables, terms
from fastlbp.matching.bit_templates import BitMatcher, Packed

def compile_only(kernel, tasks, cost, *arguments):
    arguments = [np.empty((1, 1), item.dtype) if isinstance(item, jit.Scratch) else item for item in arguments]
    kernel.direct(*arguments)
    print(*kernel.dispatcher.inspect_asm().values(), "END OF KERNEL")

jit.Kernel.run = compile_only
probes, panels = np.empty((1, 1, 6, 8, 64), "u1"), np.empty((1, 1, 6, 8, 128), "u1")
BitMatcher(fastlbp.BOCV(), (8, 8)).score(probes, Packed(128, (panels,)), (2, 2), 2)
jit.Kernel.run = lambda *arguments: None
rows = np.ones((32, 64), np.uint16)
metric = terms.fixed_chi_square(64, True)
lists, panels = tables.probe_lists(metric, rows), tables.gallery_panels(metric, rows)
lists.used[:] = 1, 1, 1
jit.Kernel.run = compile_only
tables.table_sums(metric, lists, rows, panels, (32, 32), 32)
"""


def run(code, **settings):
    # One thread, because an exception inside a parallel loop is lost.
    environment = os.environ | {"NUMBA_NUM_THREADS": "1"} | {f"NUMBA_{key}": str(v) for key, v in settings.items()}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_bounds_checked():
    run(EVERY_KERNEL, BOUNDSCHECK=1)


@pytest.mark.slow
def test_generic_cpu():
    run(EVERY_KERNEL, CPU_NAME="generic", CPU_FEATURES="")


@pytest.mark.skipif(SHUFFLE_BYTES < 32, reason="this CPU has no AVX2")
@pytest.mark.slow
def test_avx2_only():
    run(EVERY_KERNEL, CPU_NAME="x86-64", CPU_FEATURES=AVX2)


@pytest.mark.skipif(SHUFFLE_BYTES == 64, reason="the other tests use wide lanes on this CPU")
@pytest.mark.slow
def test_lanes_of_avx512_bounds_checked(tmp_path):
    # The patch is no part of the compiled code's key, so that code must not be shared.
    patch = "from fastlbp.kernels import cpu; cpu.VECTOR_BYTES = 64\n"
    run(patch + EVERY_KERNEL, BOUNDSCHECK=1, CACHE_DIR=tmp_path)


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs a compiler for x86")
@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["skylake-avx512", "znver4"])
def test_hot_loops_use_avx512_registers(cpu, tmp_path):
    shuffles, table, _ = run(ASSEMBLY, CPU_NAME=cpu, CPU_FEATURES=AVX512, CACHE_DIR=tmp_path).split("END OF KERNEL")
    hot_loops = [block for block in shuffles.split("\n.LBB") if re.search(r"vpshufb.*%zmm", block)]
    assert len(hot_loops) == 3  # unpaired, and paired in short and in long steps
    assert not re.search(r"%rsp.*%zmm|%zmm.*%rsp", "".join(hot_loops))  # no sum is spilled
    assert not re.search(r"vpinsrb|vpextrb", shuffles)
    assert len(re.findall(r"vpaddd.*\(.*%zmm", table)) >= 8  # the rows are added straight from memory
    assert re.search(r"vdivps.*%zmm", table)
    assert "vdivss" not in table
