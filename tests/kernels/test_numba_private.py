"""Numba's private names: that they are there, that a missing one is named, and that one module holds them all."""

import ast
import runpy
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numba
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PRIVATE = ROOT / "fastlbp/kernels/numba_private.py"


def test_every_private_name_is_where_it_was():
    """On a new release of Numba, the error says which name moved."""
    private = SimpleNamespace(**runpy.run_path(PRIVATE))
    dispatcher = numba.njit(lambda: 1)
    private.set_cache(dispatcher, private.NullCache())
    private.start_reference_counting(dispatcher)
    assert dispatcher() == 1
    (result,) = dispatcher.overloads.values()
    assert private.pickled_code(result) and private.target_of(private.context_of(result))


@pytest.mark.parametrize(
    "name", ["numba.core.caching.NullCache", "numba.core.compiler.CompileResult._rebuild", "numba.core.serialize"]
)
def test_a_name_that_moved_is_named(name, monkeypatch):
    runpy.run_path(PRIVATE)
    if name in sys.modules:
        monkeypatch.setitem(sys.modules, name, None)
    else:
        monkeypatch.delattr(name)
    with pytest.raises(ImportError, match=f"Numba {numba.__version__} has no {name}"):
        runpy.run_path(PRIVATE)


def test_a_cache_is_not_set_where_numba_would_not_look():
    with pytest.raises(ImportError, match=r"has no SimpleNamespace\._cache"):
        runpy.run_path(PRIVATE)["set_cache"](SimpleNamespace(), None)


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_no_other_module_imports_numbas_private_parts():
    private = ("numba.core", "numba.np", "numba.cpython", "numba.parfors", "numba.misc", "numba._")
    files = [path for path in (ROOT / "fastlbp").rglob("*.py") if path != PRIVATE]
    assert [(path.name, name) for path in files for name in imported(path) if name.startswith(private)] == []


def test_numbas_version_has_an_upper_bound():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    (allowed,) = (each.specifier for each in map(Requirement, dependencies) if each.name == "numba")
    assert "0.999" not in allowed
