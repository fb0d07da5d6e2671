import numpy as np
import pytest
import xarray as xr
from sklearn.metrics import precision_recall_fscore_support

from tgeos.metrics import precision_recall


def test_agrees_with_scikit_learn():
    truth, noise = np.random.default_rng(0).normal(size=(2, 500))
    expected = precision_recall_fscore_support(truth > 1, truth + noise > 1, average="binary")
    assert precision_recall(truth + noise, truth, 1) == pytest.approx(expected[:3])


def test_the_threshold_itself_and_missing_pairs_are_no_events():
    assert precision_recall([9, 9, 5, np.nan], [9, np.nan, 5, 9], 5) == (1, 1, 1)


def test_a_forecast_without_events_has_no_precision():
    precision, recall, f1 = precision_recall([1, 1], [9, 1], 5)
    assert np.isnan(precision) and recall == f1 == 0


def test_keeps_chosen_dimensions_and_those_of_the_threshold():
    truth = xr.DataArray([[1, 6, 9], [9, 9, 9]], {"run": ["a", "b"], "cell": [0, 1, 2]})
    forecast = (truth - 2).sel(run=["b", "a"])
    found = precision_recall(forecast, truth, xr.DataArray([5, 8], dims="level"), by="run")
    assert found.recall.sel(run=["a", "b"]).values.tolist() == [[0.5, 0], [1, 0]]
