"""The paper's scores, and the response error beside them, as a table."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from tgeos.metrics.scores import SCORES, response_error


def score_table(fields: xr.Dataset, by: Sequence[str]) -> pd.DataFrame:
    """Scores of `emulator` against `CTM` and `base`, with a row for each label of `by`."""
    pair = (fields.emulator, fields.CTM)
    scores = {name: SCORES[name](*pair, by=by) for name in ("R2", "RMSE", "MAE", "MBE")}
    scores["response_error"] = response_error(*pair, base=fields.base, by=by)
    return xr.Dataset(scores).to_dataframe(list(by))
