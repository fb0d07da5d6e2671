import numpy as np
import pytest
import xarray as xr

from tgeos.metrics import ks_test, scenario_distances


def runs(pm25, o3):
    dims = ("scenario", "cell")
    return xr.Dataset(
        {"PM25": (dims, pm25), "O3": (dims, o3)}, {"scenario": ["new", "far", "near"]}
    )


def test_distances_run_over_both_targets_nearest_first():
    fields = runs([[0, 0], [5, 0], [3, 0]], [[0, 0], [0, 12], [0, 4]])
    distances = scenario_distances(fields, "new", ["far", "near"])
    assert list(distances.items()) == [("near", 5), ("far", 13)]


def test_a_run_is_not_nearer_for_lacking_a_cell():
    fields = runs([[0, 0], [2, np.nan], [1, 9]], np.zeros((3, 2)))
    assert scenario_distances(fields, "new", ["far", "near"]).to_dict() == {"near": 1, "far": 2}
    with pytest.raises(ValueError, match="no cell"):
        scenario_distances(fields * np.nan, "new", ["far"])


def test_ks_of_known_samples():
    assert ks_test([1, 2, 3, np.nan], [3, 2, 1]) == (0, 1)
    d, p = ks_test(np.arange(1000), np.arange(1000) + 250)
    assert d == pytest.approx(0.25) and p < 1e-20
