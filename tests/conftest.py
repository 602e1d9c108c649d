import os
from pathlib import Path

import pytest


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
