"""`anchored`: the base run, plus a weighted mean of what a few experts say will change.

    C = C_base + Σ_e w_e ΔC_e,   w ≥ 0, Σ w = 1

The weights and the intervals come from folds in which every expert is trained afresh.
"""

from typing import Any

import torch
from torch import Tensor, nn

from tgeos.models import intervals
from tgeos.models.anchored import folds
from tgeos.models.anchored.constraints import enforce_order_and_sign
from tgeos.models.anchored.details import detail_unit, details, in_blocks
from tgeos.models.anchored.expert import NOTHING, Answer, Expert
from tgeos.models.anchored.learning import Schedule
from tgeos.models.anchored.migration import from_format_1
from tgeos.models.anchored.process import ProcessExpert
from tgeos.models.anchored.sample import Sample
from tgeos.models.anchored.shared import NetworkExpert, Recipe
from tgeos.models.anchored.transport import Layout
from tgeos.models.core import EVERY_CELL, Base, Cells, Core, Runs, Settings, Weights
from tgeos.models.features.smoothing import overall_changes
from tgeos.models.training import History

_PROFILES = {
    "smoke": {"steps": 120, "cells": 48, "networks": 2},
    "quick": {"steps": 1500, "cells": 96, "networks": 3},
    "full": {"steps": 3000, "cells": 160, "networks": 3},
}
_DESIGN = {"width": 32, "heads": 3, "rank": 9, "sided": 6, "reach_km": 8e3, "learning_rate": 0.024}
_DESIGN |= {"detailed": True}
_RECIPES = [
    Recipe("slopes", "base", 0.6),
    Recipe("isopleths", "even", 0.6),
    Recipe("linear", "runs", 0.0),
]
_PLACES = 16_000  # at most, in the sample that the experts learn from
_STEPS_A_RUN = 55  # at most: more would only memorise a few runs
_RUNS_FOR_ONE_NETWORK = 16  # from here on, one long training beats several short ones
_FOLD_EFFORT = 0.35  # the share of the steps that a fold gets
_PROCESS_VALUES = 12e6  # a Gaussian process keeps its runs, and so is left out beyond this many


class Anchored(Core):
    """The settings are described in the manual. `layout` fixes the transport's strides in cells,
    as a model of file format 1 has them, in place of `reach_km`."""

    has_intervals = True
    weights: Tensor  # (expert, target)
    overall_unit: Tensor  # what makes `_described` relative
    errors: Tensor  # (model, target), cross-validated

    def __init__(
        self,
        base: Base,
        steps: int,
        cells: int,
        learning_rate: float,
        networks: int,
        width: int,
        heads: int,
        rank: int,
        reach_km: float,
        sided: int = 4,  # these are for files that do not say
        detailed: bool = False,
        layout: list | None = None,
    ) -> None:
        super().__init__()
        self.base, self.schedule = base, Schedule(steps, cells, learning_rate)
        self.layout = Layout(*layout) if layout else Layout.reaching(base, reach_km, sided)
        self.sizes = {"width": width, "heads": heads, "rank": rank}
        # At sites, factors say all that is known of the emissions.
        self.networks = 0 if base.grid.is_sites and base.factor_count else max(networks, 1)
        count = self.networks + (base.grid.is_sites or base.factor_count > 0)
        self.experts: Any = nn.ModuleList(self._expert(n, steps) for n in range(count))
        self.detailed = detailed and not base.factor_count
        overall = overall_changes(base, base.emissions, base.forcing)
        inputs = len(self._described(overall, in_blocks(base.emissions)))
        self.calibration = intervals.Calibration(len(base.targets), inputs)
        self.register_buffer("overall_unit", torch.ones(inputs))
        self.register_buffer("weights", torch.zeros(count, len(base.targets)))
        self.register_buffer("errors", torch.nan * torch.ones(len(folds.SCORED), len(base.targets)))

    @classmethod
    def settings(cls, profile: str, **options: Any) -> Settings:
        return _PROFILES[profile] | _DESIGN | options

    @classmethod
    def migrate(cls, base: Base, settings: Settings, weights: Weights) -> tuple[Settings, Weights]:
        return from_format_1(cls, base, settings, weights)

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        rows = zip(folds.SCORED, self.errors.tolist(), strict=True)
        scores = {name: dict(zip(self.base.targets, row, strict=True)) for name, row in rows}
        return scores if self.errors.isfinite().any() else {}

    def fit(self, runs: Runs) -> History:
        device = self.weights.device
        self.cpu()  # the steps are too small to gain from a GPU
        sample = Sample(runs, self.base, self.layout, _PLACES, folds=3 if self.networks else 5)
        units = [sample.overall_unit, detail_unit(self.base, in_blocks(sample.reference))]
        self.overall_unit = torch.cat(units[: 1 + self.detailed])
        chosen, steps = self._plan(len(sample.others))
        self.weights[chosen] = 1 / len(chosen)
        if has_folds := len(sample.others) > 1:
            answers = [self._cross_predict(n, sample, int(_FOLD_EFFORT * steps)) for n in chosen]
            self.weights[chosen] = folds.stack(answers, sample)
            held_out = _blend(answers, self.weights[chosen])
        histories, fitted = [], []
        for number in self._active():
            self.experts[number] = expert = self._expert(number, steps)
            histories.append(expert.learn(sample, None))
            fitted.append(expert.answer_sample(sample, None))
        del sample.changes
        for number in self._active():
            self.experts[number].finish(sample)
        if has_folds:
            self._judge(held_out, _blend(fitted, self.weights[self._active()]), sample)
        self.to(device)
        return histories[0]

    def prepare(self) -> None:
        for number in self._active():
            self.experts[number].prepare()
        if max(self._active()) < self.networks and not self.base.factor_count:
            self.mixing = torch.cat([self.experts[number].mixing for number in self._active()])

    def forward(self, emissions: Tensor, forcing: Tensor, months: Tensor) -> Tensor:
        outputs = self.at_cells(emissions[None], forcing[None], months, EVERY_CELL)[0]
        return outputs.unflatten(2, emissions.shape[2:])

    def at_cells(self, emissions: Tensor, forcing: Tensor, months: Tensor, cells: Cells) -> Tensor:
        return self._outputs(self._answers(emissions, forcing, months, cells, deviation=False))

    def arriving(self, changes: Tensor, months: Tensor, cells: Cells) -> Tensor:
        """The networks' signals (scenario, network, month, signal, cell)."""
        signals = [
            self.experts[number].arriving(own[:, index], month, cells)
            for number, own in zip(
                self._active(), changes.chunk(len(self._active()), 2), strict=True
            )
            for index, month in enumerate(months.tolist())
        ]
        return torch.stack(signals, 1).unflatten(1, (-1, len(months)))

    def respond(self, arriving: Tensor, forcing: Tensor, months: Tensor, cells: Cells) -> Tensor:
        each = [
            [
                self.experts[number].respond(own[:, index], forcing, month, cells)
                for index, month in enumerate(months.tolist())
            ]
            for number, own in zip(self._active(), arriving.unbind(1), strict=True)
        ]
        return self._outputs(self._blended(each, months, cells))

    def with_interval(
        self, emissions: Tensor, forcing: Tensor, months: Tensor, probability: float
    ) -> Tensor:
        bands, overall = [], self._overall(emissions, forcing, months)
        answers = self._answers(emissions[None], forcing[None], months, EVERY_CELL, deviation=True)
        for base, answer in answers:
            middle = enforce_order_and_sign(base + answer.change, self.base)
            half = self.calibration.margin(answer.change, answer.deviation, overall, probability)
            low, high = (enforce_order_and_sign(middle + side, self.base) for side in (-half, half))
            bands.append(torch.cat([middle, low, high]))
        return torch.stack(bands, 1).flatten(2, 3).unflatten(3, emissions.shape[2:])

    def regional_shares(self, emissions: Tensor, forcing: Tensor, months: Tensor) -> Tensor:
        return self.calibration.regional_shares(self._overall(emissions, forcing, months))

    def _overall(self, emissions: Tensor, forcing: Tensor, months: Tensor) -> Tensor:
        change = (emissions - self.base.emissions[months.cpu()].to(emissions)).mean(0, True)
        overall = overall_changes(self.base, change, forcing)
        return self._described(overall, in_blocks(change)) / self.overall_unit

    def _described(self, overall: Tensor, by_block: Tensor) -> Tensor:
        """The numbers by which a request is like a training run, or novel."""
        return torch.cat([overall, details(self.base, by_block)]) if self.detailed else overall

    def _plan(self, runs: int) -> tuple[list[int], int]:
        """Which experts to train on so many runs, and each network's steps."""
        networks = min(self.networks, 1) if runs >= _RUNS_FOR_ONE_NETWORK else self.networks
        chosen, months = list(range(networks)), len(self.base.months)
        if not networks or runs * self.base.outputs.numel() <= _PROCESS_VALUES:
            chosen += range(self.networks, len(self.experts))
        return chosen, min(self.schedule.steps // max(networks, 1), _STEPS_A_RUN * runs * months)

    def _judge(self, held_out: Answer, fitted: Answer, sample: Sample) -> None:
        """Calibrate the intervals, and score the model beside the baselines."""
        base = sample.at_places(self.experts[0].base_outputs)
        change = enforce_order_and_sign(base + held_out.change, self.base) - base
        described = [
            self._described(*run) for run in zip(sample.overall, sample.by_block, strict=True)
        ]
        runs = intervals.HeldOut(
            change,
            held_out.deviation,
            sample.truth,
            torch.stack(described) / self.overall_unit,
            sample.fold,
            1 / sample.chance,
            sample.blocks(),
        )
        self.calibration.fit(runs, fitted.deviation, self.weights[: self.networks].sum(0))
        self.errors = folds.score(change, sample)

    def _expert(self, number: int, steps: int) -> Expert:
        if number == self.networks:
            return ProcessExpert(self.base)
        recipe = _RECIPES[number % len(_RECIPES)]
        schedule = self.schedule._replace(steps=max(steps, 1))
        return NetworkExpert(self.base, self.layout, recipe, schedule, **self.sizes)

    def _active(self) -> list[int]:
        return self.weights.any(1).nonzero()[:, 0].tolist()

    def _cross_predict(self, number: int, sample: Sample, steps: int) -> Answer:
        """An expert's answer for each run, from a fresh one that saw nothing of the run's fold."""
        parts = torch.zeros(len(Answer._fields), *sample.truth.shape)
        for fold in sample.fold.unique().tolist():
            expert = self._expert(number, steps)
            expert.learn(sample, fold)
            for part, values in zip(parts, expert.answer_sample(sample, fold), strict=True):
                part[sample.fold == fold] = values
        return Answer(*parts)

    def _answers(
        self, emissions: Tensor, forcing: Tensor, months: Tensor, cells: Cells, deviation: bool
    ) -> list[tuple[Tensor, Answer]]:
        asked = emissions, forcing, months, cells, deviation
        return self._blended([self.experts[n](*asked) for n in self._active()], months, cells)

    def _blended(
        self, each: list[list[Answer]], months: Tensor, cells: Cells
    ) -> list[tuple[Tensor, Answer]]:
        """The base run and the experts' blend, for each month."""
        base, weights = self.experts[0].base_outputs, self.weights[self._active()]
        return [
            (base[month][..., cells], _blend(answers, weights))
            for month, *answers in zip(months.tolist(), *each, strict=True)
        ]

    def _outputs(self, answers: list[tuple[Tensor, Answer]]) -> Tensor:
        outputs = [enforce_order_and_sign(base + each.change, self.base) for base, each in answers]
        return torch.stack(outputs, 1).flatten(2, 3)


def _blend(answers: list[Answer], weights: Tensor) -> Answer:
    if len(answers) == 1:
        return answers[0]
    pairs = list(zip(answers, weights[:, :, None, None], strict=True))
    change = sum((answer.change * weight for answer, weight in pairs), NOTHING)
    return Answer(change, sum((answer.deviation * weight for answer, weight in pairs), NOTHING))
