"""A type checker sees the public interface."""

import ast
import os
from pathlib import Path

import pytest

import fastlbp

PROGRAM = """
import fastlbp

reveal_type(fastlbp.verify([[1]], [1]).eer)
reveal_type(fastlbp.identify([[1]], [1], train=[1, 2])[0].rank1)
reveal_type(fastlbp.compare("a", "b").match)
fastlbp.verfy
fastlbp.evaluate("palms", rio="palm")
"""


def test_the_stub_lists_every_name_for_export():
    stub = ast.parse(Path(fastlbp.__file__).with_suffix(".pyi").read_text())
    names = [alias for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names]
    assert sorted(alias.asname for alias in names) == fastlbp.__all__ and all(getattr(fastlbp, a.name) for a in names)


def test_mypy_knows_results_and_finds_slips(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.chdir(Path(fastlbp.__file__).parent.parent)
    (program := tmp_path / "program.py").write_text(PROGRAM)
    cache = os.environ.get("MYPY_CACHE_DIR", str(tmp_path))
    said = [line for line in api.run([str(program), "--cache-dir", cache])[0].splitlines() if "program.py" in line]
    expected = ['float"', 'float"', 'bool | None"', 'no attribute "verfy"', 'argument "rio"']
    assert [words for words, line in zip(expected, said, strict=False) if words in line] == expected
