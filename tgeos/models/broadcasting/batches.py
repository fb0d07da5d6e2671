"""From a network to the tensors that every forecasting model takes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr

from tgeos.data.stations.windows import HISTORY, HOUR, LEADS, distance_km, observed, recent_ctm


class Batch(NamedTuple):
    """Physical units, NaN where missing. Sources give observations; places get forecasts."""

    obs: torch.Tensor  # issue, source, past hour, variable
    past_ctm: torch.Tensor  # issue, source, past hour, feature
    source_ctm: torch.Tensor  # issue, source, lead, feature
    hour: torch.Tensor  # issue, lead: the hour of the day, UTC
    ctm: torch.Tensor  # issue, place, lead, feature
    truth: torch.Tensor  # issue, place, lead, target: for the loss only
    distance: torch.Tensor  # place, source: km

    def issues(self, which: torch.Tensor | slice) -> "Batch":
        return Batch._make([*(field[which] for field in self[:-1]), self.distance])

    def places(self, which: slice) -> "Batch":
        ctm, truth = self.ctm[:, which], self.truth[:, which]
        return self._replace(ctm=ctm, truth=truth, distance=self.distance[which])


def describe(training: xr.Dataset, targets: list[str]) -> xr.Dataset:
    """What a model keeps of its training period: labels, source stations and scales."""
    reported = training.obs.notnull().any("time")
    for target in targets:
        if not training.issue.size or not reported.sel(variable=target).any():
            raise ValueError(f"No forecast or no {target} observation precedes validation_from.")
    sources = training.isel(station=reported.any("variable"), variable=reported.any("station"))
    reference = xr.Dataset(coords={"target": targets, "lat": sources.lat, "lon": sources.lon})
    for name, dims in (("obs", ["time", "station"]), ("ctm", ["issue", "lead", "station"])):
        field = sources[name].astype(float)
        if (empty := field.isnull().all(dims)).any():
            raise ValueError(f"{name} has no {empty.idxmax().item()} at any observing station.")
        spread = field.std(dims)
        reference[f"{name}_mean"] = field.mean(dims)
        reference[f"{name}_std"] = spread.where(spread > 1e-6 * abs(field).max(dims), 1)
    return reference


def tensor(field: xr.DataArray) -> torch.Tensor:
    return torch.tensor(np.array(field.values, np.float32, order="C"))


def make_batch(network: xr.Dataset, reference: xr.Dataset) -> Batch:
    """All of a network's issues and stations. A source that it lacks counts as dead."""
    network = network.reindex(variable=reference["variable"], feature=reference.feature)
    sources = network.reset_coords(drop=True).reindex(station=reference.station.values)

    def series(field: xr.DataArray) -> torch.Tensor:
        return tensor(field.transpose("issue", "station", "lead", ...))

    return Batch(
        obs=series(observed(sources, HISTORY)),
        past_ctm=series(recent_ctm(sources)),
        source_ctm=series(sources.ctm),
        hour=torch.tensor((network.issue.dt.hour.values[:, None] + LEADS) % 24),
        ctm=series(network.ctm),
        truth=series(observed(network).sel(variable=reference.target.values)),
        distance=torch.tensor(distance_km(network, reference), dtype=torch.float32),
    )


def split(
    network: xr.Dataset, targets: list[str], start: np.datetime64
) -> tuple[xr.Dataset, Batch, Batch]:
    """The reference, the issues that end before `start`, and those from `start` on."""
    reference = describe(
        network.isel(time=network.time < start, issue=network.issue < start), targets
    )
    batch = make_batch(network.sel(station=reference.station.values), reference)
    truth = batch.truth.where(batch.ctm.isfinite().all(-1, True).all(-2, True), torch.nan)
    usable = truth.isfinite().flatten(1).any(1)
    issues, parts = network.issue.values, []
    for name, inside in (
        ("training", issues + LEADS[-1] * HOUR < start),
        ("validation", issues >= start),
    ):
        parts.append(batch._replace(truth=truth).issues(usable & torch.tensor(inside)))
        if not parts[-1].truth.isfinite().flatten(0, 2).any(0).all():
            raise ValueError(
                f"With validation from {start!s:.16}, the {name} period has no complete forecast "
                f"with observations of {' and '.join(targets)}."
            )
    return reference, parts[0], parts[1]


def shuffled(batch: Batch, size: int) -> Iterator[Batch]:
    """Mini-batches of `size` issues, epoch after epoch."""
    while True:
        for which in torch.randperm(len(batch.hour)).split(size):
            yield batch.issues(which)


def errors(forecast: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The errors at observed targets, flat; a single zero if there is none."""
    known = truth.isfinite()
    return (forecast - truth.nan_to_num())[known] if known.any() else 0 * forecast.mean()
