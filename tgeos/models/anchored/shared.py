"""The expert that is a shared network, with each cell's own regression."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgeos.models.anchored import local
from tgeos.models.anchored.descriptors import count_descriptors, describe_places
from tgeos.models.anchored.expert import NOTHING, Answer, Expert
from tgeos.models.anchored.learning import Lessons, Schedule, teach
from tgeos.models.anchored.network import Context, Form, Network, Response
from tgeos.models.anchored.sample import Sample
from tgeos.models.anchored.transport import Layout, mix, transport
from tgeos.models.anchored.winds import WindLessons
from tgeos.models.core import EVERY_CELL, Base, Cells
from tgeos.models.training import History

_LEAST_TERMS, _RUNS_A_TERM = 6, 9  # a cell's regression gets more terms as the runs grow
_PLACES_KEPT = 200_000  # at most, whose contexts or regressions' sums are in memory at once
_RUNS_FOR_WINDS = 16
_WIND_STEPS, _WIND_CELLS, _WIND_RATE = 0.4, 2.5, 0.4  # times the first schedule's
# Whole maps are slow: the steps times the cells are limited, and too few steps would do harm.
_WIND_BUDGET, _LEAST_WIND_STEPS = 1e7, 300


class Recipe(NamedTuple):
    form: Form
    unit: str  # of a cell's changes: as the "base" run, as the training "runs" changed, or "even"
    exponent: float  # β at the start


class NetworkExpert(Expert):
    stored = ("scale", "forcing_scale", "reference", "stencils", *local.Regression._fields)
    scale: Tensor  # (month, target, stat, cell): the unit of change
    forcing_scale: Tensor
    reference: Tensor  # (month, channel, row, column): the emissions that changes are measured by
    fading: Tensor  # see `local.Regression.deviation`
    coefficients: Tensor
    root: Tensor
    spread: Tensor
    stencils: Tensor  # (month, range, axis, 3, row, column), in proportion; empty if plain

    def __init__(
        self, base: Base, layout: Layout, recipe: Recipe, schedule: Schedule, **sizes: int
    ) -> None:
        super().__init__(base)
        self.layout, self.recipe, self.schedule = layout, recipe, schedule
        self.register_buffer("fading", torch.tensor(0.3))
        self._months_kept = max(_PLACES_KEPT // base.grid.size, 1)
        self.network = Network(base, layout, recipe.form, count_descriptors(base), **sizes)

    def learn(self, sample: Sample, without: int | None) -> History:
        network, runs = self.network, sample.runs_without(without)
        forcing = sample.forcing[runs, : len(self.base.forcing) - self.base.factor_count]
        self.forcing_scale = forcing.abs().amax(0).where(forcing.any(0), torch.inf)
        self.scale = self._unit(sample.mean_square(without))
        moved = sample.moved[runs]
        network.mixing.typical = sample.reference.mean((0, 2, 3))
        network.mixing.moved = (moved / moved.sum(1, keepdim=True).clamp(min=1e-30)).mean(0)
        network.varied[:, 0] = network.mixing.members @ network.mixing.moved > 0
        network.terms = min(network.terms, _LEAST_TERMS + len(sample.others) // _RUNS_A_TERM)
        network.exponent.data.fill_(self.recipe.exponent)
        descriptors = describe_places(self.base, self.scale)
        self._lessons = Lessons(sample, self.scale, descriptors, self.forcing_scale)
        with torch.no_grad():
            network.balance(*self._lessons.inputs(network, runs, self._lessons.draw(512)))
        return teach(network, self._lessons, runs, self.schedule)

    @torch.no_grad()
    def answer_sample(self, sample: Sample, fold: int | None) -> Answer:
        lessons, network = self._lessons, self.network
        train, test = sample.runs_without(fold), sample.runs_of(fold)
        parts = torch.empty(len(Answer._fields), len(test), *sample.truth.shape[1:])
        for places in torch.arange(len(sample.cells)).split(1 + 4000 // len(train)):
            seen = network(*lessons.inputs(network, train, places))
            asked = seen if fold is None else network(*lessons.inputs(network, test, places))
            regression = local.regress(*local.moments(seen, lessons.wanted(train, places)))
            change, deviation = regression.change(asked), regression.deviation(asked, self.fading)
            parts[..., places] = torch.stack([change, deviation])
        return Answer(*parts * lessons.unit)

    @torch.no_grad()
    def finish(self, sample: Sample) -> None:
        maps = self._lessons.maps
        del self._lessons
        weights = self.network.mixing()
        self.reference = torch.stack([mix(weights, month) for month in sample.reference])
        if len(sample.others) >= _RUNS_FOR_WINDS and self.layout.strides:
            self._learn_winds(sample, weights, maps)
        self.prepare()
        batches = torch.arange(len(self.scale)).split(self._months_kept)
        fits = [fit for months in batches for fit in self._regress(sample, months.tolist())]
        self.coefficients, self.root, self.spread = map(torch.stack, zip(*fits, strict=True))

    @torch.no_grad()
    def prepare(self) -> None:
        self._contexts: dict[int, Context] = {}
        self.mixing = self.network.mixing()
        if len(self.coefficients):
            self.network.terms = self.coefficients.shape[2]
        self._anchors = [mix(self.mixing, month.to(self.scale)) for month in self.base.emissions]
        self._stencils = self.stencils / self.stencils.sum(3, True) if len(self.stencils) else None
        self._descriptors = describe_places(self.base, self.scale).flatten(2)

    def forward(
        self, emissions: Tensor, forcing: Tensor, months: Tensor, cells: Cells, deviation: bool
    ) -> list[Answer]:
        return [
            self.respond(self._reaching(fluxes, month, cells), forcing, month, cells, deviation)
            for fluxes, month in zip(emissions.unbind(1), months.tolist(), strict=True)
        ]

    def arriving(self, change: Tensor, month: int, cells: Cells) -> Tensor:
        """The network's signals, from the channels' changes (run, channel, row, column)."""
        transported = self._transport(change, month, cells)
        return self.network.signals(transported, self._context(month).at(cells))

    def respond(
        self, arriving: Tensor, forcing: Tensor, month: int, cells: Cells, deviation: bool = False
    ) -> Answer:
        response = self._response(arriving, forcing, month, cells)
        stored = self.coefficients, self.root, self.spread
        coefficients, root, spread = (part[month][..., cells] for part in stored)
        regression = local.Regression(coefficients.float(), root, spread)
        unit = self.scale[month][..., cells]
        sigma = regression.deviation(response, self.fading) * unit if deviation else NOTHING
        return Answer(regression.change(response) * unit, sigma)

    def _learn_winds(self, sample: Sample, mixing: Tensor, descriptors: Tensor) -> None:
        first = self.schedule
        steps = int(min(_WIND_STEPS * first.steps, _WIND_BUDGET / self.base.grid.size))
        if steps < _LEAST_WIND_STEPS:
            return
        schedule = Schedule(steps, int(_WIND_CELLS * first.cells), _WIND_RATE * first.learning_rate)
        plain = sample, self.scale, descriptors, self.forcing_scale
        lessons = WindLessons(mixing, self.reference, self.layout, *plain)
        self.network.mixing.requires_grad_(False)
        with torch.enable_grad():
            teach(self.network, lessons, sample.runs_without(None), schedule)
        stencils = torch.stack([lessons.stencils(month) for month in range(len(self.scale))])
        self.stencils = (255 * stencils).round().byte()  # to keep the file small

    def _regress(self, sample: Sample, months: list[int]) -> list[list[Tensor]]:
        """Some months' regressions, from one pass over the runs, in half precision for the file."""
        sums: dict[int, list[Tensor]] = {}
        for run, (emissions, change) in zip(sample.others, sample.read(), strict=True):
            forcing = sample.runs.forcing[None, run]
            for month in months:
                arriving = self._reaching(emissions[None, month], month, EVERY_CELL)
                response = self._response(arriving, forcing, month, EVERY_CELL)
                moments = local.moments(response, change[None, month] / self.scale[month])
                for moment, earlier in zip(moments, sums.get(month, []), strict=False):
                    moment += earlier
                sums[month] = moments
        return [[part.half() for part in local.regress(*each)] for each in sums.values()]

    def _reaching(self, emissions: Tensor, month: int, cells: Cells) -> Tensor:
        mixed = torch.stack([mix(self.mixing, run) for run in emissions])
        return self.arriving(mixed - self._anchors[month], month, cells)

    def _response(self, arriving: Tensor, forcing: Tensor, month: int, cells: Cells) -> Response:
        forcing = (forcing - self.base.forcing.to(forcing))[:, : len(self.forcing_scale)]
        return self.network(arriving, forcing / self.forcing_scale, self._context(month).at(cells))

    @torch.no_grad()
    def _context(self, month: int) -> Context:
        if month not in self._contexts:
            if len(self._contexts) >= self._months_kept:
                self._contexts.clear()
            reference = self._transport(self.reference[month], month, EVERY_CELL)
            self._contexts[month] = self.network.context_of(reference, self._descriptors[month])
        return self._contexts[month]

    def _transport(self, fields: Tensor, month: int, cells: Cells) -> list[Tensor]:
        stencils = None if self._stencils is None else self._stencils[month]
        return transport(fields, self.layout, self.base.grid.wraps, cells, stencils)

    def _unit(self, square: Tensor) -> Tensor:
        """Each output's unit of change, whose mean square is that of the runs' changes."""
        known = self.base_outputs.isfinite()
        overall = square.where(known, torch.nan).nanmean((0, 2, 3), keepdim=True).nan_to_num()
        shape = self.base_outputs.abs()
        if self.recipe.unit == "runs":
            shape = (square + 0.1 * square.mean(2, keepdim=True)).sqrt()
        if self.recipe.unit == "even":
            shape = shape.nanmean(3, keepdim=True).expand_as(shape)
        floor = 0.01 if self.recipe.unit == "runs" else 0.2
        shape = (shape / shape.nanmean((0, 2, 3), keepdim=True)).nan_to_num(1) + floor
        return (
            shape * (overall.clamp(min=1e-20) / shape.square().mean((0, 2, 3), keepdim=True)).sqrt()
        )
