"""Scoring an emulator on runs that it has not seen."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tgeos.data.ensemble import base_run, check_ensemble, is_relative, scenario_names, target_names
from tgeos.data.grid import match_grid
from tgeos.metrics.scores import SCORES, response_error
from tgeos.models.coverage import ExtrapolationWarning
from tgeos.models.emulator import Emulator, train


def predict_runs(
    model: Emulator, ensemble: xr.Dataset, scenarios: Sequence[str], interval: float | None = None
) -> xr.Dataset:
    """Predict some of an ensemble's own runs, quietly: their errors can be measured."""
    runs = ensemble[[name for name in ("emissions", "forcing") if name in ensemble]]
    runs = runs.sel(scenario=list(scenarios))
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
        predicted = model.predict(runs.emissions, runs.get("forcing"), interval)
    for name in set(model.targets) & set(ensemble):
        ours, theirs = (
            f"{'a change in ' * is_relative(data[name])}{data[name].attrs['units']}"
            for data in (predicted, ensemble)
        )
        if ours != theirs:
            raise ValueError(f"The model gives `{name}` as {ours}; the ensemble as {theirs}.")
    return match_grid(predicted, ensemble, "The model")


def score(predicted: xr.Dataset, ensemble: xr.Dataset, pooled: bool = False) -> pd.DataFrame:
    """A row per split, target and statistic, or with `pooled` one per split and target."""
    rows = []
    for split in dict.fromkeys(predicted.split.values.tolist()):
        scenarios = scenario_names(predicted, split)
        for target in (name for name in target_names(ensemble) if name in predicted):
            fields = (
                predicted[target].sel(scenario=scenarios),
                ensemble[target].sel(scenario=scenarios),
                base_run(ensemble)[target],
            )
            for stat in ["all"] if pooled else predicted.stat.values.tolist():
                forecast, truth, base = (f if pooled else f.sel(stat=stat) for f in fields)
                if truth.count():
                    rows.append(
                        {"split": split, "target": target, "stat": stat}
                        | {name: metric(forecast, truth) for name, metric in SCORES.items()}
                        | {"response_error": response_error(forecast, truth, base=base)}
                    )
    return pd.DataFrame(rows).assign(origin=ensemble.attrs["origin"])


def evaluate(model: Emulator, ensemble: xr.Dataset, pooled: bool = False) -> pd.DataFrame:
    """Score a model on an ensemble's test and probe runs: a row per split, target and statistic.

    `pooled=True` pools the statistics, as the headline response error does.
    """
    ensemble = check_ensemble(ensemble)
    scenarios = scenario_names(ensemble, "test", "probe")
    if not scenarios:
        raise ValueError("The ensemble has no `test` or `probe` scenario; use `cross_validate`.")
    if seen := [name for name in scenarios if name in model.trained_on]:
        raise ValueError(f"The model was trained on {', '.join(seen)}, which cannot test it.")
    return score(predict_runs(model, ensemble, scenarios), ensemble, pooled)


def cross_predict(
    ensemble: xr.Dataset, model: str = "anchored", folds: int = 5, **training: Any
) -> xr.Dataset:
    """Predict each training run but the base with a model that was trained without its fold."""
    ensemble = check_ensemble(ensemble)
    base = ensemble.attrs["base_scenario"]
    names = [name for name in scenario_names(ensemble, "train") if name != base]
    if min(len(names), folds) < 2:
        raise ValueError("Cross-validation needs two folds, and two `train` runs besides the base.")
    parts = []
    for fold in range(min(folds, len(names))):
        held_out = names[fold::folds]
        split = np.where(ensemble.scenario.isin(held_out), "test", ensemble.split)
        emulator = train(ensemble.assign_coords(split=("scenario", split)), model, **training)
        parts.append(predict_runs(emulator, ensemble, held_out))
    predicted = xr.concat(parts, "scenario").sel(scenario=names)
    return predicted.assign_coords(split=("scenario", ["cross-validation"] * len(names)))


def cross_validate(
    ensemble: xr.Dataset,
    model: str = "anchored",
    folds: int = 5,
    pooled: bool = False,
    **training: Any,
) -> pd.DataFrame:
    """Score a kind of model by cross-validation over the training scenarios.

    With `folds` runs or fewer, each is left out in turn. Other keywords go to `train`.
    """
    ensemble = check_ensemble(ensemble)
    return score(cross_predict(ensemble, model, folds, **training), ensemble, pooled)
