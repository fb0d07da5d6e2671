import numpy as np
import pytest
import scores.continuous as peer
import xarray as xr
from scores.continuous.correlation import pearsonr

from tgeos import metrics

FORECAST, REFERENCE = [2.0, 2.0, 6.0, np.nan], [1.0, 3.0, 2.0, 50.0]


@pytest.mark.parametrize(
    ("score", "answer"),
    [
        (metrics.mbe, 4 / 3),
        (metrics.mae, 2),
        (metrics.rmse, 6**0.5),
        (metrics.r2, -8),
        (metrics.pearson_r, 0),
        (metrics.smape, 100 * (2 / 3 + 2 / 5 + 1) / 3),
    ],
)
def test_literal_answers(score, answer):
    assert score(FORECAST, REFERENCE) == pytest.approx(answer, abs=1e-12)


def test_response_error_is_one_for_no_change_and_skips_gaps():
    base = [3.0, 3.0, 2.0, 0.0]
    assert metrics.response_error(base, REFERENCE, base=base) == 1
    assert metrics.response_error(FORECAST, REFERENCE, base=base) == pytest.approx(4.5**0.5)


def test_two_zeros_have_no_percentage_error():
    assert metrics.smape([0, 1], [0, 3]) == 50


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (metrics.mbe, peer.additive_bias),
        (metrics.mae, peer.mae),
        (metrics.rmse, peer.rmse),
        (metrics.r2, peer.nse),
        (metrics.pearson_r, pearsonr),
    ],
)
def test_agreement_with_the_scores_package(ours, theirs):
    values = np.random.default_rng(0).gamma(2, size=(2, 5, 40))
    forecast, reference = (xr.DataArray(each, dims=("x", "y")) for each in values)
    assert ours(forecast, reference) == pytest.approx(float(theirs(forecast, reference)))
    expected = theirs(forecast, reference, preserve_dims=["x"])
    np.testing.assert_allclose(ours(forecast, reference, by="x"), expected)


def test_fields_are_matched_by_label():
    field = xr.DataArray([[1.0, 2], [3, 4]], {"a": ["p", "q"], "b": [0, 1]})
    assert metrics.rmse(field, field.T.isel(a=[1, 0])) == 0
    with pytest.raises(ValueError, match="different labels along"):
        metrics.rmse(field, field.assign_coords(b=[1, 2]))


def test_plain_and_masked_arrays_pair_up_one_by_one():
    assert metrics.rmse(xr.DataArray([1, 2, 3], dims="x"), np.array([1, 2, 3])) == 0
    assert metrics.rmse([1, 2], np.ma.masked_equal([1, -999], -999)) == 0
    with pytest.raises(ValueError, match="shapes differ"):
        metrics.rmse(np.ones((2, 2)), np.ones(2))
