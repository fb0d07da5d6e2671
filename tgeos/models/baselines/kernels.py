"""Source-receptor kernels that all cells share, after SHERPA (Pisoni et al. 2017)."""

from collections.abc import Sequence
from typing import Any

import torch
from scipy.optimize import nnls
from torch import Tensor

from tgeos.models.baselines.smoothed import Smoothed
from tgeos.models.core import Base, Settings

_PENALTY = 1e-6  # of a predictor's own square: it only keeps the equations solvable


class Kernels(Smoothed):
    """ΔC = Σ w · (a family's ΔE smoothed over one scale), for each month and output.

    w ≥ 0 for particulate matter. It is free for other targets, since NOx can lower ozone, and for
    the forcing. Each run counts alike, however small its changes.
    """

    def __init__(self, base: Base, scales_km: Sequence[float]) -> None:
        super().__init__(base, scales_km)
        months, outputs = base.outputs.shape[:2]
        self.register_buffer("weights", torch.zeros(months, *self.predictor_shape, outputs))

    @classmethod
    def settings(cls, profile: str, **options: Any) -> Settings:
        return {"scales_km": [10.0, 30.0, 70.0, 150.0, 350.0, 900.0, 3000.0]} | options

    def solve(self, predictors: Tensor, changes: Tensor) -> list[Tensor]:
        return shared_kernels(self, predictors, changes)

    def changes(self, predictors: Tensor, *learned: Tensor) -> Tensor:
        return predictors.flatten(2) @ learned[0].flatten(0, 1)


def shared_kernels(model: Smoothed, predictors: Tensor, changes: Tensor) -> list[Tensor]:
    """Weights (driver, scale, output), by non-negative least squares over all cells and runs."""
    terms, weights = predictors.flatten(2).double(), []
    size = terms.square().mean((0, 1)).sqrt()
    terms /= size.where(size > 0, 1)
    forcing = (model.uniform - model.base.factor_count * model.by_factor) * predictors.shape[3]
    identity, known = torch.eye(len(size)).to(terms), torch.empty(0).to(terms.device, torch.bool)
    for output, change in enumerate(changes.double().unbind(2)):
        if not known.equal(change.isfinite()):  # outputs with the same gaps share each run's sums
            known = change.isfinite()
            by_run = (terms * known[..., None]).mT @ terms
        weight = change.square().nanmean(1, keepdim=True).reciprocal().nan_to_num(0, 0)
        gram = (weight[..., None] * by_run).sum(0)
        cross = (change.nan_to_num() * weight).flatten() @ terms.flatten(0, 1)
        factor = torch.linalg.cholesky(gram + identity * (_PENALTY * gram.diagonal() + 1e-30))
        wanted = torch.linalg.solve_triangular(factor, cross[:, None], upper=False)[:, 0]
        positive = model.base.targets[output // len(model.base.stats)].upper().startswith("PM")
        free = identity[:, :forcing] if model.by_factor else identity[:, len(size) - forcing :]
        signs = torch.cat([identity, -(free if positive else identity)], 1)
        solution = nnls((factor.T @ signs).cpu(), wanted.cpu(), maxiter=100 * len(size))[0]
        weights.append(signs @ torch.from_numpy(solution).to(terms) / size.where(size > 0, 1))
    return [torch.stack(weights, 1).unflatten(0, model.predictor_shape).float()]
