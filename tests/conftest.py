import os
import shutil
from pathlib import Path

import pytest

import fastlbp


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FASTLBP_DATA"):
        pytest.skip("FASTLBP_DATA is not set")
    return Path(os.environ["FASTLBP_DATA"]).resolve()


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """No test touches the user's feature cache."""
    folder = tmp_path_factory.mktemp("cache") / "features"
    monkeypatch.setenv("FASTLBP_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def default_threads():
    """A command's --threads would otherwise outlast its test."""
    yield
    fastlbp.set_num_threads(None)


@pytest.fixture(scope="session")
def palm_folder(tmp_path_factory):
    """Synthetic, and not to be changed: 10 palms, with 3 images in each of 2 capture sessions."""
    from fastlbp.datasets.synthetic import write_database

    return write_database(tmp_path_factory.mktemp("palms"), "palms", 10, 3)


@pytest.fixture(scope="session")
def hand_folder(tmp_path_factory):
    """Likewise 4 whole hands, with 2 images in each of 2 capture sessions."""
    from fastlbp.datasets.synthetic import write_database

    return write_database(tmp_path_factory.mktemp("hands"), "hands", 4, 2)


@pytest.fixture
def palm_copy(palm_folder, tmp_path):
    return shutil.copytree(palm_folder, tmp_path / "palms")


@pytest.fixture
def all_skin(monkeypatch):
    """Elastic takes any texture for a sharp, uncovered hand."""
    from fastlbp.captures.quality.assessment import Judgement

    monkeypatch.setattr("fastlbp.methods.elastic.judge", lambda images, preset: [Judgement(preset)] * len(images))
