"""How many threads the package uses, and a pool for work that releases the GIL outside Numba."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from fastlbp.errors import whole_number
from fastlbp.resources import cgroup_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_chosen: int | None = None
_blas_is_limited = threading.Lock()
_alone: ContextVar[bool] = ContextVar("alone", default=False)
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def set_num_threads(count: int | None) -> None:
    """Use at most `count` threads in this process. None restores the default, which is one for each usable core.

    Parameters
    ----------
    count : int or None

    Examples
    --------
    >>> fastlbp.set_num_threads(1)
    """
    global _chosen
    _chosen = None if count is None else whole_number("the number of threads", count, 1)


def get_num_threads() -> int:
    """Give the number of threads that a call from this thread would use.

    Examples
    --------
    >>> fastlbp.get_num_threads() >= 1
    True
    """
    if _alone.get():
        return 1
    if numba := sys.modules.get("numba"):
        available = numba.config.NUMBA_NUM_THREADS
    else:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        available = int(os.environ.get("NUMBA_NUM_THREADS", cores or 1))
    count = min(_chosen or available, available)
    return count if count == 1 else min(count, _cpu_quota() or count)


@cache
def _cpu_quota() -> int | None:
    """Give a container's quota of cores. It shows all the cores of the machine, but more threads would only wait."""
    cores = None if "NUMBA_NUM_THREADS" in os.environ else cgroup_cores()  # the user's own choice comes first
    return None if cores is None else math.ceil(cores)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's calls on this thread. It is for code that is itself one of several workers."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


@cache
def _blas_controller(scipy_is_loaded: bool) -> Any:
    """Find the BLAS libraries. That takes milliseconds, so it is done again only when SciPy has added its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS to `count` threads during a block, and then give the program its own setting back.

    The whole process shares that setting. So only one caller at a time changes it, and the others leave it alone.
    """
    if not _blas_is_limited.acquire(blocking=False):
        yield
        return
    try:
        with _blas_controller("scipy.linalg" in sys.modules).limit(limits=count):
            yield
    finally:
        _blas_is_limited.release()


def stop_if_abandoned() -> None:
    """End a task whose `thread_map` has failed. A long task calls this, since Ctrl-C reaches only the main thread."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError


def thread_map(function: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None) -> list[Result]:
    """Apply `function` to each item, on all threads or on as many as are given. The results keep their order."""
    workers = min(threads or get_num_threads(), len(items)) if len(items) > 1 else 1
    if workers <= 1:
        return [function(item) for item in items]

    abandoned = threading.Event()

    def run(item: Item) -> Result:
        _abandoned.set(abandoned)
        with single_threaded():
            return function(item)

    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(run, items))
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
