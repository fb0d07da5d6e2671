"""How well a forecast finds the values above a threshold."""

from typing import NamedTuple

import xarray as xr
from numpy.typing import ArrayLike

from tgeos.metrics.scores import By, Score, paired


class Detection(NamedTuple):
    precision: Score
    recall: Score
    f1: Score


def precision_recall(
    forecast: ArrayLike, reference: ArrayLike, threshold: float | xr.DataArray, *, by: By = ()
) -> Detection:
    """Hits / forecast events, hits / true events, and 2 hits / (forecast + true events).

    An event is a value above `threshold`. A score with no event to count is NaN. Fields are matched
    as in `tgeos.metrics.scores`; a dimension that only the threshold has is kept.

    >>> precision_recall([9, 9, 9, 9, 1], [9, 1, 1, 1, 1], 5)
    Detection(precision=0.25, recall=1.0, f1=0.4)
    """
    (f, r), dims = paired(forecast, reference, by=by)
    alarms, events = f > threshold, r > threshold
    hits, alarms, events = (
        flags.sum(dims).drop_attrs() for flags in (alarms & events, alarms, events)
    )
    scores = (hits / total.where(total > 0) for total in (alarms, events, (alarms + events) / 2))
    return Detection(*(score if score.ndim else float(score) for score in scores))
