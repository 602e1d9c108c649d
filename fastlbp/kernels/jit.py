"""Compiles kernels and spreads their work over the cores.

A kernel is a `nogil` function that does a range of tasks. One `prange` loop hands out the ranges for all kernels. A
small job calls the kernel directly, and so does any job for which threads would be unsafe. Kernels allocate no memory,
so they need no reference counting, and numba_private.py can leave out much of the compiler's work.
"""

import math
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from fastlbp.arrays import CACHE_LINE, Array, aligned_empty, round_up
from fastlbp.errors import InputError
from fastlbp.kernels import numba_private
from fastlbp.kernels.code_cache import CodeCache
from fastlbp.kernels.numba_private import InlineCompiler, KernelCompiler
from fastlbp.kernels.simd import INT64
from fastlbp.threads import get_num_threads

if numba.config.DISABLE_JIT:
    raise InputError("NUMBA_DISABLE_JIT is set, but fastlbp's kernels run only when compiled: unset it")

WORTH_THREADS_NS = 2e4  # a shorter job stays on one thread
_WORTH_ALL_THREADS_NS = 2e5  # it takes longer to wake many threads than two
_WORTH_STARTING_THREADS_NS = 5e6
_RANGE_NS = 3e4  # the work that a thread takes at a time
_PAGE = 4096
_KEPT_SCRATCH_BYTES = 1 << 18
_BETWEEN_INTERRUPTS_NS = 2e8
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
INLINE_OPTIONS = {"forceinline": True, "no_cfunc_wrapper": True, "pipeline_class": InlineCompiler, **_OPTIONS}

# Its result is typed Any, because no annotation describes the vectors and Numba scalars that compiled code takes.
inline: Callable[[Callable[..., Any]], Any] = njit(no_cpython_wrapper=True, **INLINE_OPTIONS)


class Scratch(NamedTuple):
    """An argument that asks for uninitialised working memory. The kernel gets an array with a row for each worker."""

    size: int
    dtype: DTypeLike

    def rows(self, workers: int) -> Array:
        # The rows are a page apart. Otherwise one core would prefetch the cache lines that the next core writes.
        gap = _PAGE // np.dtype(self.dtype).itemsize if workers > 1 else 0
        return aligned_empty((workers, round_up(self.size, CACHE_LINE) + gap), self.dtype)


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = njit(**options)(function)
    numba_private.set_cache(dispatcher, CodeCache(function))
    return dispatcher


@intrinsic
def _on_stack(typing: Any, value: Any) -> Any:
    """Give a pointer to a copy of a value, which lasts until the calling function returns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot = builder.alloca(values[0].type)
        builder.store(values[0], slot)
        return builder.bitcast(slot, context.get_value_type(signature.return_type))

    return types.CPointer(types.unliteral(value))(types.unliteral(value)), generate


@intrinsic
def _follow(typing: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot = builder.bitcast(values[0], context.get_value_type(pointer.dtype).as_pointer())
        return builder.load(slot)  # the caller counts no references, so none is added

    return pointer.dtype(pointer), generate


@intrinsic
def _claim(typing: Any, counter: Any, step: Any) -> Any:
    """Add to a counter atomically, and give what it held."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", *values, "monotonic")

    return types.int64(counter, step), generate


@intrinsic
def _addresses(typing: Any, function: Any, job: Any) -> Any:
    """Give the address of `function(worker, job)` as a C function, and that of the job."""
    function.dispatcher.compile(kinds := (types.int64, job))
    result = types.UniTuple(types.int64, 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = numba_private.link_c_function(context, function.dispatcher.overloads[kinds])
        code = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [INT64, values[1].type]), name)
        return context.make_tuple(builder, result, [builder.ptrtoint(one, INT64) for one in (code, values[1])])

    return result(function, job), generate


@intrinsic
def _call(typing: Any, address: Any, numbers: Any) -> Any:
    """Call the C function at an address with a tuple of integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [INT64] * len(numbers)).as_pointer()
        arguments = [builder.extract_value(values[1], k) for k in range(len(numbers))]
        builder.call(builder.inttoptr(values[0], kind), arguments)

    return types.none(types.int64, types.UniTuple(types.int64, len(numbers))), generate


def _spread(workers: int, work: int, job: int) -> None:
    """The only parallel loop. It sees only addresses, so it is compiled once."""
    for worker in prange(workers):
        _call(work, (np.int64(worker), job))


_driver = _cached(_spread, parallel=True, nogil=True)


@cache
def driver_address() -> int:
    """Compile the parallel loop, and give its address as a C function."""
    numba_private.start_reference_counting(_driver)  # this loop needs it, which a kernel alone does not
    _driver.compile(kinds := (types.int64,) * 3)
    return numba_private.AddressedCode(_driver.overloads[kinds]).__wrapper_address__()


def _entry_to(function: Callable[..., None]) -> Any:
    """Wrap a kernel so that one piece of machine code serves both a single thread and many."""
    kernel = inline(function)

    def work(worker: int, job: Any) -> None:
        # Ranges come from a shared counter, since an even split leaves cores idle on a triangle.
        counter, stop, step, arguments = _follow(job)
        start = _claim(counter, step)
        while start < stop:
            end = start + step if start + step < stop else stop
            kernel(start, end, worker, *arguments)
            start = _claim(counter, step)

    def entry(spread: int, workers: int, start: int, stop: int, step: int, arguments: Any) -> None:
        job = _on_stack((_on_stack(start), stop, step, arguments))
        if workers == 1:
            linked(np.int64(0), job)
        else:
            _call(spread, (workers, *_addresses(linked, job)))

    for wrapper in (work, entry):  # the linker and the cache know code by its name
        wrapper.__module__ = function.__module__
        wrapper.__name__ = wrapper.__qualname__ = f"{function.__name__}_{wrapper.__name__}"
    linked: Any = njit(work, no_cpython_wrapper=True, pipeline_class=InlineCompiler, **_OPTIONS)
    return _cached(entry, no_cfunc_wrapper=True, pipeline_class=KernelCompiler, **_OPTIONS)


def _pool_started() -> bool:
    """Say whether Numba has started its threads, in this process or in the one that it was forked from."""
    try:
        numba.threading_layer()
    except ValueError:
        return False
    return True


# The workqueue layer aborts when two threads enter it, so a second caller runs serially.
_pool_free = threading.Lock()
# GNU OpenMP kills a forked child that uses its parent's pool.
_pool_inherited = _pool_started() and multiprocessing.parent_process() is not None
_work_without_pool_ns = 0.0
_compiling = numba_private.global_compiler_lock


def _after_fork() -> None:
    global _pool_inherited
    _pool_inherited = _pool_started()
    _compiling.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_after_fork)


def _worth_a_pool(work_ns: float) -> bool:
    """Threads are slow to start, so they wait for one large job, or for small jobs that add up to ten large ones."""
    global _work_without_pool_ns
    _work_without_pool_ns += work_ns
    return max(work_ns, _work_without_pool_ns / 10) > _WORTH_STARTING_THREADS_NS or _pool_started()


class Kernel:
    """Decorates `function(start, stop, worker, *arguments)`, which does tasks `start` to `stop`.

    `worker` numbers the calling thread, and is its row in each `Scratch`. Every kernel's docstring says what a task is,
    what it computes, and the shape and type of each further argument. Arrays are C-contiguous.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.__doc__, self.function = function.__doc__, function
        self.dispatcher: Any = None  # is made on first use, which keeps the import quick
        self._compiled: dict[bytes, Callable[..., None]] = {}
        self._last_scratch = threading.local()

    def run(self, tasks: int, task_ns: float, *arguments: Any, most_workers: int | None = None) -> None:
        """Do all tasks. `task_ns` is the rough time of one. It decides on threads and on the pauses for Ctrl-C."""
        if tasks == 0:
            return
        task_ns = max(task_ns, 1.0)
        workers = min(get_num_threads(), most_workers or tasks) if tasks * task_ns > WORTH_THREADS_NS else 1
        too_short = tasks * task_ns < min(workers * WORTH_THREADS_NS / 2, _WORTH_ALL_THREADS_NS)
        serial = workers == 1 or too_short or _pool_inherited or not _worth_a_pool(tasks * task_ns)
        if serial or not _pool_free.acquire(blocking=False):
            self._run(1, tasks, task_ns, arguments)
            return
        try:
            if workers >= (allowed := numba.get_num_threads()):
                self._run(allowed, tasks, task_ns, arguments)
                return
            numba.set_num_threads(workers)
            try:
                self._run(workers, tasks, task_ns, arguments)
            finally:
                numba.set_num_threads(allowed)
        finally:
            _pool_free.release()

    def direct(self, *arguments: Any) -> Callable[[int, int, tuple[Any, ...]], None]:
        """Give `call(tasks, tasks, arguments)`, for one thread and arguments of these types. It checks nothing."""
        return partial(self._code(arguments), 0, 1, 0)

    def _code(self, arguments: tuple[Any, ...]) -> Callable[..., None]:
        if (key := numba_private.fingerprint(arguments)) not in self._compiled:
            with _compiling:
                self.dispatcher = self.dispatcher or _entry_to(self.function)
                self._compiled[key] = self.dispatcher.compile((*[types.int64] * 5, _numba_type(arguments)))
        return self._compiled[key]

    def _with_scratch(self, workers: int, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Replace each `Scratch` by an array. Small ones are reused, since allocating them would slow a short call."""
        wanted = workers, [item for item in arguments if type(item) is Scratch]
        kept, arrays = getattr(self._last_scratch, "kept", (None, []))
        if kept != wanted:
            arrays = [scratch.rows(workers) for scratch in wanted[1]]
            is_small = sum(array.nbytes for array in arrays) < _KEPT_SCRATCH_BYTES
            self._last_scratch.kept = (wanted, arrays) if is_small else (None, [])
        remaining: Iterator[Array] = iter(arrays)
        return tuple([next(remaining) if type(item) is Scratch else item for item in arguments])

    def _run(self, workers: int, tasks: int, task_ns: float, arguments: tuple[Any, ...]) -> None:
        arguments = self._with_scratch(workers, arguments)
        code, batch = self._code(arguments), workers * math.ceil(_BETWEEN_INTERRUPTS_NS / task_ns)
        spread, step = 0, batch
        if workers > 1:
            spread, step = driver_address(), min(math.ceil(_RANGE_NS / task_ns), -(-tasks // workers))
        for start in range(0, tasks, batch):
            code(spread, workers, start, min(start + batch, tasks), step, arguments)


def _numba_type(argument: Any) -> Any:
    """Do as `numba.typeof`, but give a read-only array the same type, and so the same code, as any other."""
    if isinstance(argument, np.ndarray):
        if not argument.flags.c_contiguous:
            raise TypeError("kernels take C-contiguous arrays")
        return types.Array(numba.from_dtype(argument.dtype), argument.ndim, "C")
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types([_numba_type(item) for item in argument], type(argument))
    return numba.typeof(argument)
