"""The private names of Numba that fastlbp uses, to compile and call kernels quickly, and to keep their code on disk.

These names may move in any release, which is why pyproject.toml bounds Numba's version. To raise that bound, run
tests/kernels and tests/faults: a name that is gone stops the import, and the error says which.
"""

from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from types import SimpleNamespace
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

# Compiling

_Library: Any = _find("numba.core.codegen", "JITCodeLibrary")
_Compiler: Any = _find("numba.core.compiler", "Compiler")
# Kernels have no closures, array expressions or references to count, so these steps would find nothing to do.
_IDLE_PASSES = {
    *("WithLifting", "InlineClosureLikes", "RewriteDynamicRaises", "MakeFunctionToJitFunction", "InlineInlinables"),
    *("FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass", "InlineOverloads"),
    *("NopythonRewrites", "NoPythonSupportedFeatureValidation", "IRLegalization", "AnnotateTypes"),
}


class _KernelLibrary(_Library):
    """LLVM code that is optimised once, as a whole. Numba would first optimise each function, and then all twice."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = _field(self, "_codegen._data_layout")

    def _optimize_final_module(self) -> None:
        passes, builder = _field(self, "_codegen._module_pass_manager")()
        passes.run(_field(self, "_final_module"), builder)


class _InlineLibrary(_KernelLibrary):
    """LLVM code that is only ever linked into a kernel, so that it needs no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class KernelCompiler(_Compiler):
    """Numba's compiler without the work that kernels do not need, which halves the time of a first run."""

    library_class: type = _KernelLibrary

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        library = self.library_class(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes[:] = [step for step in pipeline.passes if step[0].__name__ not in _IDLE_PASSES]
        return [pipeline]


class InlineCompiler(KernelCompiler):
    library_class = _InlineLibrary


def link_c_function(context: Any, result: Any) -> str:
    """Link a compiled function into the one that is being compiled, and give the name of its wrapper for C."""
    _field(context, "add_linking_libs")([_field(result, "library")])
    return _field(result, "fndesc.llvm_cfunc_wrapper_name")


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
