"""Intervals, calibrated on runs that no part of a model has seen.

With a model's own standard deviation σ and its predicted change Δ, half an interval is

    z(p) √((c ν^γ σ)² + (ρ Δ)²)

ν is the request's novelty, c makes up for the final model's closer fit to its runs than the folds',
ρ gives the held-out runs the best interval score, and z(p) holds the share p of their errors.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

_PROBABILITIES = torch.linspace(0, 1, 201)
_RELATIVE = torch.logspace(-2.5, 0.5, 13)  # the values of ρ that are tried
_NOMINAL = 0.9  # the probability at which they are judged
_DRAWS = 50_000
_NOVELTY_POWER, _CLOSER_FIT_POWER = 0.7, 0.7
_FAMILIAR = 10.0  # one run in a direction leaves it 1 / (1 + this) of its variance
_DOUBTED_RUNS = 6  # so few cannot show that errors cancel in a region, and more only in part


class HeldOut(NamedTuple):
    """The folds' answers for the runs that they had not seen."""

    change: Tensor  # (run, target, stat, place)
    deviation: Tensor
    truth: Tensor
    overall: Tensor  # (run, input): each run's relative changes, in a few numbers
    fold: Tensor  # (run,)
    weight: Tensor  # (place,): how many places each stands for
    block: Tensor  # (place,): the part of the domain that it lies in


class Calibration(nn.Module):
    """Until it is fitted, which takes two runs, a 90 % interval is about as wide as the change."""

    quantiles: Tensor  # z, (target, probability)
    relative: Tensor  # ρ, (target, 1, 1)
    inflation: Tensor  # c
    power: Tensor  # γ
    unexplored: Tensor  # (input, input)
    regional: Tensor  # (target,): the share of the held-out errors that is left in a region's mean

    def __init__(self, targets: int, inputs: int) -> None:
        super().__init__()
        laplace = -(1 - _PROBABILITIES.clamp(max=0.999)).log()
        self.register_buffer("quantiles", laplace.repeat(targets, 1))
        for name, value in {"relative": 0.4, "inflation": 1.0, "power": 0.0}.items():
            self.register_buffer(name, torch.full((targets, 1, 1), value))
        self.register_buffer("unexplored", torch.eye(inputs))
        self.register_buffer("regional", torch.ones(targets))

    def fit(self, runs: HeldOut, final: Tensor, learned: Tensor) -> None:
        """`final` is the final model's σ for the same runs. `learned` (target,) is the share of σ
        that networks give: a Gaussian process knows its own novelty, and does not overfit."""
        self.power = _NOVELTY_POWER * learned[:, None, None]
        sizes = [(each * runs.weight).nansum((0, 2, 3)) + 1e-30 for each in (runs.deviation, final)]
        closer = (sizes[0] / sizes[1]).clamp(min=1) ** (_CLOSER_FIT_POWER * learned)
        self.inflation, self.unexplored = closer[:, None, None], _unexplored(runs.overall)
        without = [_unexplored(runs.overall[runs.fold != fold]) for fold in runs.fold.unique()]
        novelty = [
            _novelty(run, without[fold]) for run, fold in zip(runs.overall, runs.fold, strict=True)
        ]
        deviation = runs.deviation * torch.stack(novelty).view(-1, 1, 1, 1) ** self.power
        for target, errors in enumerate((runs.change - runs.truth).unbind(1)):
            if errors.isfinite().any():
                self._fit_target(target, errors, deviation[:, target], runs, learned[target])

    def margin(self, change: Tensor, deviation: Any, overall: Tensor, probability: float) -> Tensor:
        """Half the interval of one run's (…, target, stat, cell)."""
        z = [np.interp(probability, _PROBABILITIES, row) for row in self.quantiles.cpu()]
        factor = self.inflation * _novelty(overall, self.unexplored) ** self.power
        spread = (factor * deviation).hypot(self.relative * change)
        return torch.tensor(z).to(change)[:, None, None] * spread

    def regional_shares(self, overall: Tensor) -> Tensor:
        """Each target's regional margin over its cells' mean margin. Errors cancel as they did in
        held-out runs only so far as the request is like those: a novel one errs alike all over."""
        return self.regional + (1 - self.regional) * _novelty(overall, self.unexplored)

    def _fit_target(
        self, target: int, errors: Tensor, deviation: Tensor, runs: HeldOut, learned: Tensor
    ) -> None:
        # Where nothing was predicted to change, the interval has no width to be scaled.
        change, weight = runs.change[:, target], runs.weight * (errors.isfinite() & (deviation > 0))
        if not weight.any():
            return
        drawn = torch.multinomial(weight.flatten(), _DRAWS, replacement=True)
        missed, sigma, size = (each.flatten()[drawn].abs() for each in (errors, deviation, change))
        # A Gaussian process needs no ρ, which unlike its σ would not shrink with more runs.
        relative = _RELATIVE * learned
        widths = sigma.hypot(relative[:, None] * size)
        margins = widths * (missed / widths).quantile(_NOMINAL, 1, keepdim=True)
        # The interval score (Gneiting and Raftery 2007, eq. 43), halved.
        best = (margins + (missed - margins).relu() / (1 - _NOMINAL)).mean(1).argmin()
        self.relative[target] = relative[best]
        self.quantiles[target] = (missed / widths[best]).quantile(_PROBABILITIES)

        blocks = (runs.block[:, None] == runs.block.unique()).float()
        margin = deviation.hypot(relative[best] * change) * (margins[best] / widths[best])[0]
        error, margin = ((each * weight).nan_to_num() @ blocks for each in (errors, margin))
        share = (error.abs() / margin).nanquantile(_NOMINAL).nan_to_num(1)
        doubt = min(1, _DOUBTED_RUNS / len(errors))
        self.regional[target] = doubt + (1 - doubt) * share.clamp(max=1)


def _unexplored(overall: Tensor) -> Tensor:
    """The covariance left to a linear response, after runs in the directions (run, input)."""
    directions = normalize(overall, eps=1e-30)
    precision = torch.eye(overall.shape[1]) + _FAMILIAR * directions.T @ directions
    return torch.linalg.inv(precision).contiguous()  # as it is when loaded, so that it rounds alike


def _novelty(overall: Tensor, unexplored: Tensor) -> Tensor:
    """1 for a mix of changes that no run has tried, and less the more runs were like it."""
    return (overall @ unexplored @ overall / overall.square().sum()).nan_to_num(1).sqrt()
