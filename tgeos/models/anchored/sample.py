"""The training runs at a sample of places, transported once, so that refitting is cheap."""

from collections.abc import Iterable, Iterator

import torch
from einops import rearrange
from torch import Tensor

from tgeos.models.anchored.details import BLOCKS, in_blocks
from tgeos.models.anchored.transport import Layout, family_of_sources, mix, transport
from tgeos.models.core import Base, Runs
from tgeos.models.features.smoothing import overall_changes

_COMPONENTS = 16  # at most, of one family's sources
_VALUES = 4e8  # at most, in the sample's transported changes
_FEW_GROUPS = 5  # with fewer groups of runs than this, each is a fold


class Sample:
    """A place is a cell in one month. The base run is not among the runs: all are changes from it.

    The runs are read twice, one at a time: to choose the places, and to take the sample.
    """

    truth: Tensor  # (run, target, stat, place)
    changes: Tensor  # (place, run, range or side, component): the emissions', transported
    levels: Tensor  # (place, range or side, component): the reference emissions, transported
    reference: Tensor  # the base run's emissions, or the runs' mean size where that is greater
    moved: Tensor  # (run, source): the mean size of the change
    overall: Tensor  # (run, input): see `overall_changes`
    by_block: Tensor  # (run, source, block): the mean change
    chance: Tensor  # (place,): of being in the sample
    size: Tensor  # (place,): how much it changes

    def __init__(self, runs: Runs, base: Base, layout: Layout, places: int, folds: int) -> None:
        self.runs, self.base = runs, base
        self.others = [run for run in range(len(runs.emissions)) if run != runs.base_index]
        self.forcing = runs.forcing[self.others] - base.forcing
        groups = torch.tensor(runs.groups)[self.others].unique(return_inverse=True)[1]
        if not groups.any():
            groups = torch.arange(len(groups))
        self.fold = groups if groups.max() + 1 < _FEW_GROUPS else groups % folds
        self.components = _principal_components(self._survey(), base)
        reads = len(layout.strides) + 1 + 4 * len(layout.sides)
        size = len(runs.emissions) * reads * len(self.components)
        self._choose(min(places, int(_VALUES / size)))

        def transported(emissions: Iterable[Tensor]) -> Tensor:
            parts = []
            for month, fields in enumerate(emissions):
                cells = self.cells[self.months == month]
                mixed = mix(self.components, fields)
                parts.append(torch.stack(transport(mixed, layout, base.grid.wraps, cells)))
            return rearrange(torch.cat(parts, -1), "read part place -> place read part")

        self.levels = transported(self.reference)
        self.changes = torch.empty(
            len(self.cells), len(self.others), *self.levels.shape[1:], dtype=torch.bfloat16
        )
        self.truth = torch.empty(
            len(self.others), len(base.targets), len(base.stats), len(self.cells)
        )
        for run, (emissions, change) in enumerate(self.read()):
            self.changes[:, run] = transported(
                month - anchor for month, anchor in zip(emissions, base.emissions, strict=True)
            )
            self.truth[run] = self.at_places(change)

    def read(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each run's emissions, and its targets' changes (month, target, stat, cell)."""
        for run in self.others:
            change = (self.runs.targets[run] - self.base.outputs).flatten(2)
            yield self.runs.emissions[run], change.unflatten(1, (len(self.base.targets), -1))

    def runs_without(self, fold: int | None) -> Tensor:
        return (self.fold != (-1 if fold is None else fold)).nonzero()[:, 0]

    def runs_of(self, fold: int | None) -> Tensor:
        return self.runs_without(None) if fold is None else (self.fold == fold).nonzero()[:, 0]

    def blocks(self) -> Tensor:
        """Which part of the domain each place lies in. Each site is a part."""
        if self.base.grid.is_sites:
            return self.cells
        rows, columns = self.base.outputs.shape[2:]
        row, column = self.cells // columns, self.cells % columns
        return BLOCKS * (BLOCKS * row // rows) + BLOCKS * column // columns

    def at_places(self, field: Tensor) -> Tensor:
        """From (month, …, cell) to (…, place)."""
        return field[self.months, ..., self.cells].movedim(0, -1)

    def mean_square(self, without: int | None) -> Tensor:
        """Each output's mean square change (month, target, stat, cell), without one fold."""
        square, count = self._squares.sum(0) - (0 if without is None else self._squares[without])
        return square.clamp(min=0) / count.clamp(min=1)

    def _survey(self) -> Tensor:
        """Take the runs' statistics, and return the second moments of their sources' changes."""
        base = self.base
        # Made ahead: small tensors that outlive each run's large ones would keep their memory.
        self.overall = overall_changes(base, base.emissions, base.forcing).repeat(
            len(self.others), 1
        )
        self.moved = torch.empty(len(self.others), len(base.species))
        self.by_block = torch.empty(*self.moved.shape, BLOCKS**2)
        shape = (len(base.months), len(base.targets), len(base.stats), base.grid.size)
        self._squares = torch.zeros(int(self.fold.max()) + 1, 2, *shape)
        size, moments = torch.zeros_like(base.emissions), torch.tensor(0.0)
        for run, (emissions, change) in enumerate(self.read()):
            square, count = self._squares[self.fold[run]]
            square += change.nan_to_num().square()
            count += change.isfinite()
            for total, month in zip(size, emissions, strict=True):
                total += month.abs()
            departure = emissions - base.emissions
            self.overall[run] = overall_changes(
                base, departure, self.runs.forcing[self.others[run]]
            )
            self.by_block[run] = in_blocks(departure)
            moments = moments + _second_moments(departure)
            self.moved[run] = departure.abs_().mean((0, 2, 3))
            del departure, emissions  # before the next run is read
        self.reference = size.div_(len(self.others)).clamp_(min=base.emissions)
        # A factor is relative already, a total is to its reference, a forcing to its range.
        unit = overall_changes(base, self.reference, base.forcing + 1)
        drivers = len(base.forcing) - base.factor_count
        unit[:drivers] = 2 * self.forcing[:, :drivers].abs().amax(0)
        self.overall_unit = unit.where(unit > 0, torch.inf)
        return moments + _second_moments(self.reference)

    def _choose(self, places: int) -> None:
        """Take places with a chance that grows with how much they change."""
        square = self.mean_square(None)
        size = (square / square.mean((0, 2, 3), keepdim=True)).nan_to_num().mean((1, 2)).sqrt()
        known = self._squares[:, 1].any((0, 2, 3))
        size = (size / size[known].mean()).nan_to_num().add(0.2) * known
        chance = (size * places / size.sum()).clamp(max=1) if places < known.sum() else 1.0 * known
        self.months, self.cells = (torch.rand_like(chance) < chance).nonzero().T
        self.size, self.chance = self.at_places(size), self.at_places(chance)


def _second_moments(emissions: Tensor) -> Tensor:
    by_source = (
        month.flatten(1)[:, :: 1 + month[0].numel() // 20_000].double() for month in emissions
    )
    return sum((month @ month.T for month in by_source), torch.tensor(0.0))


def _principal_components(moments: Tensor, base: Base) -> Tensor:
    """Orthonormal rows (component, source) that hold most of each family's changes."""
    families, rows = torch.tensor(family_of_sources(base)), []
    for members in families == families.unique()[:, None]:
        vectors = torch.linalg.eigh(moments[members][:, members])[1][:, -_COMPONENTS:]
        rows.append(vectors.T.float() @ torch.eye(len(members))[members])
    return torch.cat(rows)
