"""The look of the figures, and the maps that several notebooks draw."""

import textwrap
from collections.abc import Iterable, Sequence
from string import ascii_lowercase
from typing import Any

import cartopy.crs as ccrs
import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
import shapely
import xarray as xr
from cartopy.io.shapereader import Reader
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, QuadMesh
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from tgeos.data import regions
from tgeos.data.grid import spacing, wraps
from tgeos.data.storage import PathLike

# True: coasts and China's provinces. False: none. Or a shapefile, or shapely geometries.
Outlines = bool | PathLike | Iterable[shapely.Geometry]
LEVELS, CHANGES = "rocket_r", "RdBu_r"
_TYPESET = {
    "PM25": "PM$_{2.5}$", "PM10": "PM$_{10}$", "O3": "O$_3$", "O3_MDA8": "MDA8 O$_3$",
    "SO2": "SO$_2$", "NH3": "NH$_3$", "NO2": "NO$_2$", "NOx": "NO$_x$",
    "ug m-3": "µg m$^{-3}$", "kg m-2 s-1": "kg m$^{-2}$ s$^{-1}$",
}  # fmt: skip


def use_style() -> None:
    sizes = {"font.size": 8, "axes.titlesize": 8.5, "axes.labelsize": 8, "legend.fontsize": 7.5}
    sizes |= {"xtick.labelsize": 7, "ytick.labelsize": 7, "legend.title_fontsize": 8}
    layout = {"figure.constrained_layout.use": True, "figure.dpi": 90, "legend.frameon": False}
    sns.set_theme("paper", "ticks", "colorblind", rc=sizes | layout)


def typeset(name: object) -> str:
    """A species or unit with its subscripts. Any other text stays as it is typed."""
    return _TYPESET.get(str(name), str(name).replace("$", r"\$"))


def label(field: xr.DataArray) -> str:
    """An axis label from a variable's name and units."""
    units = field.attrs.get("units")
    return typeset(field.name or "") + (f" ({typeset(units)})" if units else "")


def letter_panels(axes: Any) -> None:
    """Put (a), (b), … before the panels' titles."""
    for index, ax in enumerate(np.ravel(axes)):
        letter = ascii_lowercase[index % 26] * (1 + index // 26)
        title = ax.get_title() or ax.get_title("left")
        ax.set_title("")
        ax.set_title(f"({letter}) {title}", loc="left")


def stamp(figure: Figure, text: str) -> None:
    """Write the data's origin below a figure."""
    lines = textwrap.fill(typeset(text), int(17 * figure.get_figwidth()))
    figure.text(0.005, 0, lines, va="top", fontsize=6.5, color="0.35")


def colour_scale(*fields: xr.DataArray, diverging: bool = False) -> dict[str, Any]:
    """One colour map and range for all these fields, leaving out the outermost 0.5 %."""
    values = np.concatenate([np.ravel(field) for field in fields]).astype(float)
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    low, high = np.quantile(values, [0.005, 0.995])
    if diverging or low < 0:
        limit = max(-low, high) or np.abs(values).max() or 1
        return {"cmap": CHANGES, "norm": Normalize(-limit, limit)}
    return {"cmap": LEVELS, "norm": Normalize(low, high if high > low else low + 1)}


def map_axes(
    rows: int, columns: int, like: xr.DataArray, width: float = 2.6
) -> tuple[Figure, np.ndarray]:
    """A figure with a grid of empty maps, each `width` inches wide and shaped as `like`."""
    shape = like.lat.size * spacing(like.lat) / (like.lon.size * spacing(like.lon))
    height = width * np.clip(shape * _stretch(like), 0.35, 1.3)
    return plt.subplots(
        rows,
        columns,
        figsize=(columns * width + 0.5, rows * (height + 0.22) + 0.5),
        subplot_kw={"projection": ccrs.PlateCarree()},
        squeeze=False,
    )


def draw_map(ax: Any, field: xr.DataArray, outlines: Outlines = True, **colours: Any) -> QuadMesh:
    """Draw a (lat, lon) field on one of `map_axes`' maps."""
    if field.lon.min() >= 180 or wraps(field):
        field = field.assign_coords(lon=(field.lon + 180) % 360 - 180)
    field = field.sortby(["lat", "lon"]).transpose("lat", "lon")
    x, y = (
        np.append(c - spacing(c) / 2, c[-1] + spacing(c) / 2) for c in (field.lon, field.lat)
    )  # fmt: skip
    # The projection's units are degrees, so nothing needs cartopy's slow reprojection.
    mesh = Axes.pcolormesh(ax, x, y, field, rasterized=True, **(colours or colour_scale(field)))
    if outlines is not False:
        shapes = _outline_shapes(outlines, provinces=not wraps(field))
        edges = np.where(shapely.get_dimensions(shapes) == 2, shapely.boundary(shapes), shapes)
        lines = [shapely.get_coordinates(line) for line in shapely.get_parts(edges)]
        ax.add_collection(LineCollection(lines, colors="0.3", linewidths=0.25), autolim=False)
    ax.set(xlim=x[[0, -1]], ylim=np.clip(y[[0, -1]], -90, 90), aspect=_stretch(field))
    ax.set_facecolor("0.9")
    ax.spines["geo"].set_linewidth(0.5)
    return mesh


def map_panels(
    fields: Sequence[xr.DataArray],
    titles: Sequence[str],
    columns: int = 3,
    shared: bool = False,
    diverging: bool = False,
    outlines: Outlines = True,
) -> Figure:
    """A map of each field, with its own colour bar or, if `shared`, one for all."""
    columns = min(columns, len(fields))
    figure, grid = map_axes(-(-len(fields) // columns), columns, fields[0])
    figure.set_figwidth(figure.get_figwidth() + (0.2 if shared else 0.6 * columns))
    axes = grid.ravel()[: len(fields)]
    for unused in grid.ravel()[len(fields) :]:
        unused.remove()
    for ax, field, title in zip(axes, fields, titles, strict=True):
        scale = colour_scale(*(fields if shared else [field]), diverging=diverging)
        mesh = draw_map(ax, field, outlines, **scale)
        ax.set_title(title)
        if not shared:
            figure.colorbar(mesh, ax=ax, label=label(field), shrink=0.75, extend="both")
    if shared:
        figure.colorbar(mesh, ax=list(axes), label=label(field), shrink=0.75, extend="both")
    letter_panels(axes)
    return figure


def compare_maps(
    first: xr.DataArray,
    second: xr.DataArray,
    row: str,
    names: tuple[str, str, str] = ("CTM", "emulator", "error"),
    outlines: Outlines = True,
) -> Figure:
    """Two fields on one colour scale and `second − first` beside them, for each label of `row`."""
    figure, axes = map_axes(first.sizes[row], 3, first, width=2.4)
    figure.set_figwidth(figure.get_figwidth() + 0.9)
    for (left, middle, right), key in zip(axes, first[row].values, strict=True):
        a, b = first.sel({row: key}), second.sel({row: key})
        draw_map(left, a, outlines, **colour_scale(a, b))
        level = draw_map(middle, b, outlines, **colour_scale(a, b))
        change = draw_map(right, b - a, outlines, **colour_scale(b - a, diverging=True))
        bar: dict[str, Any] = {"shrink": 0.85, "aspect": 14, "extend": "both", "pad": 0.03}
        figure.colorbar(level, ax=middle, label=label(first), **bar)
        figure.colorbar(change, ax=right, label=typeset(first.attrs.get("units", "")), **bar)
        for ax, name in zip((left, middle, right), names, strict=True):
            ax.set_title(f"{name}, {typeset(key)}")
    letter_panels(axes)
    return figure


def _stretch(like: xr.DataArray) -> float:
    """The aspect at which cells in the middle of the map have their true shape."""
    return float(1 / np.cos(np.radians(min(abs(like.lat.values.mean()), 70))))


def _outline_shapes(outlines: Any, provinces: bool) -> np.ndarray:
    if outlines is True:
        known = regions.outlines()
        return np.array(list(known.values()) if provinces else [known["coast"]])
    is_path = isinstance(outlines, str) or hasattr(outlines, "__fspath__")
    return np.array(list(Reader(outlines).geometries() if is_path else outlines))
