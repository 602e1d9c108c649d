import os
from pathlib import Path

import pytest

from fastlbp.captures.palm.networks import NETWORKS


@pytest.fixture(scope="session")
def models(no_download):
    folder = Path(os.environ["FASTLBP_MODELS"])
    if not all((folder / network.file).is_file() for network in NETWORKS):
        pytest.skip("FASTLBP_MODELS does not hold the two networks")
    return folder
