"""What the shared network misses in each cell, as a small Bayesian regression over the runs."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgeos.models.anchored.network import Response

_LEAST_MISFIT = 0.02  # keeps a cell that happens to fit exactly from claiming certainty


class Fit(NamedTuple):
    """Each is (target, …, cell)."""

    coefficients: Tensor  # by basis and statistic
    root: Tensor  # the lower triangle of the root of the coefficients' covariance
    spread: Tensor  # by statistic: the unit of the standard deviation
    errors: Tensor  # by run and statistic, each run left out in turn with its likes
    z: Tensor  # those errors over the standard deviations that would have been stated


def variance(response: Response) -> Tensor:
    return response.noise.square().sum(2) + 1e-5


def held_out_loss(response: Response, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The errors (run, target, stat, cell) when each run is left out of its cell's regression,
    and the regression's negative log evidence. Both are differentiable, and closed in form."""
    basis, residual, weight = _whitened(response, truth)
    runs = len(truth)
    kernel = (basis @ basis.mT).double() + torch.eye(runs, device=basis.device)
    factor = torch.linalg.cholesky_ex(kernel)[0]
    inverse = torch.cholesky_inverse(factor).float()
    dual = inverse @ residual
    errors = (dual / inverse.diagonal(dim1=-2, dim2=-1)[..., None]).permute(2, 0, 3, 1)
    misfit = (dual * residual).sum(-2).clamp(min=0) + _LEAST_MISFIT
    log_det = 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1) - 2 * weight.log().sum((0, 2))
    evidence = ((runs + 2) * misfit.log().mean() + log_det.float().mean()) / runs
    return errors / weight * truth.isfinite(), evidence


def fit(response: Response, truth: Tensor) -> Fit:
    basis, residual, weight = (part.double() for part in _whitened(response, truth))
    runs, rank = basis.shape[-2:]
    identity = torch.eye(rank).to(basis)
    factor = torch.linalg.cholesky(basis.mT @ basis + identity)
    root = torch.linalg.solve_triangular(factor, identity, upper=False)
    rotated = basis @ root.mT
    coefficients = root.mT @ (rotated.mT @ residual)
    left = residual - basis @ coefficients
    misfit = (left * residual).sum(-2, keepdim=True) + _LEAST_MISFIT

    groups = _with_their_likes(residual)
    members, group_left = rotated[:, :, groups], left[:, :, groups]
    inflation = torch.linalg.inv(torch.eye(groups.shape[1]).to(basis) - members @ members.mT)
    missed = inflation @ group_left
    others = (misfit - (missed * group_left).sum(-2)).clamp(min=_LEAST_MISFIT)
    variances = inflation[..., 0, :1] * others / max(runs - groups.shape[1], 1)
    errors, z = (
        -missed[..., 0, :] / weight.permute(1, 3, 0, 2),
        missed[..., 0, :] / variances.sqrt(),
    )
    missing = truth.isnan().permute(1, 3, 0, 2)
    parts = (
        coefficients,
        root[(..., *torch.tril_indices(rank, rank))],
        (misfit[..., 0, :] / runs).sqrt(),
        errors.masked_fill(missing, torch.nan),
        z.masked_fill(missing, torch.nan),
    )
    return Fit(*(part.movedim(1, -1).float() for part in parts))


def predicted_change(response: Response, coefficients: Tensor) -> Tensor:
    """The network's change plus the regression's: (run, target, stat, cell)."""
    change = response.change.clone()
    for index in range(coefficients.shape[1]):
        change.addcmul_(response.basis[:, :, index, None], coefficients[:, index])
    return change


def deviation(response: Response, root: Tensor) -> Tensor:
    """One run's standard deviation (target, 1, cell), in units of `Fit.spread`. It grows in
    directions that the training runs left open."""
    basis = response.basis[0]
    rows = root.split(list(range(1, basis.shape[1] + 1)), 1)
    unknown = sum((row * basis[:, : row.shape[1]]).sum(1).square() for row in rows)
    return (variance(response)[0] + unknown).sqrt()[:, None]


def _whitened(response: Response, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Basis and residual as (target, cell, run, …), weighted so that the noise is one."""
    weight = variance(response).rsqrt()[:, :, None]
    basis = response.basis * weight * truth.isfinite().any(2, keepdim=True)
    residual = (truth - response.change).nan_to_num() * weight
    return basis.permute(1, 3, 0, 2), residual.permute(1, 3, 0, 2), weight


def _with_their_likes(residual: Tensor) -> Tensor:
    """Each run, then up to two whose residuals resemble its own: other years of its pathway, say.
    Left in, they would make the run look easier to predict than a new one is."""
    by_run = residual.movedim(2, 0).flatten(1)
    unit = torch.nn.functional.normalize(by_run)
    likeness = (unit @ unit.T).abs().fill_diagonal_(2)
    return likeness.topk(min(3, 1 + len(unit) // 6)).indices
