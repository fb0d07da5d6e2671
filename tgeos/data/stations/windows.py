"""A network as a forecaster sees it: hours counted from each issue time, and distances."""

import numpy as np
import xarray as xr

from tgeos.data.grid import EARTH_RADIUS_KM

HOUR = np.timedelta64(1, "h")
HISTORY = np.arange(-72, 0)
LEADS = np.arange(48)


def observed(network: xr.Dataset, hours: np.ndarray = LEADS) -> xr.DataArray:
    """The observations `hours` after each issue time: (issue, lead, station, variable)."""
    valid = network.issue + xr.DataArray(hours * HOUR, {"lead": hours})
    return network.obs.reindex(time=np.unique(valid)).sel(time=valid).drop_vars("time")


def raw_ctm(network: xr.Dataset, targets: list[str]) -> xr.DataArray:
    """The CTM's own forecast of the targets: (issue, lead, station, variable)."""
    ctm = network.ctm.sel(feature=targets).drop_vars("feature_units", errors="ignore")
    return ctm.rename(feature="variable")


def recent_ctm(network: xr.Dataset) -> xr.DataArray:
    """The CTM over the 72 hours before each issue, from the newest forecast of each hour."""
    forecasts = network.ctm.transpose("issue", "lead", "station", "feature")
    valid = network.issue.values[:, None] + HISTORY * HOUR
    hours = np.unique(valid)
    series = np.full((hours.size, *forecasts.shape[2:]), np.nan, np.float32)
    for lead in LEADS[::-1]:
        covered = network.issue.values + lead * HOUR
        wanted = np.isin(covered, hours)
        rows, newer = hours.searchsorted(covered[wanted]), forecasts.values[wanted, lead]
        series[rows] = np.where(np.isnan(newer), series[rows], newer)
    coords = {**forecasts.coords, "lead": HISTORY}
    return xr.DataArray(series[hours.searchsorted(valid)], coords, forecasts.dims)


def distance_km(places: xr.Dataset | xr.DataArray, others: xr.Dataset | xr.DataArray) -> np.ndarray:
    """Great-circle distance from each of `places` (rows) to each of `others` (columns)."""
    lat, lon = (np.radians(places[name].values.astype(float))[:, None] for name in ("lat", "lon"))
    lat2, lon2 = (np.radians(others[name].values.astype(float)) for name in ("lat", "lon"))
    chord = (
        np.sin((lat - lat2) / 2) ** 2 + np.cos(lat) * np.cos(lat2) * np.sin((lon - lon2) / 2) ** 2
    )
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(chord.clip(max=1)))
