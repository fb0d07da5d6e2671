"""The linear correction: a baseline, and the station summaries that the default model shares."""

import torch
import xarray as xr
from torch import nn

from tgeos.models.broadcasting.batches import Batch
from tgeos.models.training import History


def positions(reference: xr.Dataset) -> list[tuple[int, int]]:
    """Where each target stands among the observed variables and among the CTM's features."""
    variables, features = reference.indexes["variable"], reference.indexes["feature"]
    return [(variables.get_loc(name), features.get_loc(name)) for name in reference.target.values]


def fill(values: torch.Tensor, otherwise: torch.Tensor) -> torch.Tensor:
    return values.where(values.isfinite(), otherwise)


def same_hour(history: torch.Tensor) -> torch.Tensor:
    """For each of the 48 leads, the mean of whole past days at that hour of the day."""
    return history.unflatten(-1, (-1, 24)).nanmean(-2).tile(2)


def clock(batch: Batch) -> torch.Tensor:
    """The hour of the day as two harmonics: (issue, place, lead, 4)."""
    angle = batch.hour[:, None, :, None] * torch.tensor([1, 2]) * torch.pi / 12
    return torch.cat([angle.sin(), angle.cos()], -1).expand(*batch.ctm.shape[:3], -1)


def interpolate(values: torch.Tensor, distance: torch.Tensor) -> torch.Tensor:
    """The 1/d² mean of the sources' values (issue, source, lead) at each place; NaN if none."""
    weights = distance.clamp(min=0.1) ** -2 * distance.isfinite()
    return weights @ values.nan_to_num() / (weights @ values.isfinite().float())


def ridge(inputs: torch.Tensor, wanted: torch.Tensor, penalty: float) -> torch.Tensor:
    """Coefficients from the rows where `wanted` is known, shrunk in each input's own scale."""
    known = wanted.isfinite()
    x, y = inputs[known].double(), wanted[known].double()
    gram = x.T @ x
    return torch.linalg.solve(gram + torch.diag(penalty * gram.diag() + 1e-9), x.T @ y).float()


class Linear(nn.Module):
    """Regression on the CTM, its recent same-hour bias, yesterday's observations and the hour."""

    def __init__(self, reference: xr.Dataset) -> None:
        super().__init__()
        self.positions = positions(reference)
        self.coefficients = nn.Parameter(torch.zeros(len(self.positions), 8), requires_grad=False)

    def inputs(self, batch: Batch) -> torch.Tensor:
        """(issue, place, lead, target, input)"""
        columns = []
        for variable, feature in self.positions:
            obs, ctm = batch.obs[..., variable], batch.ctm[..., feature]
            bias = interpolate(same_hour(batch.past_ctm[..., feature] - obs), batch.distance)
            yesterday = interpolate(same_hour(obs[..., -24:]), batch.distance)
            own = [ctm, bias.nan_to_num(), fill(yesterday, ctm), torch.ones_like(ctm)]
            columns.append(torch.cat([torch.stack(own, -1), clock(batch)], -1))
        return torch.stack(columns, -2)

    def forward(self, batch: Batch) -> torch.Tensor:
        return (self.inputs(batch) * self.coefficients).sum(-1)

    def fit(self, training: Batch, validation: Batch) -> History:
        # Each station is fitted from the others, as a place without a monitor will be forecast.
        apart = training.distance.clone().fill_diagonal_(torch.inf)
        inputs = self.inputs(training._replace(distance=apart))
        for target, row in enumerate(self.coefficients):
            row.copy_(ridge(inputs[..., target, :], training.truth[..., target], 1e-6))
        return []
