"""Runs every `python` and `console` example of the README and docs/, page by page, on small synthetic databases."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import fastlbp
from fastlbp.cli import main
from fastlbp.datasets.synthetic import write_database
from fastlbp.methods.table import METHODS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    write_database(tmp_path / "palms", "palms", 8, 3)
    write_database(tmp_path / "veins", "veins", 6, 3)
    for name, path in zip(("a.bmp", "b.bmp"), fastlbp.load_dataset(tmp_path / "palms").paths, strict=False):
        (tmp_path / name).write_bytes(path.read_bytes())
    monkeypatch.chdir(tmp_path)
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


def test_every_option_method_and_public_name_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    options = {max(option.opts, key=len) for command in main.commands.values() for option in command.params}
    wanted = [*(option for option in options if option.startswith("--")), *METHODS, *fastlbp.__all__]
    assert [name for name in wanted if not re.search(rf"{name}\b", text)] == []
