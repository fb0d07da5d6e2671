"""`anchored`: the base run, plus a shared network's change, plus each cell's own correction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgeos.models.anchored import local
from tgeos.models.anchored.constraints import possible
from tgeos.models.anchored.descriptors import standardised, surroundings
from tgeos.models.anchored.learning import learn, lessons_from
from tgeos.models.anchored.network import Network, Response
from tgeos.models.anchored.transport import mix
from tgeos.models.core import EVERY_CELL, Base, Cells, Core, Runs
from tgeos.models.training import History

_PROFILES = {
    "smoke": {"steps": 120, "width": 32, "cells": 96},
    "quick": {"steps": 1500, "width": 64, "cells": 192},
    "full": {"steps": 3000, "width": 64, "cells": 384},
}
_RUNS_FOR_CURVATURE = 8  # with fewer, a curved response only memorises them
_ERRORS_KEPT = 30  # runs
_PROBABILITIES = torch.linspace(0, 1, 201)
# The network has seen the runs that calibrate its intervals, so one of the hardest sets them, with
# a margin that was chosen on development scenarios.
_CALIBRATING_RUN, _MARGIN = 0.9, 1.1


class Anchored(Core):
    emissions: Tensor
    forcing: Tensor
    forcing_scale: Tensor
    reference: Tensor  # (month, channel, lat, lon)
    z_quantiles: Tensor  # (target, probability)
    # These are (month, target, …, cell); the last four are in half precision, to keep files small.
    outputs: Tensor
    scale: Tensor
    coefficients: Tensor
    root: Tensor
    spread: Tensor
    held_out: Tensor

    def __init__(
        self,
        base: Base,
        steps: int,
        width: int,
        cells: int,
        heads: int,
        rank: int,
        learning_rate: float,
    ) -> None:
        super().__init__()
        self.base, self.schedule = base, (steps, cells, learning_rate)
        outputs = base.outputs.flatten(2).unflatten(1, (len(base.targets), -1))
        months, targets, stats, cell_count = outputs.shape
        self.surroundings = surroundings(base)
        descriptors = self.surroundings.shape[1] + targets * stats
        self.network = Network(base, descriptors, width, heads, rank)
        fixed = {"emissions": base.emissions, "forcing": base.forcing, "outputs": outputs}
        for name, value in fixed.items():
            self.register_buffer(name, value, persistent=False)

        def per_cell(*shape: int) -> Tensor:
            return torch.zeros(months, targets, *shape, cell_count, dtype=torch.float16)

        learned = {
            "forcing_scale": torch.ones_like(base.forcing),
            "reference": torch.zeros(months, self.network.channels, *base.outputs.shape[2:]),
            "z_quantiles": torch.zeros(targets, len(_PROBABILITIES)),
            "scale": torch.ones_like(outputs),
            "coefficients": per_cell(rank, stats),
            "root": per_cell(rank * (rank + 1) // 2),
            "spread": per_cell(stats),
            "held_out": per_cell(2, _ERRORS_KEPT).fill_(torch.nan),
        }
        for name, value in learned.items():
            self.register_buffer(name, value)

    @classmethod
    def settings(cls, profile: str, **options: Any) -> dict[str, Any]:
        return _PROFILES[profile] | {"heads": 3, "rank": 12, "learning_rate": 8e-3} | options

    def fit(self, runs: Runs) -> History:
        lessons = lessons_from(runs, self.base, self.outputs.device)
        everyone, mixing = list(range(len(lessons.truth))), self.network.mixing
        self.scale, self.forcing_scale = lessons.scale, lessons.forcing_scale
        mixing.typical = lessons.reference.mean((0, 2, 3))
        self.network.varied[:, 0] = (mixing.members * lessons.varied).amax(1)
        self.network.curved.fill_(len(everyone) >= _RUNS_FOR_CURVATURE)
        history = learn(self.network, lessons, self._descriptors(), *self.schedule)
        z = []
        with torch.no_grad():
            for month, descriptors in enumerate(self._descriptors()):
                self.reference[month] = mix(mixing.weights(), lessons.reference[month])
                setting = self.network.setting(self.reference[month], descriptors, EVERY_CELL)
                response = lessons.response(self.network, everyone, month, setting, EVERY_CELL)
                z.append(self._fit_cells(month, response, lessons.truth[:, month]))
        by_run = torch.cat(z, 2).nanquantile(_PROBABILITIES.to(self.scale), 2)
        self.z_quantiles = _MARGIN * by_run.nanquantile(_CALIBRATING_RUN, 2).T.contiguous()
        return history

    @torch.no_grad()
    def prepare(self) -> None:
        self._mixing = self.network.mixing.weights()
        self._anchors = [mix(self._mixing, month) for month in self.emissions]
        months = zip(self.reference, self._descriptors(), strict=True)
        self._settings = [self.network.setting(*month, EVERY_CELL) for month in months]
        self._coefficients = self.coefficients.float()

    def forward(self, emissions: Tensor, forcing: Tensor, months: Tensor) -> Tensor:
        outputs = self.at_cells(emissions[None], forcing[None], months, EVERY_CELL)[0]
        return outputs.unflatten(2, emissions.shape[2:])

    def at_cells(self, emissions: Tensor, forcing: Tensor, months: Tensor, cells: Cells) -> Tensor:
        responses = self._responses(emissions, forcing, months, cells)
        return torch.stack([self._outputs(*each, cells) for each in responses], 1).flatten(2, 3)

    def with_interval(
        self, emissions: Tensor, forcing: Tensor, months: Tensor, probability: float
    ) -> Tensor:
        """The outputs, and the lower and upper ends of their interval."""
        z = [np.interp(probability, _PROBABILITIES, row) for row in self.z_quantiles.cpu()]
        width = torch.tensor(z).to(self.scale)[:, None, None] * self.spread * self.scale
        bands = []
        for month, response in self._responses(emissions[None], forcing[None], months, EVERY_CELL):
            middle = self._outputs(month, response, EVERY_CELL)
            half = width[month] * local.deviation(response, self.root[month])
            low, high = (possible(middle + side, self.base) for side in (-half, half))
            bands.append(torch.cat([middle, low, high]))
        return torch.stack(bands, 1).flatten(2, 3).unflatten(3, emissions.shape[2:])

    def held_out_errors(self) -> Tensor:
        """The mean's errors and true changes: (target, 2, run, month, cell)."""
        values = self.held_out * self.scale[:, :, self._mean, None, None]
        return values[:, :, :, values.isfinite().any((0, 1, 2, 4))].permute(1, 2, 3, 0, 4)

    @property
    def _mean(self) -> int:
        return self.base.stats.index("mean") if "mean" in self.base.stats else 0

    def _descriptors(self) -> Tensor:
        usual_change = standardised(self.scale.log().reshape(self.base.outputs.shape))
        return torch.cat([self.surroundings.to(usual_change), usual_change], 1)

    def _fit_cells(self, month: int, response: Response, truth: Tensor) -> Tensor:
        """Store one month's regressions, and return a sample (target, run, value) of their |z|."""
        fit = local.fit(response, truth)
        self.coefficients[month] = fit.coefficients
        self.root[month], self.spread[month] = fit.root, fit.spread
        pairs = torch.stack([fit.errors, truth.transpose(0, 1)], 1)[:, :, :, self._mean]
        kept = torch.linspace(0, len(truth) - 1, min(len(truth), _ERRORS_KEPT)).long()
        self.held_out[month, :, :, : len(kept)] = pairs[:, :, kept]
        z = fit.z.abs().flatten(2)
        return z[..., torch.randint(z.shape[2], (4000,))]

    def _responses(
        self, emissions: Tensor, forcing: Tensor, months: Tensor, cells: Cells
    ) -> Iterator[tuple[int, Response]]:
        drivers = (forcing - self.forcing) / self.forcing_scale
        for fluxes, month in zip(emissions.unbind(1), months.tolist(), strict=True):
            change = torch.stack([mix(self._mixing, run) for run in fluxes]) - self._anchors[month]
            yield month, self.network(change, drivers, self._settings[month].at(cells), cells)

    def _outputs(self, month: int, response: Response, cells: Cells) -> Tensor:
        change = local.predicted_change(response, self._coefficients[month][..., cells])
        base, scale = self.outputs[month][..., cells], self.scale[month][..., cells]
        return possible(base.addcmul(change, scale), self.base)
