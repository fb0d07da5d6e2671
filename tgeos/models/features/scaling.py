"""The inputs and outputs that the paper's network and its rivals share, and their scaling."""

from collections.abc import Callable

import numpy as np
import torch
from einops import rearrange, repeat
from torch import Tensor

from tgeos._util.labels import choose
from tgeos.models.core import Base, Runs, Settings, Weights, as_tensor
from tgeos.models.features.smoothing import FamilySmoother, family_members

SCALES_KM = (60.0, 250.0, 1000.0)
FLOOR = 0.01  # of the mean flux: smaller fluxes are not magnified by the scaling
DEFAULTS = {"scaling": "cell", "change": False}


class Scaling(torch.nn.Module):
    """Turns emissions into channels of order one, and a learner's outputs into concentrations.

    With `scaling="cell"`, emissions and outputs are departures from the base run, in units of the
    typical departure of that cell and month. A family's sources share their unit, so that each
    counts by its mass. With "pooled", all cells share one mean and spread, and emissions enter on a
    logarithmic scale. `change` adds two things to the paper's features: the base run's
    concentrations, and each family's departure in the region around the cell.

    The channels are the sources, meteorology, latitude, longitude, month, any additions, and any
    forcing. The buffers' names belong to the file format.
    """

    base_emissions: Tensor  # (month, source, row, column)
    surroundings: Tensor  # (month, channel, row, column): the channels that no scenario changes
    kin: Tensor  # (source, source): 1 where both are of one family
    unit: Tensor  # of each source's flux
    centre: Tensor  # of each channel
    scale: Tensor
    offset: Tensor  # of each output
    spread: Tensor

    def __init__(self, base: Base, scaling: str, change: bool) -> None:
        super().__init__()
        self.by_cell = choose("scaling", scaling, ["cell", "pooled"]) == "cell"
        if change and not self.by_cell:
            raise ValueError('change=True needs scaling="cell", not "pooled".')
        months, self.output_count, rows, columns = base.outputs.shape
        self.stat_count, self.source_count = len(base.stats), len(base.species)
        surroundings = _surroundings(base, change)
        surroundings = surroundings.where(surroundings.isfinite(), _moments(surroundings)[0])
        self.register_buffer("base_emissions", base.emissions, persistent=False)
        self.register_buffer("surroundings", surroundings, persistent=False)
        regional = change and not base.grid.is_sites
        self.smoother = FamilySmoother(base, SCALES_KM) if regional else None
        added = len(self.smoother.members) * len(SCALES_KM) if self.smoother else 0
        members = family_members(base)
        self.register_buffer("kin", members.T @ members, persistent=False)
        self.channel_count = self.source_count + surroundings.shape[1] + added + len(base.forcing)
        # The channels up to the longitude differ between neighbours; the rest count once.
        self.spatial_count = self.source_count + base.meteorology.shape[1] + 2
        self.feature_count = self.channel_count + 8 * self.spatial_count
        self.position = slice(self.spatial_count - 2, self.spatial_count + 1)  # lat, lon, month
        cells = (rows, columns) if self.by_cell else (1, 1)
        self.register_buffer("unit", torch.ones(months, self.source_count, *cells))
        self.register_buffer("centre", torch.zeros(self.channel_count))
        self.register_buffer("scale", torch.ones(self.channel_count))
        self.register_buffer("offset", torch.zeros(months, self.output_count, *cells))
        self.register_buffer("spread", torch.ones(months, self.output_count, *cells))

    def inputs(self, emissions: Tensor, forcing: Tensor, months: Tensor | slice) -> Tensor:
        """One scenario's standardised channels (month, row, column, channel)."""
        channels = self._channels(emissions, forcing, months).movedim(1, -1)
        return ((channels - self.centre) / self.scale).contiguous()

    def targets(self, outputs: Tensor) -> Tensor:
        """One run's scaled outputs (month, row, column, output)."""
        return ((outputs - self.offset) / _nonzero(self.spread)).movedim(1, -1)

    def loss_weights(self) -> Tensor:
        """What turns a squared error in `targets` into that of each pollutant's concentration."""
        variance = self.spread.square().unflatten(1, (-1, self.stat_count))
        weights = variance / _nonzero(variance.mean((0, 2, 3, 4), keepdim=True))
        return rearrange(weights, "month target stat row column -> month row column (target stat)")

    def predict(
        self,
        learner: Callable[[Tensor], Tensor],
        emissions: Tensor,
        forcing: Tensor,
        months: Tensor,
    ) -> Tensor:
        """Concentrations, from a `learner` of one month's (row, column, channel)."""
        maps = torch.stack([learner(month) for month in self.inputs(emissions, forcing, months)])
        return self.offset[months] + self.spread[months] * maps.movedim(-1, 1)

    def fit(self, runs: Runs) -> None:
        """Find every unit, mean and spread from the training runs, read one at a time."""
        self._fit_inputs(runs)
        self._fit_outputs(runs)

    def _channels(self, emissions: Tensor, forcing: Tensor, months: Tensor | slice) -> Tensor:
        unit = self.unit[months]
        flux = emissions - self.base_emissions[months] if self.by_cell else emissions
        parts = [flux / unit if self.by_cell else (flux / unit).asinh(), self.surroundings[months]]
        if self.smoother:
            typical = _nonzero(self.smoother(unit.nan_to_num(posinf=0)))
            parts.append((self.smoother(flux) / typical).flatten(1, 2))
        return torch.cat([*parts, forcing[:, None, None].expand(len(flux), -1, *flux.shape[2:])], 1)

    def _fit_inputs(self, runs: Runs) -> None:
        start, device = self.base_emissions if self.by_cell else 0, self.unit.device
        size = torch.zeros_like(self.base_emissions)
        for run in runs.emissions:
            size += (run.to(device) - start).abs_() / len(runs.emissions)
        varied = size.any((2, 3) if self.by_cell else (0, 2, 3), keepdim=True)
        if self.by_cell:
            size = (self.kin @ size.flatten(2)).view_as(size)
            size += FLOOR * size.mean((2, 3), keepdim=True)
        else:
            size = FLOOR * size.mean((0, 2, 3), keepdim=True)
        self.unit[:] = size.where(varied & (size > 0), torch.inf)
        moments = [
            torch.var_mean(self._channels(run.to(device), forcing, slice(None)), (0, 2, 3))
            for run, forcing in zip(runs.emissions, runs.forcing.to(device), strict=True)
        ]
        variances, means = (torch.stack(each).double() for each in zip(*moments, strict=True))
        self.centre[:], variance = means.mean(0), variances.mean(0) + means.var(0)
        # All sources together get a variance of one, or they would drown weather and position.
        sources, kin = slice(self.source_count), self.kin.double()
        if self.by_cell:  # each family gets an equal part, and its sources keep their proportions
            variance[sources] = kin @ variance[sources] * kin.sum(1).reciprocal().sum()
        else:
            variance[sources] *= self.source_count
        deviation = variance.sqrt()
        self.scale[:] = deviation.where(deviation > 1e-5 * self.centre.abs(), 1)  # else a constant

    def _fit_outputs(self, runs: Runs) -> None:
        base = runs.targets[runs.base_index].to(self.unit.device)
        self.offset[:] = (base if self.by_cell else _moments(base)[0]).nan_to_num()
        squares, counts = torch.zeros(2, *base.shape, device=base.device)
        for run in runs.targets:
            departure = run.to(base.device) - self.offset
            squares += departure.square().nan_to_num()
            counts += departure.isfinite()
        if not self.by_cell:
            squares, counts = (each.sum((0, 2, 3), keepdim=True) for each in (squares, counts))
        self.spread[:] = (squares / _nonzero(counts)).sqrt()


def migrate(base: Base, settings: Settings, weights: Weights) -> tuple[Settings, Weights]:
    """Format 1 scaled by cell only with `change`, and standardised the surroundings twice."""
    mean, deviation = (each.flatten() for each in _moments(_surroundings(base, settings["change"])))
    weights, channels = dict(weights), slice(len(base.species), len(base.species) + len(mean))
    weights["centre"][channels] = mean + _nonzero(deviation) * weights["centre"][channels]
    weights["scale"][channels] *= _nonzero(deviation)
    for name in ("unit", "centre", "scale", "offset", "spread"):
        weights[f"scaling.{name}"] = weights.pop(name)
    weights["position_encoding.frequencies"] = torch.zeros(3, 0)
    weights["position_encoding.weight"] = torch.zeros(0, settings["width"])
    scaling = "cell" if settings["change"] else "pooled"
    return settings | {"scaling": scaling, "waves": 0, "optimiser": "adam"}, weights


def _surroundings(base: Base, change: bool) -> Tensor:
    grid, (months, _, rows, columns) = base.grid, base.outputs.shape
    degrees = as_tensor([grid.lat, grid.lon] if grid.is_located else np.zeros((2, *grid.shape)))
    place = repeat(degrees.view(2, rows, columns), "both ... -> month both ...", month=months)
    month = as_tensor(base.months)[:, None, None, None].expand(-1, 1, rows, columns)
    return torch.cat([base.meteorology, place, month] + [base.outputs.asinh()] * change, 1)


def _moments(fields: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of each channel of (month, channel, row, column)."""
    mean = fields.double().nanmean((0, 2, 3), keepdim=True)
    variance = (fields - mean).square().nanmean((0, 2, 3), keepdim=True)
    return mean.nan_to_num().float(), variance.sqrt().nan_to_num().float()


def _nonzero(divisor: Tensor) -> Tensor:
    return divisor.where(divisor > 0, 1)
