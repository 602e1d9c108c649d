"""Runs every `python` and `console` example of the README and docs/, page by page, on small synthetic databases."""

import doctest
import inspect
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import fastlbp
from docs import write_api
from fastlbp.cli import main
from fastlbp.datasets.synthetic import write_database
from fastlbp.methods import METHODS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def databases(tmp_path_factory, hand_folder):
    folder = tmp_path_factory.mktemp("docs")
    write_database(folder / "palms", "palms", 8, 3)
    write_database(folder / "veins", "veins", 6, 2)
    shutil.copytree(hand_folder, folder / "hands")
    for name, path in zip(("a.bmp", "b.bmp"), fastlbp.load_dataset(folder / "palms").paths, strict=False):
        shutil.copy(path, folder / name)
    return folder


@pytest.fixture
def among_databases(databases, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(databases, tmp_path / "here"))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.usefixtures("among_databases")
def test_examples_run(page):
    names = {"__name__": "__main__"}
    try:
        for language, code in examples(page):
            if language == "python":
                exec(code, names)
                continue
            for line in re.findall(r"^\$ (.*)", code, re.MULTILINE):
                program, *arguments = shlex.split(line, comments=True)
                assert program == "fastlbp"
                result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                assert result.exit_code == 0, f"{line}\n{result.output}"
    finally:
        fastlbp.set_num_threads(None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def commands(group):
    for command in group.commands.values():
        yield from commands(command) if hasattr(command, "commands") else [command]


def test_every_option_and_method_is_in_the_manual():
    text = "".join(page.read_text("utf-8") for page in PAGES if page != write_api.PAGE)
    options = {max(option.opts, key=len) for command in commands(main) for option in command.params}
    missing = [name for name in options if name.startswith("--") and not re.search(rf"{name}(?![\w-])", text)]
    assert missing + [name for name in METHODS if f"`{name}`" not in text] == []


def test_the_api_reference_is_that_of_the_docstrings():
    assert write_api.PAGE.read_text("utf-8") == write_api.page(), "run python -m docs.write_api"


@pytest.mark.usefixtures("among_databases")
def test_public_docstrings_name_every_parameter_and_their_examples_hold():
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for name in fastlbp.__all__:
        owner = getattr(fastlbp, name)
        described = "".join(owner.__doc__.partition("Examples")[0].partition("Parameters")[1:])
        if inspect.isfunction(owner) or described:
            wanted = [one for one in inspect.signature(owner).parameters if not one.startswith("_")]
            assert [one for one in wanted if not re.search(rf"\b{one}\b", described)] == [], name
        tests = doctest.DocTestFinder().find(owner, name, globs={"fastlbp": fastlbp, "np": np})
        assert any(test.examples for test in tests), name
        assert [test.name for test in tests if runner.run(test).failed] == []
