import os
import shutil
import socket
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


@pytest.fixture(scope="session", autouse=True)
def no_download(tmp_path_factory):
    """No test can reach the networks' real address.

    Nothing is downloaded while FASTLBP_MODELS is set, and commands and examples inherit it. A test that removes it
    finds a closed port of this machine in place of the address.
    """
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        patch.setattr("fastlbp.captures.palm.networks.ADDRESS", f"http://127.0.0.1:{closed.getsockname()[1]}/")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("FASTLBP_MODELS", os.environ.get("FASTLBP_MODELS") or str(tmp_path_factory.mktemp("no-models")))
        yield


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
