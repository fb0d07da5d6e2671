import netCDF4
import numpy as np
import pytest
import xarray as xr
from native_files import LAT, LON, days, write

from tgeos.data import read_meteorology

pytestmark = pytest.mark.filterwarnings("ignore:.*whole days")
NEAR_GROUND = {"T2M": ("K", 280), "U10M": ("m s-1", -2), "V10M": ("m s-1", 3), "PBLH": ("m", 500)}
EXPECTED = {name: value for name, (_, value) in NEAR_GROUND.items()} | {
    "QV2M": 0.005, "PRECTOT": 1e-5, "RH": 0.6, "EVAP": 2e-5, "PS": 95000,
}  # fmt: skip


def surface(water_units):
    water = {"PRECTOT": (water_units, 1e-5), "EVAP": (water_units, 2e-5)}
    return NEAR_GROUND | water | {"QV2M": ("kg kg-1", 0.005)}


def values(weather):
    return {name: field.values.flat[0] for name, field in weather.items()}


def test_geoschem_inputs_and_ges_disc_give_the_same_units(tmp_path):
    inputs, disc = tmp_path / "inputs", tmp_path / "disc"
    write(inputs / "MERRA2.20170101.A1.05x0625.nc4", days(), surface("kg m-2 s-2"))
    write(inputs / "MERRA2.20170101.A3dyn.05x0625.nc4", days(), {"RH": ("1", 0.6)}, lev=[1, 2])
    write(inputs / "MERRA2.20170101.I3.05x0625.nc4", days(), {"PS": ("hPa", 950)})
    month = ["2017-01-01 00:30"]
    flat = surface("kg m-2 s-1") | {"PS": ("Pa", 95000)}
    write(disc / "MERRA2_400.tavgM_2d_slv_Nx.201701.nc4", month, flat)
    path = disc / "MERRA2_400.tavgM_3d_asm_Nv.201701.nc4"
    with netCDF4.Dataset(write(path, month, {"RH": ("1", 6e-4)}, lev=[71, 72]), "a") as file:
        file["lev"].positive = "down"
    for folder in (inputs, disc):
        weather = read_meteorology(folder)
        assert values(weather) == pytest.approx(EXPECTED)
        assert (weather.PS.units, weather.PRECTOT.units) == ("Pa", "kg m-2 s-1")
        assert weather.RH.dims == ("month", "lat", "lon")


def test_statemet_serves_the_variables_that_it_has(tmp_path):
    fields = {"Met_PRECTOT": ("mm day-1", 0.864), "Met_RH": ("%", 60)}
    write(tmp_path / "GEOSChem.StateMet.20170101_0000z.nc4", days(), fields)
    weather = read_meteorology(tmp_path, variables=["PRECTOT", "RH"])
    assert values(weather) == pytest.approx({"PRECTOT": 1e-5, "RH": 0.6})
    with pytest.raises(ValueError, match=r"holds T2M.*EVAP"):
        read_meteorology(tmp_path)


def test_weather_is_cut_to_the_model_grid_and_must_cover_it(tmp_path):
    write(tmp_path / "t.nc", days(), {"T2M": ("K", [[200 + LON]])})
    like = xr.Dataset(coords={"lat": LAT[2:5], "lon": LON[3:6]})
    weather = read_meteorology(tmp_path, like, variables=["T2M"])
    assert np.allclose(weather.T2M, 200 + LON[3:6])
    with pytest.raises(ValueError, match="does not cover"):
        read_meteorology(tmp_path, like.assign_coords(lat=LAT[2:5] + 2.5), variables=["T2M"])


def test_real_geosfp(real_data):
    folder = real_data / "formats/geosfp"
    weather = read_meteorology(folder, min_days=2)
    assert set(weather) == set(EXPECTED)
    for name, part, factor in [("T2M", "A1", 1), ("PS", "I3", 100), ("RH", "A3dyn", 1)]:
        raw = xr.concat([xr.load_dataset(p)[name] for p in folder.glob(f"*.{part}.*")], "time")
        expected = factor * raw.isel(lev=0, missing_dims="ignore").mean("time")
        np.testing.assert_allclose(weather[name][0], expected, rtol=1e-6)
    with pytest.raises(ValueError, match="2 whole days"):
        read_meteorology(folder)


def test_real_ges_disc(real_data):
    (path,) = real_data.glob("formats/merra2/*cld_Nv*")
    pressure = read_meteorology(path, variables=["PS"], min_days=1).PS
    assert 50e3 < pressure.sel(lat=32, lon=90).item() < 60e3  # Tibet
    assert 100e3 < pressure.sel(lat=0, lon=0).item() < 102e3
    with pytest.raises(ValueError, match=r"slv_Nx\.202001\.nc4: there are no lat and lon"):
        read_meteorology(path.parent)
