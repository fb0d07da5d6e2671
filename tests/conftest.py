import os
from pathlib import Path

import pytest

import tgeos


@pytest.fixture(scope="session")
def smoke():
    """The tiny sandbox ensemble. Shared: copy it before changing it."""
    return tgeos.sandbox("smoke")


@pytest.fixture(scope="session")
def anchored(smoke):
    return tgeos.train(smoke, profile="smoke")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TGEOS_DATA"):
        pytest.skip("needs the real data sets: set TGEOS_DATA (see data/README.md)")
    return Path(os.environ["TGEOS_DATA"])
