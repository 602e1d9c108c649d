"""Compiles kernels and spreads their work over the cores.

A kernel is a `nogil` function that does a range of tasks. One `prange` loop hands out the ranges for all kernels. A
small job calls the kernel directly, and so does any job for which threads would be unsafe. Kernels allocate no memory,
so they need no reference counting, which halves the time to compile them.
"""

import math
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import njit, prange, types
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from fastlbp.arrays import CACHE_LINE, Array, aligned_empty, round_up
from fastlbp.errors import InputError
from fastlbp.kernels import numba_private
from fastlbp.kernels.code_cache import CodeCache
from fastlbp.kernels.numba_private import InlineCompiler
from fastlbp.kernels.simd import fetch_add
from fastlbp.threads import get_num_threads

if numba.config.DISABLE_JIT:
    raise InputError("NUMBA_DISABLE_JIT is set, but fastlbp's kernels run only when compiled: unset it")

WORTH_THREADS_NS = 2e5  # a shorter job stays on one thread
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
def _address_of(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot = builder.alloca(values[0].type)
        builder.store(values[0], slot)
        return builder.ptrtoint(slot, context.get_value_type(types.intp))

    return types.intp(value), generate


@intrinsic
def _follow(typing: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot = builder.bitcast(values[0], context.get_value_type(pointer.dtype).as_pointer())
        return builder.load(slot)  # the caller counts no references, so none is added

    return pointer.dtype(pointer), generate


def _spread(task: Any, kernel: Any, workers: int, queue: Array, stop: int, step: int, arguments: int) -> None:
    """The only parallel loop. It sees only addresses, whose types `task` knows, so it is compiled once."""
    # Ranges come from a shared counter, since an even split leaves cores idle on a triangle.
    for worker in prange(workers):
        start = fetch_add(queue, 0, step)
        while start < stop:
            task(kernel, start, min(start + step, stop), np.int64(worker), arguments)
            start = fetch_add(queue, 0, step)


def _task(kernel: Any, start: int, stop: int, worker: int, arguments: Any) -> None:
    kernel(start, stop, worker, *_follow(arguments))


def _launch(spread: Any, task: Any, kernel: Any, workers: int, queue: Array, stop: int, step: int, given: Any) -> None:
    spread(task, kernel, workers, queue, stop, step, _address_of(given))


_driver = _cached(_spread, parallel=True, nogil=True)
_tasks, _launches = _cached(_task, **_OPTIONS), _cached(_launch, no_cfunc_wrapper=True, **_OPTIONS)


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
        self.__doc__ = function.__doc__
        self.dispatcher = _cached(function, **_OPTIONS)
        self._compiled: dict[tuple[bool, bytes], Callable[..., None]] = {}
        self._last_scratch = threading.local()

    def run(self, tasks: int, task_ns: float, *arguments: Any, most_workers: int | None = None) -> None:
        """Do all tasks. `task_ns` is the rough time of one. It decides on threads and on the pauses for Ctrl-C."""
        if tasks == 0:
            return
        task_ns = max(task_ns, 1.0)
        workers = min(get_num_threads(), most_workers or tasks) if tasks * task_ns > WORTH_THREADS_NS else 1
        serial = workers == 1 or _pool_inherited or not _worth_a_pool(tasks * task_ns)
        if serial or not _pool_free.acquire(blocking=False):
            self._run(1, tasks, task_ns, arguments)
            return
        try:
            allowed = numba.get_num_threads()
            numba.set_num_threads(min(workers, allowed))
            try:
                self._run(min(workers, allowed), tasks, task_ns, arguments)
            finally:
                numba.set_num_threads(allowed)
        finally:
            _pool_free.release()

    def compiled(self, arguments: tuple[Any, ...], parallel: bool = False) -> Callable[..., None]:
        """Give the compiled code for arguments of these types. A direct call of it is quick and checks nothing."""
        key = parallel, numba_private.fingerprint(arguments)
        if key not in self._compiled:
            self._compiled[key] = self._compile(parallel, arguments)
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
        compiled = self.compiled(arguments, workers > 1)
        batch = workers * math.ceil(_BETWEEN_INTERRUPTS_NS / task_ns)
        for start in range(0, tasks, batch):
            stop = min(start + batch, tasks)
            if workers == 1:
                compiled(start, stop, 0, *arguments)
            else:
                queue = np.array([start], np.int64)
                compiled(workers, queue, stop, math.ceil(_RANGE_NS / task_ns), arguments)

    def _compile(self, parallel: bool, arguments: tuple[Any, ...]) -> Callable[..., None]:
        kinds = tuple(map(_numba_type, arguments))
        signature = types.none(types.int64, types.int64, types.int64, *kinds)
        serial = self.dispatcher.compile(signature.args)
        if not parallel:
            return serial
        numba_private.start_reference_counting(_driver)  # the driver needs it, which a kernel alone does not
        whole, given, any_kernel = types.int64, types.Tuple(kinds), types.FunctionType(types.none())
        any_task = types.FunctionType(types.none(any_kernel, whole, whole, whole, whole))
        spread = types.none(any_task, any_kernel, whole, whole[::1], whole, whole, whole)
        return partial(
            _launches.compile((types.FunctionType(spread), *spread.args[:-1], given)),
            _addressed(_driver, spread.args),
            _addressed(_tasks, (types.FunctionType(signature), whole, whole, whole, types.CPointer(given))),
            _addressed(self.dispatcher, signature.args),
        )


def _addressed(dispatcher: Any, kinds: tuple[Any, ...]) -> Any:
    """Give the compiled code as a value. With the dispatcher, Numba would spend 80 µs a call to find the code."""
    dispatcher.compile(kinds)
    return numba_private.AddressedCode(dispatcher.overloads[kinds])


def _numba_type(argument: Any) -> Any:
    """Do as `numba.typeof`, but give a read-only array the same type, and so the same code, as any other."""
    if isinstance(argument, np.ndarray):
        if not argument.flags.c_contiguous:
            raise TypeError("kernels take C-contiguous arrays")
        return types.Array(numba.from_dtype(argument.dtype), argument.ndim, "C")
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types([_numba_type(item) for item in argument], type(argument))
    return numba.typeof(argument)
