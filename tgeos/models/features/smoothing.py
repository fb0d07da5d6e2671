"""Each precursor family's emissions, averaged over growing distances."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tgeos.models.core import Base, as_tensor

KM_PER_DEGREE = 111.2


def family_members(base: Base) -> Tensor:
    """(family, source), 1 where the source is of the family."""
    names = sorted(set(base.families))
    return torch.tensor([[family == name for family in base.families] for name in names]).float()


class FamilySmoother(torch.nn.Module):
    """From (map, source, row, column) to (map, family, scale, row, column). Sites stay as they are.

    The sum over a family is only a predictor, so it does not matter that particle species overlap.
    """

    members: Tensor
    rows: Tensor
    columns: Tensor

    def __init__(self, base: Base, scales_km: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("members", family_members(base), persistent=False)
        for name, apart in zip(("rows", "columns"), _distances_km(base), strict=True):
            weights = (-0.5 * (apart / torch.tensor(scales_km)[:, None, None]) ** 2).softmax(-1)
            # Times a flux, a smaller weight would be a slow denormal number.
            self.register_buffer(name, weights.where(weights > 1e-6, 0), persistent=False)

    def forward(self, emissions: Tensor) -> Tensor:
        maps = (self.members @ emissions.flatten(2)).unflatten(2, emissions.shape[2:])
        return self.rows @ maps[:, :, None] @ self.columns.mT


def _distances_km(base: Base) -> list[Tensor]:
    """Between rows, and between columns, the short way round the globe."""
    grid = base.grid
    if grid.is_regular:
        lat, lon = as_tensor(grid.lat[:, 0]), as_tensor(grid.lon[0])
        north, east = ((axis[:, None] - axis + 180) % 360 - 180 for axis in (lat, lon))
        return [KM_PER_DEGREE * north, KM_PER_DEGREE * east * lat.deg2rad().cos().mean()]
    steps = (1e9, 1e9) if grid.is_sites else grid.steps_km
    axes = [step * torch.arange(n) for step, n in zip(steps, base.outputs.shape[2:], strict=True)]
    return [axis[:, None] - axis for axis in axes]


def overall_changes(base: Base, emissions: Tensor, forcing: Tensor) -> Tensor:
    """A scenario in a few numbers: its change in the forcing, then in its factors or, if it has
    none, in each family's total. `emissions` are needed only then, as changes from the base run."""
    if base.factor_count:
        return forcing - base.forcing.to(forcing)
    totals = family_members(base).to(emissions) @ emissions.mean((0, 2, 3))
    return torch.cat([forcing - base.forcing.to(forcing), totals])
