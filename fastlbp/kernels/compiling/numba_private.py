"""All that fastlbp takes from Numba beyond `numba`, `numba.types` and `numba.extending`.

These names may move in any release, which is why pyproject.toml bounds Numba's version. To raise that bound, run
tests/kernels and tests/faults: a name that is gone stops the import, and the error says which.
"""

from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import Any

import numba


def _moved(name: str) -> ImportError:
    return ImportError(f"Numba {numba.__version__} has no {name}: install a release of Numba that fastlbp requires")


def _find(module: str, name: str) -> Any:
    try:
        return attrgetter(name)(import_module(module))
    except (ImportError, AttributeError):
        raise _moved(f"{module}.{name}") from None


def _field(owner: Any, name: str) -> Any:
    """An attribute that only instances have."""
    try:
        return attrgetter(name)(owner)
    except AttributeError:
        raise _moved(f"{type(owner).__name__}.{name}") from None


# Generating code

alloca_once_value = _find("numba.core.cgutils", "alloca_once_value")
do_boundscheck = _find("numba.core.cgutils", "do_boundscheck")
get_or_insert_function = _find("numba.core.cgutils", "get_or_insert_function")
unpack_tuple = _find("numba.core.cgutils", "unpack_tuple")
impl_ret_borrowed = _find("numba.core.imputils", "impl_ret_borrowed")
AbstractTemplate: Any = _find("numba.core.typing.templates", "AbstractTemplate")
infer_global = _find("numba.core.typing.templates", "infer_global")
get_host_cpu_features = _find("numba.core.codegen", "get_host_cpu_features")

# Calling

fingerprint = _find("numba._dispatcher", "compute_fingerprint")  # bytes that are equal for values of one Numba type
AddressedCode = _find("numba.core.types", "CompileResultWAP")

# Threads

global_compiler_lock = _find("numba.core.compiler_lock", "global_compiler_lock")
_start_runtime = _find("numba.core.runtime", "rtsys.initialize")
_find("numba.np.ufunc.parallel", "_is_initialized")
_thread_pool: Any = import_module("numba.np.ufunc.parallel")


def pool_started() -> bool:
    """Whether Numba has started its threads, in this process or in the one that it was forked from."""
    return bool(_thread_pool._is_initialized)


def start_reference_counting(dispatcher: Any) -> None:
    """Numba does this when it compiles, but not when code comes from our cache."""
    _start_runtime(_field(dispatcher, "targetctx"))


# Keeping compiled code

NullCache: Any = _find("numba.core.caching", "NullCache")
_find("numba.core.caching", "NullCache.load_overload")  # were these two renamed, ours would never be called
_find("numba.core.caching", "NullCache.save_overload")
_dumps = _find("numba.core.serialize", "dumps")
_reduce = _find("numba.core.compiler", "CompileResult._reduce")
rebuild_code: Callable[..., Any] = _find("numba.core.compiler", "CompileResult._rebuild")


def set_cache(dispatcher: Any, cache: Any) -> None:
    _field(dispatcher, "_cache")  # setting a name that has moved would do nothing, and say nothing
    dispatcher._cache = cache


def pickled_code(result: Any) -> bytes | None:
    """The arguments of `rebuild_code` after its context, or None if the code holds addresses of this process."""
    return None if _field(result, "library.has_dynamic_globals") else _dumps(_reduce(result))


def target_of(context: Any) -> tuple[str, ...]:
    """The triple, name and features of the CPU that a target context compiles for."""
    return _field(_field(context, "codegen")(), "magic_tuple")()


def context_of(result: Any) -> Any:
    """The target context that compiled a result."""
    return _field(result, "target_context")
