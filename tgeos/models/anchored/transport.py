"""From sources to the precursors that reach a cell. Everything here is linear in the emissions."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tgeos.data.sources import family
from tgeos.models.core import Base, Cells

DILATIONS = (1, 1, 2, 4, 8, 12)  # in cells: together they reach 28
RANGES = len(DILATIONS) + 1
_SIDE_RANGE, _SIDE_CELLS = 3, 3
_MAX_FAMILIES = 12  # further ones share channels


class Carried(NamedTuple):
    ranges: list[Tensor]  # (…, channel, cell), from the cell's own emissions to the farthest spread
    sides: Tensor  # (side, …, axis, channel, cell)


class Mixing(nn.Module):
    """Sources to a few channels, with positive weights that are species × sector.

    A channel draws on one precursor family only, so that no species can stand in for another that
    the training runs happened to vary with it. A family of many species gets two channels.
    """

    members: Tensor
    species: Tensor
    sector: Tensor
    typical: Tensor  # each source's mean flux

    def __init__(self, base: Base) -> None:
        super().__init__()
        _, species = np.unique(base.species, return_inverse=True)
        _, sector = np.unique(base.sectors, return_inverse=True)
        _, group = np.unique([family(name) for name in base.species], return_inverse=True)
        group %= _MAX_FAMILIES
        groups = np.unique(group)
        channels = np.repeat(groups, [1 + (len({*species[group == g]}) > 4) for g in groups])
        self.register_buffer("members", torch.tensor(group == channels[:, None]).float())
        self.register_buffer("species", torch.tensor(species))
        self.register_buffer("sector", torch.tensor(sector))
        self.register_buffer("typical", torch.ones(len(species)))
        self.by_species = nn.Parameter(0.3 * torch.randn(len(channels), species.max() + 1))
        self.by_sector = nn.Parameter(torch.zeros(len(channels), sector.max() + 1))

    def weights(self) -> Tensor:
        """(channel, source), scaled so that each channel's typical flux is one."""
        weights = (self.by_species[:, self.species] + self.by_sector[:, self.sector]).exp()
        varied = self.members * (self.typical > 0)
        # Dividing in two steps keeps the squares in the gradient within float32.
        unit = (varied * self.typical).amax(1, keepdim=True).clamp(min=1e-25)
        total = (weights * (varied * self.typical / unit)).sum(1, keepdim=True)
        return weights * varied / (total + 1e-12) / unit


def mix(weights: Tensor, emissions: Tensor) -> Tensor:
    """Emissions (source, lat, lon) as channels (channel, lat, lon)."""
    return (weights @ emissions.flatten(1)).unflatten(1, emissions.shape[1:])


def carry(fields: Tensor, attention: Tensor, wraps: bool, cells: Cells) -> Carried:
    """Spread fields (…, lat, lon) ever further, and read them off at some cells.

    `attention` is (stage, axis, 3, lat, lon): what a cell takes from itself and from either side.
    """
    stages = [fields]
    for dilation, (meridional, zonal) in zip(DILATIONS, attention, strict=True):
        fields = _Blend.apply(fields, meridional, -2, dilation, False)
        fields = _Blend.apply(fields, zonal, -1, dilation, wraps)
        stages.append(fields)
    around = _around(*fields.shape[-2:], wraps, fields.device)[..., cells]
    sides = stages[_SIDE_RANGE].flatten(-2).flatten(0, -2).index_select(1, around.flatten())
    sides = sides.view(*fields.shape[:-2], *around.shape)
    ranges = [stage.flatten(-2)[..., cells] for stage in stages]
    return Carried(ranges, sides.movedim((-3, -2), (-3, 0)))


@cache
def _around(height: int, width: int, wraps: bool, device: torch.device) -> Tensor:
    """The index (axis, side, cell) of the cell some way off on each side of each cell."""
    rows, columns = torch.arange(height)[:, None], torch.arange(width)
    steps = torch.tensor([-_SIDE_CELLS, _SIDE_CELLS])[:, None, None]
    across = (columns + steps) % width if wraps else (columns + steps).clamp(0, width - 1)
    along = (rows + steps).clamp(0, height - 1)
    return torch.stack([along * width + columns, rows * width + across]).flatten(2).to(device)


class _Blend(torch.autograd.Function):
    """A three-point stencil along one axis, worked in place: autograd would copy every slice."""

    @staticmethod
    def forward(ctx: Any, fields: Tensor, weights: Tensor, *geometry: Any) -> Tensor:
        ctx.save_for_backward(fields, weights)
        ctx.neighbours = _neighbours(fields.shape, *geometry)
        blended = fields * weights[0]
        for side, to, origin in ctx.neighbours:
            blended[to].addcmul_(fields[origin], weights[side][to])
        return blended

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (fields, weights) = grads, ctx.saved_tensors
        by_fields, by_weights = grad * weights[0], torch.zeros_like(weights)
        leading = tuple(range(grad.ndim - 2))
        by_weights[0] = (grad * fields).sum(leading)
        for side, to, origin in ctx.neighbours:
            by_fields[origin].addcmul_(grad[to], weights[side][to])
            by_weights[side][to] = (grad[to] * fields[origin]).sum(leading)
        return by_fields, by_weights, None, None, None


def _neighbours(shape: torch.Size, axis: int, shift: int, wraps: bool) -> list[tuple]:
    """For each side: its index, the cells that have a neighbour there, and those neighbours."""
    size = shape[axis]

    def ends(length: int) -> list[tuple]:
        parts = slice(0, length), slice(size - length, size)
        return [(..., part, *[slice(None)] * (-1 - axis)) for part in parts]

    shift = shift % size if wraps else min(shift, size)
    (head, tail), (first, last) = ends(size - shift), ends(shift)
    across_the_seam = [(1, first, last), (2, last, first)] if wraps else []
    return [(1, tail, head), (2, head, tail), *across_the_seam]
