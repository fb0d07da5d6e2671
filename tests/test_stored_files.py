"""Files of format 1 must open, with the same answers, in every later version.

They hold a synthetic cut of the sandbox. Never write them again: when a format changes, migrate on
loading, and add files of the new format beside them.
"""

from pathlib import Path

import pytest
import xarray as xr

import tgeos

FOLDER = Path(__file__).parent / "stored" / "format-1"
EMULATORS = ["anchored", "transformer", "mlp", "cnn", "response_surface", "no_change"]


def assert_same(answer, group):
    stored = xr.load_dataset(FOLDER / "answers.nc", group=group)
    xr.testing.assert_allclose(answer.reset_coords(drop=True), stored, rtol=1e-3, atol=1e-3)


def test_the_ensemble_opens_whole():
    ensemble = tgeos.open_ensemble(FOLDER / "ensemble.nc")
    assert set(ensemble) == {"emissions", "PM25", "O3", "T2M", "population"}
    assert ensemble.split.values.tolist() == ["train"] * 9 + ["test"]
    assert ensemble.province.sel(lat=35.5, lon=117.5) == "Shandong"
    assert_same(tgeos.data.base_run(ensemble)[["PM25", "O3"]], "no_change")


@pytest.mark.parametrize("name", EMULATORS)
def test_an_emulator_predicts_as_it_did(name):
    emissions = tgeos.open_ensemble(FOLDER / "ensemble.nc").emissions[-1]
    model = tgeos.load(FOLDER / f"{name}.safetensors")
    assert_same(model.predict(emissions, interval=0.9 if name == "anchored" else None), name)


@pytest.mark.parametrize("name", ["shared", "paper", "linear"])
def test_a_forecaster_predicts_as_it_did(name):
    network = xr.load_dataset(FOLDER / "network.nc")
    forecast = tgeos.load(FOLDER / f"{name}.safetensors").predict(network)
    assert_same(forecast.to_dataset(name="forecast"), name)
