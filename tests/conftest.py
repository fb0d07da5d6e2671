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


@pytest.fixture(scope="session")
def own_runs(smoke):
    """An ensemble as a user might bring it: another grid, north first, with fewer sources, other
    names, two months, NaN outside China and no meteorology."""
    runs = ["base", "tun0.2", "tun0.6", "tun1.4", "ep_2050", "ca_2030", "SSP2_2040", "SSP3_2040"]
    cut = smoke[["emissions", "PM25", "O3"]].sel(
        scenario=runs,
        month=[3, 8],
        source=["NO_industry", "NO_power", "SO2_industry", "PM25_residential", "TOLU_industry"],
        lat=slice(20, 42),
        lon=slice(98, 124),
    )
    cut = cut.assign({name: cut[name].where(cut.province != "") for name in ("PM25", "O3")})
    cut = cut.drop_vars("province").isel(lat=slice(None, None, -1))
    cut = cut.assign_coords(scenario=["today", *(f"run {letter}" for letter in "ABCDEFG")])
    return cut.assign_attrs(base_scenario="today", origin="synthetic (a user's cut)")
