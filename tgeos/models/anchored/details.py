"""Where, and in which sources, emissions change: what tells a regional cut from a national one."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from tgeos.models.core import Base
from tgeos.models.features.smoothing import family_members

BLOCKS = 5  # along each side of the domain


def in_blocks(emissions: Tensor) -> Tensor:
    """From (month, source, row, column) to means (source, block)."""
    return adaptive_avg_pool2d(emissions.mean(0), BLOCKS).flatten(1)


def details(base: Base, blocks: Tensor) -> Tensor:
    """Each family's flux in each block, and then each source's in the whole domain."""
    return torch.cat([(family_members(base).to(blocks) @ blocks).flatten(), blocks.mean(1)])


def detail_unit(base: Base, reference: Tensor) -> Tensor:
    """In this unit, a squared change is the relative one times the share of its family's flux."""
    members = family_members(base)
    totals = members @ reference.mean(1)
    whole = torch.cat([(BLOCKS**2 * totals).repeat_interleave(BLOCKS**2), totals @ members])
    unit = details(base, reference).sqrt() * whole.sqrt()
    return unit.where(unit > 0, torch.inf)
