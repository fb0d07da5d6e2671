"""`anchored`: the base run, plus a shared network's change, plus each cell's own correction."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from tgeos.data.ensemble import QUANTILES
from tgeos.models.anchored import local
from tgeos.models.anchored.network import Network, Response, Setting
from tgeos.models.anchored.soap import Soap
from tgeos.models.anchored.transport import Mixing, mix
from tgeos.models.core import EVERY_CELL, Base, Cells, Core, Runs
from tgeos.models.training import History, optimise

_PROFILES = {
    "smoke": {"steps": 100, "width": 32, "cells": 64},
    "quick": {"steps": 2000, "width": 64, "cells": 192},
    "full": {"steps": 4000, "width": 64, "cells": 256},
}
_RUNS_A_STEP = 12
_RUNS_FOR_CURVATURE = 8  # with fewer, a curved response only memorises them
_ERRORS_KEPT = 30  # runs
_PROBABILITIES = torch.linspace(0, 1, 201)


class Anchored(Core):
    emissions: Tensor
    outputs: Tensor  # like the buffers below, by month and then (target, …, cell)
    forcing: Tensor
    surroundings: Tensor
    forcing_scale: Tensor
    reference: Tensor  # the channels that changes are measured against
    scale: Tensor  # each output's usual change
    coefficients: Tensor
    root: Tensor
    spread: Tensor
    held_out: Tensor
    z_quantiles: Tensor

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
        self.base, self.steps, self.cells, self.learning_rate = base, steps, cells, learning_rate
        outputs = base.outputs.flatten(2).unflatten(1, (len(base.targets), -1))
        months, targets, stats, cell_count = outputs.shape
        self.mixing = Mixing(base)
        channels, surroundings = len(self.mixing.members), _surroundings(base)
        descriptors = surroundings.shape[1] + targets * stats
        self.network = Network(base, channels, descriptors, width, heads, rank)
        fixed = {"emissions": base.emissions, "forcing": base.forcing, "outputs": outputs}
        for name, value in (fixed | {"surroundings": surroundings}).items():
            self.register_buffer(name, value, persistent=False)

        def per_cell(*shape: int) -> Tensor:
            return torch.zeros(months, targets, *shape, cell_count, dtype=torch.float16)

        learned = {
            "forcing_scale": torch.ones_like(base.forcing),
            "reference": torch.zeros(months, channels, *base.outputs.shape[2:]),
            "scale": per_cell(stats).float(),
            "coefficients": per_cell(rank, stats),
            "root": per_cell(rank * (rank + 1) // 2),
            "spread": per_cell(stats),
            "held_out": per_cell(2, _ERRORS_KEPT).fill_(torch.nan),
            "z_quantiles": torch.zeros(targets, len(_PROBABILITIES)),
        }
        for name, value in learned.items():
            self.register_buffer(name, value)

    @classmethod
    def settings(cls, profile: str, **options: Any) -> dict[str, Any]:
        return _PROFILES[profile] | {"heads": 3, "rank": 12, "learning_rate": 8e-3} | options

    def fit(self, runs: Runs) -> History:
        others = [index for index in range(len(runs.emissions)) if index != runs.base_index]
        device = self.outputs.device
        emissions = [runs.emissions[index] for index in others]
        forcing = runs.forcing[others].to(device) - self.forcing
        truth = runs.outputs[others].to(device).reshape(-1, *self.outputs.shape).sub_(self.outputs)
        reference = sum((run.abs() / len(others) for run in emissions), torch.tensor(0.0))
        reference = reference.to(device).maximum(self.emissions)
        self.mixing.typical = reference.mean((0, 2, 3))
        self.network.curved.fill_(len(others) >= _RUNS_FOR_CURVATURE)
        self.forcing_scale = forcing.abs().amax(0).where(forcing.any(0), torch.inf)
        self.scale = _usual_change(truth)
        forcing, truth = forcing / self.forcing_scale, truth.div_(self.scale)

        def respond(chosen: list[int], month: int, setting: Setting, cells: Cells) -> Response:
            weights = self.mixing.weights()
            channels = torch.stack([mix(weights, emissions[i][month].to(device)) for i in chosen])
            change = channels - mix(weights, self.emissions[month])
            return self.network(change, forcing[chosen], setting, cells)

        # The loss is in physical units, but cells are drawn by how much they change.
        importance = (
            self.scale / self.scale.square().mean((0, 2, 3), keepdim=True).sqrt()
        ).square()
        chance = importance.mean((1, 2)).sqrt()
        chance /= chance.mean()
        size = torch.stack([(run.square() * importance).nanmean() for run in truth]).nan_to_num()
        run_weight = (size + 0.05).rsqrt()  # a small change matters too
        run_weight /= (run_weight * size).mean().clamp(min=1e-3)

        def batch_loss() -> Tensor:
            month = int(torch.randint(len(chance), ()))
            chosen = torch.randperm(len(others))[:_RUNS_A_STEP].tolist()
            cells = torch.multinomial(chance[month], self.cells, replacement=True)
            channels = mix(self.mixing.weights(), reference[month])
            setting = self.network.setting(channels, self._descriptors[month], cells)
            response = respond(chosen, month, setting, cells)
            errors, evidence = local.held_out_loss(response, truth[:, month][..., cells][chosen])
            weight = importance[month][..., cells] / chance[month, cells]
            return (errors.square() * weight).mean((1, 2, 3)) @ run_weight[chosen] / len(
                chosen
            ) + self.ev * evidence

        history = optimise(
            self,
            batch_loss,
            steps=self.steps,
            learning_rate=self.learning_rate,
            optimiser=self._optimiser(),
            label="anchored",
        )
        with torch.no_grad():
            self.reference = torch.stack([mix(self.mixing.weights(), part) for part in reference])
            z = []
            for month, setting in enumerate(self._settings):
                response = respond(list(range(len(others))), month, setting, EVERY_CELL)
                z.append(self._keep(month, local.fit(response, truth[:, month]), truth[:, month]))
            self.z_quantiles = torch.cat(z, 1).nanquantile(_PROBABILITIES.to(device), 1).T
        return history

    ev = 0.15

    def forward(self, emissions: Tensor, forcing: Tensor, months: Tensor) -> Tensor:
        return self.at_cells(emissions, forcing, months, EVERY_CELL).unflatten(
            2, emissions.shape[2:]
        )

    def at_cells(self, emissions: Tensor, forcing: Tensor, months: Tensor, cells: Cells) -> Tensor:
        responses = self._responses(emissions, forcing, months, cells)
        return torch.stack([self._outputs(*each, cells) for each in responses]).flatten(1, 2)

    def with_interval(
        self, emissions: Tensor, forcing: Tensor, months: Tensor, probability: float, novelty: float
    ) -> Tensor:
        """The outputs, and the lower and upper ends of their interval."""
        position = torch.tensor(probability * (len(_PROBABILITIES) - 1))
        z = self.z_quantiles[:, int(position)].lerp(
            self.z_quantiles[:, int(position) + 1], position.frac().item()
        )
        bands = []
        for month, response in self._responses(emissions, forcing, months, EVERY_CELL):
            middle = self._outputs(month, response, EVERY_CELL)
            deviation = local.deviation(response, self.root[month]) * self.spread[month]
            half = z[:, None, None] * deviation * self.scale[month] * (1 + novelty)
            bands.append(
                torch.stack([middle, self._possible(middle - half).minimum(middle), middle + half])
            )
        return torch.stack(bands, 1).flatten(2, 3).unflatten(3, emissions.shape[2:])

    def held_out_errors(self) -> Tensor:
        """The first statistic's errors and true changes: (target, 2, run, month, cell)."""
        values = self.held_out.float() * self.scale[:, :, self._kept_stat, None, None]
        return values[:, :, :, values.isfinite().any((0, 1, 2, 4))].permute(1, 2, 3, 0, 4)

    @property
    def _kept_stat(self) -> int:
        return self.base.stats.index("mean") if "mean" in self.base.stats else 0

    def _optimiser(self) -> Soap:
        # These few are logarithms, and have far to go.
        quick = [*self.mixing.parameters(), self.network.ranges]
        rest = [value for name, value in self.network.named_parameters() if name != "ranges"]
        groups = [{"params": quick, "lr": 5 * self.learning_rate}, {"params": rest}]
        return Soap(groups, self.learning_rate)

    def _keep(self, month: int, fit: local.Fit, truth: Tensor) -> Tensor:
        """Store one month's regressions, and return a sample (target, value) of their |z|."""
        self.coefficients[month], self.root[month] = fit.coefficients, fit.root
        self.spread[month] = fit.spread
        pairs = torch.stack([fit.errors, truth.transpose(0, 1)], 1)[:, :, :, self._kept_stat]
        kept = torch.linspace(0, len(truth) - 1, min(len(truth), _ERRORS_KEPT)).long()
        self.held_out[month, :, :, : len(kept)] = pairs[:, :, kept]
        z = fit.z.abs().flatten(1)
        return z[:, torch.randint(z.shape[1], (20_000,))]

    @cached_property
    def _descriptors(self) -> Tensor:
        """What the network knows of each cell: (month, descriptor, lat, lon)."""
        scale = self.scale.log().reshape(self.base.outputs.shape)
        return torch.cat([self.surroundings, _standardised(scale)], 1)

    @cached_property
    @torch.no_grad()
    def _settings(self) -> list[Setting]:
        pairs = zip(self.reference, self._descriptors, strict=True)
        return [self.network.setting(*pair, EVERY_CELL) for pair in pairs]

    @cached_property
    @torch.no_grad()
    def _anchors(self) -> list[Tensor]:
        return [mix(self.mixing.weights(), month) for month in self.emissions]

    @cached_property
    def _coefficients(self) -> Tensor:
        return self.coefficients.float()

    def _responses(self, emissions: Tensor, forcing: Tensor, months: Tensor, cells: Cells):
        weights = self.mixing.weights()
        drivers = ((forcing - self.forcing) / self.forcing_scale)[None]
        for fluxes, month in zip(emissions, months.tolist(), strict=True):
            change = mix(weights, fluxes) - self._anchors[month]
            yield month, self.network(change[None], drivers, self._settings[month].at(cells), cells)

    def _outputs(self, month: int, response: Response, cells: Cells) -> Tensor:
        change = local.predicted_change(response, self._coefficients[month][..., cells])
        base, scale = self.outputs[month][..., cells], self.scale[month][..., cells]
        return self._possible(base.addcmul(change, scale))

    def _possible(self, outputs: Tensor) -> Tensor:
        """Absolute values (target, stat, cell) not negative, and their statistics in order."""
        stats = dict(zip(self.base.stats, outputs.clamp(min=0).unbind(1), strict=True))
        ordered = [name for name in QUANTILES if name in stats]
        middle = len(ordered) // 2
        for inner, outer in pairwise(ordered[middle:]):
            stats[outer] = stats[outer].maximum(stats[inner])
        for inner, outer in pairwise(ordered[middle::-1]):
            stats[outer] = stats[outer].minimum(stats[inner])
        if "mean" in stats and ("min" in stats or "max" in stats):
            stats["mean"] = stats["mean"].clamp(stats.get("min"), stats.get("max"))
        possible = torch.stack(list(stats.values()), 1)
        relative = torch.tensor(self.base.relative_targets, device=outputs.device)
        return outputs.where(relative[:, None, None], possible) if relative.any() else possible


def _usual_change(changes: Tensor) -> Tensor:
    """The root mean square over the runs, drawn a little towards that of all the statistics."""
    square = torch.stack([month.square().nanmean(0) for month in changes.unbind(1)]).nan_to_num()
    overall = square.mean((0, 2, 3), keepdim=True).clamp(min=1e-30)
    return (square + 0.1 * square.mean(2, keepdim=True) + 1e-5 * overall).sqrt()


def _surroundings(base: Base) -> Tensor:
    """Weather, place and the base run's levels, as (month, descriptor, lat, lon)."""
    lat, lon = torch.meshgrid(base.lat, base.lon.deg2rad(), indexing="ij")
    place = torch.stack([lat, lon.sin(), lon.cos()]).expand(len(base.months), -1, -1, -1)
    usual = base.outputs.abs().nanmean((0, 2, 3), keepdim=True)
    return _standardised(
        torch.cat([base.meteorology, place, (5 * base.outputs / usual).asinh()], 1)
    )


def _standardised(fields: Tensor) -> Tensor:
    anomaly = fields.double() - fields.double().nanmean((0, 2, 3), keepdim=True)
    deviation = anomaly.square().nanmean((0, 2, 3), keepdim=True).sqrt()
    return (anomaly / deviation).nan_to_num(0, 0, 0).float()
