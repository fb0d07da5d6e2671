"""From sources to the precursors that reach a cell. Everything here is linear in the emissions."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tgeos.models.core import Base, Cells

_MAX_FAMILIES = 12  # further ones share channels
_SIDES_KM = 1000.0  # the longest stride of a range that has a direction
_GRADIENT_KM = 400.0  # the stride nearest to this gives the gradient


def family_of_sources(base: Base) -> np.ndarray:
    """Which sources may share a channel. Uniform stand-ins for an inventory may not: only the
    response in each cell can tell where they lie."""
    uniform = base.emissions.amax((2, 3)).equal(base.emissions.amin((2, 3)))
    labels = range(len(base.families)) if base.factor_count and uniform else base.families
    return np.unique(labels, return_inverse=True)[1] % _MAX_FAMILIES


class Mixing(nn.Module):
    """Sources to a few channels: weight = exp(species' term + sector's term).

    A channel draws on one precursor family only, so that no species can stand in for another that
    the training runs happened to vary with it. A family of many species gets two channels.
    """

    members: Tensor
    species: Tensor
    sector: Tensor
    typical: Tensor  # each source's mean flux
    moved: Tensor  # the mean size of each source's changes in the training runs

    def __init__(self, base: Base) -> None:
        super().__init__()
        _, species = np.unique(base.species, return_inverse=True)
        _, sector = np.unique(base.sectors, return_inverse=True)
        group = family_of_sources(base)
        groups = np.unique(group)
        channels = np.repeat(groups, [1 + (len({*species[group == g]}) > 4) for g in groups])
        self.register_buffer("members", torch.tensor(group == channels[:, None]).float())
        self.register_buffer("species", torch.tensor(species))
        self.register_buffer("sector", torch.tensor(sector))
        self.register_buffer("typical", torch.ones(len(species)))
        self.register_buffer("moved", torch.ones(len(species)))
        self.by_species = nn.Parameter(0.2 * torch.randn(len(channels), len(set(base.species))))
        self.by_sector = nn.Parameter(torch.zeros(len(channels), len(set(base.sectors))))

    def forward(self) -> Tensor:
        """Weights (channel, source), scaled so that each channel's typical flux is one."""
        weights = (self.by_species[:, self.species] + self.by_sector[:, self.sector]).exp()
        # A source that never varied counts as those of its family that did.
        shares = self.members * self.moved / (self.members @ self.moved).clamp(min=1e-30)[:, None]
        usual = (shares * weights).sum(1, keepdim=True)
        weights = weights.where(self.moved > 0, usual + (usual == 0))
        present = self.members * (self.typical > 0)
        # Dividing in two steps keeps the squares in the gradient within float32.
        unit = (present * self.typical).amax(1, keepdim=True).clamp(min=1e-25)
        total = (weights * (present * self.typical / unit)).sum(1, keepdim=True)
        return weights * present / (total + 1e-12) / unit


def mix(weights: Tensor, emissions: Tensor) -> Tensor:
    """Emissions (source, row, column) as channels (channel, row, column)."""
    return (weights @ emissions.flatten(1)).unflatten(1, emissions.shape[1:])


class Layout(NamedTuple):
    """Where transport reads, in rows and columns. Range 0 is the cell's own emissions."""

    strides: list[list[int]]  # of the stencil that makes each further range
    sides: list[list[int]]  # a range that is also read on a cell's four sides, and how far off
    gradient: int  # which of `sides` gives the gradient

    @classmethod
    def reaching(cls, base: Base, reach_km: float, sided: int) -> Layout:
        """Strides that double from one cell, up to `reach_km` in all or half of the domain. At
        most `sided` of the ranges have a direction."""
        if base.grid.is_sites:
            return cls([], [[0, 0, 0]], 0)
        steps = np.array(base.grid.steps_km)
        farthest = min(reach_km / 2, (steps * base.grid.shape).max() / 4) / steps.min()
        km = steps.min() * 2.0 ** np.arange(-1, 1 + max(0, int(np.log2(farthest)))).clip(0)
        strides, offsets = (np.rint(k[:, None] / steps).clip(1).astype(int) for k in (km, km / 2))
        last = max(int(np.searchsorted(km, _SIDES_KM)) - 1, min(2, len(km) - 1))
        chosen = np.unique(np.linspace(0, last, sided).round().astype(int))
        gradient = int(np.abs(np.log(km[chosen] / _GRADIENT_KM)).argmin())
        return cls(strides.tolist(), np.c_[chosen, offsets[chosen]].tolist(), gradient)


def transport(
    fields: Tensor, layout: Layout, wraps: bool, cells: Cells, stencils: Tensor | None = None
) -> list[Tensor]:
    """Spread fields (…, row, column) ever further, and read each range and side at some cells.

    Each range blends the last with its neighbours, by ½, ¼, ¼ (the à trous scheme) or by
    `stencils` (range, axis, 3, row, column). What crosses the domain's edge is gone.
    """
    ranges = [fields]
    for index, strides in enumerate(layout.strides):
        for axis, stride in enumerate(strides):
            stencil = None if stencils is None else stencils[index, axis]
            fields = _Spread.apply(fields, stencil, axis - 2, stride, wraps and axis == 1)
        ranges.append(fields)

    def around(field: Tensor, offsets: list[int]) -> list[Tensor]:
        rows, columns = offsets
        return _neighbours(field, -2, rows, False) + _neighbours(field, -1, columns, wraps)

    reads = [_read(field, cells) for field in ranges]
    for index, *offsets in layout.sides:
        if isinstance(cells, slice):
            reads += [_read(side, cells) for side in around(ranges[index], offsets)]
        else:  # shifting the cells' numbers is far cheaper than shifting every map
            numbers = torch.arange(fields.shape[-2:].numel()).view(fields.shape[-2:]).to(cells)
            sides = torch.stack(around(numbers, offsets)).flatten(1)[:, cells]
            reads += _read(ranges[index], sides.flatten()).chunk(4, -1)
    return reads


def _read(fields: Tensor, cells: Cells) -> Tensor:
    flat = fields.flatten(-2)
    if isinstance(cells, slice):
        return flat[..., cells]
    return flat.gather(-1, cells.expand(*flat.shape[:-1], -1))


class _Spread(torch.autograd.Function):
    """Each cell blended with the two that lie `stride` cells before and after it.

    Its gradients are written out, since autograd would copy the whole maps for every stretch.
    """

    @staticmethod
    def forward(ctx: Any, fields: Tensor, stencil: Tensor | None, *along: Any) -> Tensor:
        ctx.along = along
        ctx.save_for_backward(fields if ctx.needs_input_grad[1] else None, stencil)
        return _blend(fields, stencil, _stretches(fields, *along))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (fields, stencil), by_stencil = ctx.saved_tensors, None
        stretches = _stretches(gradient, *ctx.along)
        if fields is not None:
            by_stencil = torch.zeros_like(stencil)
            for side, source, receptor in [(0, ..., ...), *stretches]:
                own = by_stencil[side][receptor]
                own += (fields[source] * gradient[receptor]).sum_to_size(own.shape)
        by_fields = _blend(gradient, stencil, stretches, backwards=True)
        return by_fields, by_stencil, None, None, None


def _stretches(fields: Tensor, dim: int, stride: int, wraps: bool) -> list[tuple[int, Any, Any]]:
    """The parts of a map that face each other: the stencil's side, the sources, the receptors."""
    size, rest = fields.shape[dim], [slice(None)] * (-1 - dim)
    stride = stride % size if wraps else min(stride, size)
    kept = size - stride
    pairs = [(slice(kept), slice(stride, size)), (slice(kept, size), slice(stride))]
    return [
        (side, (..., source, *rest), (..., receptor, *rest))
        for first, second in pairs[: 1 + wraps]
        for side, source, receptor in ((1, first, second), (2, second, first))
    ]


def _blend(
    fields: Tensor, stencil: Tensor | None, stretches: list, backwards: bool = False
) -> Tensor:
    blend = fields * (0.5 if stencil is None else stencil[0])
    for side, source, receptor in stretches:
        giving, taking = (receptor, source) if backwards else (source, receptor)
        if stencil is None:
            blend[taking].add_(fields[giving], alpha=0.25)
        else:
            blend[taking].addcmul_(fields[giving], stencil[side][receptor])
    return blend


def _neighbours(fields: Tensor, dim: int, shift: int, wraps: bool) -> list[Tensor]:
    """The fields `shift` cells before each cell, and after it. The edge repeats."""
    if wraps:
        return [fields.roll(shift, dim), fields.roll(-shift, dim)]
    size, shape = fields.shape[dim], list(fields.shape)
    shape[dim] = shift
    first, last = (fields.narrow(dim, end, 1).expand(shape) for end in (0, -1))
    padded = torch.cat([first, fields, last], dim)
    return [padded.narrow(dim, 0, size), padded.narrow(dim, 2 * shift, size)]
