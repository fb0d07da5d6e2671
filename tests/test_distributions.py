import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats as theory

from tgeos.data import STATS, monthly_statistics
from tgeos.metrics import quantile, share_above
from tgeos.metrics.distributions import METHODS

SHARES = (np.arange(1000) + 0.5) / 1000


def table(*values):
    return xr.DataArray(np.array(values, float), {"stat": list(STATS)})


@pytest.fixture(scope="module")
def months():
    days = np.random.default_rng(0).gamma(3, 20, (100, 30))
    return monthly_statistics(xr.DataArray(days, dims=["cell", "time"]))


def test_the_default_keeps_all_six_statistics(months):
    assert np.allclose(quantile(months, [0, 0.25, 0.5, 0.75, 1]), months.drop_sel(stat="mean"))
    assert np.allclose(quantile(months, SHARES).mean("quantile"), months.sel(stat="mean"), 1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_share_above_undoes_quantile(months, method):
    shares = share_above(months, quantile(months, [0.3, 0.5, 0.8], method), method)
    assert np.allclose(shares, [0.7, 0.5, 0.2], atol=1e-5)


@pytest.mark.parametrize(
    "method, law", [("gamma", theory.gamma(3, scale=20)), ("normal", theory.norm(90, 15))]
)
def test_the_papers_fits_recover_their_own_law_within_the_bounds(method, law):
    stats = table(law.mean(), *law.ppf([0.02, 0.25, 0.5, 0.75, 0.98]))
    assert np.allclose(
        quantile(stats, [0, 0.1, 0.9, 1], method), law.ppf([0.02, 0.1, 0.9, 0.98]), 3e-3
    )
    assert share_above(stats, law.ppf([0.01, 0.99]), method).values.tolist() == [1, 0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("error")
def test_ties_disorder_and_negative_values_still_give_a_distribution(method):
    values = np.random.default_rng(1).integers(-2, 5, (500, 6))
    stats = xr.DataArray(values, {"stat": list(STATS)}, ["cell", "stat"])
    levels = quantile(stats, np.linspace(0, 1, 21), method).values
    shares = share_above(stats, np.linspace(-1, 4, 21), method).values
    assert (np.diff(levels) >= -1e-9).all() and levels.min() >= 0 and levels.max() <= 4
    assert (np.diff(shares) <= 1e-9).all() and (shares[:, [0, -1]] == [1, 0]).all()


def test_cells_are_matched_by_label_and_missing_ones_stay_missing(months):
    holed = months.where(months.cell > 0).isel(stat=slice(None, None, -1)).T
    xr.testing.assert_allclose(
        share_above(holed, 75), share_above(months, 75).where(months.cell > 0)
    )


def test_a_year_reaches_its_maximum_more_rarely_than_a_month():
    stats = table(50, 10, 30, 45, 65, 200)
    assert share_above(stats.assign_coords(month=0), 199.99) == pytest.approx(0.5 / 365, rel=0.01)
    assert share_above(stats.assign_coords(month=1), 199.99) == pytest.approx(0.5 / 30, rel=0.01)


def test_bad_requests_name_their_cause(months):
    with pytest.raises(ValueError, match="p25"):
        share_above(months.drop_sel(stat="p25"), 75)
    with pytest.raises(ValueError, match="changes from the base run"):
        share_above(months.assign_attrs(relative_to_base=1), 75)
    with pytest.raises(ValueError, match="from 0 to 1"):
        quantile(months, 95)
    with pytest.raises(ValueError, match="pchip, gamma, normal"):
        quantile(months, 0.5, "lognormal")


def test_the_default_counts_beijings_polluted_days_better_than_the_papers_fit(real_data):
    hours = pd.concat(map(pd.read_csv, sorted((real_data / "beijing").glob("*.csv"))))
    days = hours.groupby(["station", "year", "month", "day"])["PM2.5"].agg(["mean", "count"])
    days = days.loc[days["count"] >= 20, "mean"]
    months = [month for _, month in days.groupby(["station", "year", "month"]) if len(month) >= 25]
    stats = xr.concat(
        [monthly_statistics(xr.DataArray(m.values, dims="time")) for m in months], "case"
    )
    lengths = np.array([len(month) for month in months])
    ratios = {}
    print(f"\n{len(months)} station-months")
    for limit in (35, 75, 150):
        counted = np.array([(month > limit).sum() for month in months])
        errors = {
            m: abs(share_above(stats, limit, m).values * lengths - counted).mean() for m in METHODS
        }
        ratios[limit] = errors["pchip"] / errors["gamma"]
        print(limit, {m: f"{error:.2f}" for m, error in errors.items()}, f"{ratios[limit]:.2f}")
    assert ratios[75] <= 0.7
