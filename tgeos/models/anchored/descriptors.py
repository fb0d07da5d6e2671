"""What the network is told about a cell, as standardised fields (month, descriptor, lat, lon)."""

import torch
from torch import Tensor

from tgeos.models.core import Base


def surroundings(base: Base) -> Tensor:
    """Weather, place and the base run's levels."""
    lat, lon = torch.meshgrid(base.lat, base.lon.deg2rad(), indexing="ij")
    place = torch.stack([lat, lon.sin(), lon.cos()]).expand(len(base.months), -1, -1, -1)
    levels = (5 * base.outputs / base.outputs.abs().nanmean((0, 2, 3), keepdim=True)).asinh()
    return standardised(torch.cat([base.meteorology, place, levels], 1))


def standardised(fields: Tensor) -> Tensor:
    """Zero mean and unit variance; zero where a value is missing or a field is constant."""
    anomaly = fields.double() - fields.double().nanmean((0, 2, 3), keepdim=True)
    deviation = anomaly.square().nanmean((0, 2, 3), keepdim=True).sqrt()
    return (anomaly / deviation).nan_to_num(0, 0, 0).float()
