from pathlib import Path

import pytest

from bench.inputs import Inputs


def pytest_addoption(parser):
    for kind in ("palms", "veins"):
        parser.addoption(f"--{kind}", type=Path, help="a database; synthetic if not given")
    parser.addoption("--scratch", type=Path, help="where to keep synthetic databases between runs")
    parser.addoption("--tiny", action="store_true", help="run each case once on tiny input")


@pytest.fixture(scope="session")
def inputs(pytestconfig, tmp_path_factory):
    option = pytestconfig.option
    return Inputs(option.palms, option.veins, option.scratch or tmp_path_factory.mktemp("bench"), option.tiny)
