"""Time the notebooks that take an ensemble, on a small one and on one with ten times the cells.

    python benchmarks/notebooks.py [NOTEBOOK ...]

The runs are the second synthetic CTM's, which no notebook was written for. Training has the budget
of `smoke`, so that it does not hide the rest. Each size starts with an empty cache.
"""

import os
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from calls import finer
from emulators import plumes_row

import tgeos
from tgeos.cli import figures

NOTEBOOKS = ["00", "01", "02", "03", "04", "05", "06", "07", "08", "09", "11", "13", "14"]


if __name__ == "__main__":
    (small,) = plumes_row(12, Namespace(seed=0, method="independent"))
    for ensemble in (small, finer(small, 114, 139)):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TGEOS_CACHE"] = folder
            tgeos.save_ensemble(ensemble, path := Path(folder, "runs.nc"))
            print(f"{tgeos.data.Grid.of(ensemble)}, {ensemble.origin}", flush=True)
            given = {"ensemble": str(path), "profile": "smoke", "out": folder}
            figures(sys.argv[1:] or NOTEBOOKS, given, jobs=1)
