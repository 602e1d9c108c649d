"""The private names of Numba that fastlbp uses, to call kernels quickly and to keep their code on disk.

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
    """Read an attribute that only instances have, so that it cannot be looked for on import."""
    try:
        return attrgetter(name)(owner)
    except AttributeError:
        raise _moved(f"{type(owner).__name__}.{name}") from None


# Calling

fingerprint = _find("numba._dispatcher", "compute_fingerprint")  # bytes that are equal for values of one Numba type
AddressedCode = _find("numba.core.types", "CompileResultWAP")

# Threads

global_compiler_lock = _find("numba.core.compiler_lock", "global_compiler_lock")
_start_runtime = _find("numba.core.runtime", "rtsys.initialize")


def start_reference_counting(dispatcher: Any) -> None:
    """Start Numba's runtime. Numba does so when it compiles, but not when the code comes from our cache."""
    _start_runtime(_field(dispatcher, "targetctx"))


# Keeping compiled code

NullCache: Any = _find("numba.core.caching", "NullCache")
_find("numba.core.caching", "NullCache.load_overload")  # if these two were renamed, ours would never be called
_find("numba.core.caching", "NullCache.save_overload")
_dumps = _find("numba.core.serialize", "dumps")
_reduce = _find("numba.core.compiler", "CompileResult._reduce")
rebuild_code: Callable[..., Any] = _find("numba.core.compiler", "CompileResult._rebuild")


def set_cache(dispatcher: Any, cache: Any) -> None:
    _field(dispatcher, "_cache")  # setting a name that has moved would do nothing, and say nothing
    dispatcher._cache = cache


def pickled_code(result: Any) -> bytes | None:
    """Pickle the arguments that `rebuild_code` needs, or give None if the code holds addresses of this process."""
    return None if _field(result, "library.has_dynamic_globals") else _dumps(_reduce(result))


def target_of(context: Any) -> tuple[str, ...]:
    """Give the triple, the name and the features of the CPU that a target context compiles for."""
    return _field(_field(context, "codegen")(), "magic_tuple")()


def context_of(result: Any) -> Any:
    """Give the target context that compiled a result."""
    return _field(result, "target_context")
