import pytest


@pytest.fixture(params=["one tile", "little memory", "many jobs"])
def tiling(request, monkeypatch):
    """Keywords for a run."""
    if request.param == "many jobs":
        monkeypatch.setattr("fastlbp.matching.walk._JOB_NS", 3e4)
    return {"memory": "600kB"} if request.param == "little memory" else {}
