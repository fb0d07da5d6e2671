"""Whether a request lies within what the training runs cover."""

import math
import warnings
from collections.abc import Iterable
from itertools import chain

import numpy as np
import torch
import xarray as xr
from scipy.optimize import nnls
from torch import Tensor

from tgeos.data.sources import family
from tgeos.models.core import Runs
from tgeos.models.inputs import Request

BLOCKS = 12  # levels are compared in up to 12 × 12 blocks of cells
LEVEL_MARGIN = 0.1  # of a block's largest training value
MIX_MARGIN = 0.15  # of a family's typical total


class ExtrapolationWarning(UserWarning):
    """The emulator was asked about emissions unlike those that it was trained on."""


def block_means(emissions: Tensor) -> np.ndarray:
    """Emissions (…, lat, lon) reduced to (…, block)."""

    def averaging(cells: int) -> Tensor:
        block = torch.arange(cells) // math.ceil(cells / BLOCKS)
        members = torch.nn.functional.one_hot(block).to(emissions)
        return members / members.sum(0)

    rows, columns = (averaging(size) for size in emissions.shape[-2:])
    bands = torch.bmm(rows.T.expand(emissions[..., 0, 0].numel(), -1, -1), emissions.flatten(0, -3))
    return (bands @ columns).mT.reshape(*emissions.shape[:-2], -1).numpy()


def summarise(runs: Runs) -> xr.Dataset:
    """What `outside` needs to know of the training runs."""
    blocks = np.stack([block_means(run) for run in runs.emissions])
    return xr.Dataset(
        {
            "trained_low": (("month", "source", "block"), blocks.min(0)),
            "trained_high": (("month", "source", "block"), blocks.max(0)),
            "trained_totals": (("run", "month", "source"), blocks.sum(-1)),
            "trained_forcing": (("run", "driver"), runs.forcing.numpy()),
        }
    )


def outside(known: xr.Dataset, request: Request) -> list[list[str]]:
    """For each scenario, a phrase for each way in which it leaves the training runs."""
    scenarios = zip(block_means(request.fluxes), request.forcing, strict=True)
    return [_findings(known, *scenario, request.months.numpy()) for scenario in scenarios]


def describe(findings: Iterable[str]) -> str:
    phrases = "; ".join(dict.fromkeys(findings))
    return phrases and f"Outside what the training runs cover: {phrases}."


def warn(findings: list[list[str]]) -> str:
    """Raise one warning for all of a call's scenarios, and return its text ("" for none)."""
    if note := describe(chain(*findings)):
        warnings.warn(note, ExtrapolationWarning, stacklevel=3)
    return note


def _findings(
    known: xr.Dataset, blocks: np.ndarray, forcing: Tensor, index: np.ndarray
) -> list[str]:
    low, high = known.trained_low.values[index], known.trained_high.values[index]
    size = np.maximum(-low, high)
    # A block with next to no emissions should not raise an alarm.
    margin = LEVEL_MARGIN * (size + 0.1 * size.mean(-1, keepdims=True))
    margin[:, (low == high).all((0, 2))] *= 0.01  # nothing is known of a source that never varied
    beyond = ((blocks < low - margin) | (blocks > high + margin)).any((0, 2))
    names = known.source.values[beyond].tolist()
    if forcing.numel():
        drivers = known.trained_forcing.values
        slack = LEVEL_MARGIN * np.ptp(drivers, axis=0)
        allowed = np.clip(forcing.numpy(), drivers.min(0) - slack, drivers.max(0) + slack)
        names += known["name"].values[allowed != forcing.numpy()].tolist()
    findings = [f"the level of {', '.join(names)}"] if names else []
    if odd := _odd_families(known, blocks.sum((0, 2)), index, ~beyond):
        findings.append(f"the mix of species, through {'; '.join(odd)}")
    return findings


def _odd_families(
    known: xr.Dataset, totals: np.ndarray, months: np.ndarray, in_range: np.ndarray
) -> list[str]:
    """The families whose totals no weighted average of the training runs comes close to."""
    families = np.array([family(name) for name in known.species.values])
    members = families == np.unique(families)[:, None]
    trained = members @ known.trained_totals.values[:, months].sum(1).T.astype(float)
    typical = np.abs(trained).mean(1) + 1e-300
    trained, asked = trained / typical[:, None], members @ totals / typical
    asked = np.clip(asked, trained.min(1), trained.max(1))  # the level is reported apart
    # The heavy last row makes the weights add up to one.
    weights, _ = nnls(np.vstack([trained, np.full(trained.shape[1], 100)]), [*asked, 100])
    gap = np.abs(trained @ weights - asked)
    return [
        f"{families[sources][0]} ({', '.join(known.source.values[sources & in_range])})"
        for sources in members[gap > max(MIX_MARGIN, 0.6 * gap.max())]
        if (sources & in_range).any()
    ]
