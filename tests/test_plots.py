import socket

import cartopy
import matplotlib.pyplot as plt
import numpy as np
import pytest
import shapefile
import shapely
import xarray as xr
from matplotlib.collections import LineCollection, QuadMesh

from tgeos import plots

FIELD = xr.DataArray(
    np.arange(12.0).reshape(3, 4), {"lat": [25, 30, 35], "lon": [105, 110, 115, 120]}, name="PM25"
).assign_attrs(units="ug m-3")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(ax, kind):
    return [artist for artist in ax.collections if isinstance(artist, kind)]


def one_map(field=FIELD, outlines=True):
    return plots.map_panels([field], ["map"], outlines=outlines).axes[0]


def pixels(ax):
    ax.figure.canvas.draw()
    return np.array(ax.figure.canvas.buffer_rgba())


def test_outlines_draw_with_no_network_and_an_empty_cartopy_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *args, **kwargs: pytest.fail("opened a socket"))
    for folder in ("data_dir", "pre_existing_data_dir", "repo_data_dir"):
        monkeypatch.setitem(cartopy.config, folder, tmp_path)
    assert (pixels(one_map()) != pixels(one_map(outlines=False))).any()
    assert not list(tmp_path.iterdir())


def test_outlines_can_be_turned_off_or_replaced(tmp_path):
    assert not drawn(one_map(outlines=False), LineCollection)
    line = [[106, 26], [118, 33]]
    with shapefile.Writer(tmp_path / "mine") as writer:
        writer.field("name")
        writer.line([line])
        writer.record("border")
    for mine in ([shapely.LineString(line)], tmp_path / "mine.shp", str(tmp_path / "mine.shp")):
        (outlines,) = drawn(one_map(outlines=mine), LineCollection)
        assert [segment.tolist() for segment in outlines.get_segments()] == [line]


def test_north_first_and_transposed_fields_draw_the_same_map():
    turned = FIELD.isel(lat=slice(None, None, -1)).T
    assert (pixels(one_map(turned)) == pixels(one_map())).all()


def test_a_global_grid_from_0_to_360_is_centred_on_greenwich():
    world = FIELD.assign_coords(lon=[45, 135, 225, 315])
    ax = one_map(world)
    assert ax.get_xlim() == (-180, 180)
    assert drawn(ax, QuadMesh)[0].get_array()[0].tolist() == [2, 3, 0, 1]


def test_compared_maps_share_a_scale_and_the_error_is_centred_on_zero():
    first = FIELD.expand_dims(month=[1])
    axes = plots.compare_maps(first, first + 3, "month").axes
    left, middle, error = (drawn(ax, QuadMesh)[0] for ax in axes)
    assert left.get_clim() == middle.get_clim()
    assert error.get_clim() == (-3, 3) and (error.get_array() == 3).all()
    assert axes[1].get_title("left") == "(b) emulator, January"


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_flat_or_empty_field_still_draws(value):
    ax = one_map(FIELD * value)
    pixels(ax)
    low, high = drawn(ax, QuadMesh)[0].get_clim()
    assert low < high


def test_a_users_name_is_not_read_as_mathematics():
    assert plots.typeset("$5 to $10") == r"\$5 to \$10"
    assert plots.label(FIELD) == "PM$_{2.5}$ (µg m$^{-3}$)"
