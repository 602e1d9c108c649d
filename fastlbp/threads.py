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

Item = TypeVar("Item")
Result = TypeVar("Result")

_chosen: int | None = None
_blas_lock = threading.Lock()
_blas_users: list[list[tuple[Any, int]]] = []  # for each, every library's own number of threads
_alone: ContextVar[bool] = ContextVar("alone", default=False)
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def set_num_threads(count: int | None) -> None:
    """Use at most `count` threads in this process. None goes back to one for each core that it may use.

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
    """The number of threads that a call from here would use.

    Returns
    -------
    int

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
    """The cores' worth of time that a container allows. It still shows all cores, but more threads only wait."""
    if "NUMBA_NUM_THREADS" in os.environ:  # the user's own choice
        return None
    import proclimits

    cores = proclimits.get_cpu_limit()
    return None if cores is None else math.ceil(cores)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's calls on this thread: for code that is itself one of several workers."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


@cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For work that is spread over threads already. The whole process shares it, so the last to leave resets it."""
    with _blas_lock:
        _blas_users.append(_blas_users[0] if _blas_users else [(one, one.num_threads) for one in _blas_libraries()])
        for library in _blas_libraries():
            library.set_num_threads(1)
    try:
        yield
    finally:
        with _blas_lock:
            own_counts = _blas_users.pop()
            for library, count in () if _blas_users else own_counts:
                library.set_num_threads(count)


def stop_if_abandoned() -> None:
    """For long tasks of `thread_map` to call now and then: Ctrl-C reaches the main thread alone."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError


def thread_map(function: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None) -> list[Result]:
    """`function` of each item, in order, on all threads or on as many as given."""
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
