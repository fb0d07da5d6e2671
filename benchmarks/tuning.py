"""Tune the rivals on the quick sandbox: `python benchmarks/tuning.py [MODEL ...]`.

The test and probe runs are dropped first. Two whole training pathways, one mild and one strict,
are held out and scored. Within a group, the candidates get about the same processor time.
"""

import sys
import time

import numpy as np

import tgeos
from tgeos.data import scenario_names
from tgeos.models.evaluation import predict_runs, score

HELD_OUT = ("SSP4", "SSP5")
MONTHS = [1, 4, 7, 10]
CELLS = {"tokens": "cells", "batch": 64, "steps": 350}
# Each group's model and first candidate, then what each other candidate changes.
GROUPS = [
    (
        "transformer",
        {"change": False, "tokens": "one", "batch": 256, "steps": 800, "learning_rate": 1e-3},
        [{"learning_rate": 2.5e-3}, {"change": True}, CELLS, CELLS | {"change": True}],
    ),
    (
        "cnn",
        {"change": True, "width": 32, "levels": 4, "steps": 1400, "learning_rate": 3e-3},
        [{"learning_rate": 1.2e-3}, {"levels": 2}, {"change": False}],
    ),
    (
        "lightgbm",
        {"change": True, "rows": 30_000, "trees": 35, "leaves": 31, "learning_rate": 0.2,
         "feature_share": 0.1},
        [{"rows": 15_000, "feature_share": 0.3, "trees": 25, "learning_rate": 0.25},
         {"change": False}],
    ),
    (
        "random_forest",
        {"change": True, "rows": 60_000, "trees": 10, "feature_share": 0.05, "leaf": 10},
        [{"feature_share": 0.2, "trees": 6, "row_share": 0.25}, {"leaf": 3}],
    ),
    (
        "mlp",
        {"change": True, "width": 128, "depth": 4, "steps": 1800, "learning_rate": 4e-3},
        [{"learning_rate": 1.5e-3}, {"change": False}],
    ),
    (
        "response_surface",
        {"scales_km": [30.0, 100.0, 300.0, 1000.0, 3000.0], "curvature": 0.2},
        [{"scales_km": [30.0, 120.0, 400.0]}, {"curvature": 0.0}, {"curvature": 0.6}],
    ),
]  # fmt: skip


def main(models: list[str]) -> None:
    ensemble = tgeos.sandbox("quick")
    names = scenario_names(ensemble, "train")
    held_out = [name for name in names if name.startswith(HELD_OUT)]
    split = np.where(np.isin(names, held_out), "test", "train")
    ensemble = ensemble.sel(scenario=names).assign_coords(split=("scenario", split))
    seasons = ensemble.sel(month=MONTHS)
    print("| Model | Settings | PM2.5 | O3 | CPU s |\n|---|---|---|---|---|")
    for model, first, others in GROUPS:
        for changes in [{}, *others] if model in models or not models else []:
            start = time.process_time()
            emulator = tgeos.train(ensemble, model, "quick", **first | changes)
            seconds = time.process_time() - start
            scores = score(predict_runs(emulator, seasons, held_out), seasons, pooled=True)
            errors = scores.set_index("target")["response_error"]
            settings = ", ".join(f"{key}={value}" for key, value in (changes or first).items())
            cells = ["" if changes else model, settings, *errors[["PM25", "O3"]].round(3)]
            print("|", " | ".join(map(str, cells)), f"| {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
