import subprocess
import sys
import warnings

import ensembles
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import tgeos
from tgeos.data.sources import families, source_coords
from tgeos.metrics import response_error
from tgeos.models.building import core_class, training_runs
from tgeos.models.core import Base
from tgeos.models.evaluation import predict_runs
from tgeos.models.features.samples import Samples, Windows
from tgeos.models.transformer import EncoderLayer

BRIEF = {
    "transformer": {"steps": 40, "width": 16, "learning_rate": 1e-2},
    "mlp": {"steps": 60, "width": 32},
    "cnn": {"steps": 120, "width": 8, "levels": 1},
    "random_forest": {"trees": 4, "rows": 1500},
    "lightgbm": {"trees": 8, "rows": 1500},
}
FORMS = [
    *BRIEF.items(),
    ("transformer", BRIEF["transformer"] | {"tokens": "one", "optimiser": "adam"}),
    ("mlp", BRIEF["mlp"] | {"scaling": "pooled"}),
    ("mlp", BRIEF["mlp"] | {"change": True}),
    ("response_surface", {}),
]
each_form = pytest.mark.parametrize(("name", "options"), FORMS)


@pytest.fixture(scope="module")
def globe():
    """Annual changes on a global grid, with a forcing, one statistic and a gap in the weather."""
    rng = np.random.default_rng(0)
    runs, grid = 14, (6, 12)
    levels, methane = rng.uniform(-1, 1, (runs, 2)), rng.uniform(-1, 1, runs)
    levels[0] = methane[0] = 0
    levels[-1], methane[-1] = (0.5, -0.4), 0.6
    flux = levels[:, None, :, None, None] * rng.uniform(1, 2, (2, *grid))
    ozone = 3 * flux[:, :, :1] - flux[:, :, 1:] + 2 * methane[:, None, None, None, None]
    weather = rng.normal(288, 5, (1, *grid))
    weather[0, 0] = np.nan
    dims, relative = ("scenario", "month"), {"relative_to_base": 1}
    return xr.Dataset(
        {
            "emissions": (
                (*dims, "source", "lat", "lon"),
                1e-11 * flux,
                {"units": "kg m-2 s-1"} | relative,
            ),
            "O3": ((*dims, "stat", "lat", "lon"), 1e-9 * ozone, {"units": "mol mol-1"} | relative),
            "forcing": (("scenario", "name"), 1e6 * methane[:, None]),
            "T2M": (("month", "lat", "lon"), weather),
        },
        {
            "scenario": [f"run{number}" for number in range(runs)],
            "split": ("scenario", ["train"] * (runs - 1) + ["test"]),
            "month": [0],
            "stat": ["mean"],
            "name": ["CH4"],
            "lat": np.arange(-75.0, 90, 30),
            "lon": np.arange(0.0, 360, 30),
            **source_coords(["NO", "SO2"]),
        },
        {"tgeos_format": 1, "base_scenario": "run0", "origin": "synthetic (a formula)"},
    )


def error_on_last_run(model, ensemble):
    truth = ensemble.O3.isel(scenario=[-1])
    predicted = predict_runs(model, ensemble, truth.scenario.values).O3
    return response_error(predicted, truth, base=ensemble.O3.isel(scenario=0))


@each_form
def test_learns_relative_annual_data_on_a_globe(globe, name, options):
    assert error_on_last_run(tgeos.train(globe, name, "smoke", **options), globe) < 0.5


@each_form
def test_own_runs_repeat_from_the_seed_and_survive_saving(own_runs, name, options, tmp_path):
    options = options | {key: 2 for key in ("steps", "trees") if key in options}
    first, second = (tgeos.train(own_runs, name, "smoke", **options) for _ in range(2))
    if second.core.saveable:
        second.save(tmp_path / "model.safetensors")
        second = tgeos.load(tmp_path / "model.safetensors")
        assert second.summary == first.summary
    predicted = predict_runs(first, own_runs, ["run F"])
    assert (np.isfinite(predicted.PM25) == own_runs.PM25.sel(scenario="run F").notnull()).all()
    august = predict_runs(second, own_runs.sel(month=[8]), ["run F"])
    xr.testing.assert_allclose(august, predicted.sel(month=[8]), atol=1e-3)


@pytest.mark.parametrize(
    ("form", "name", "options"),
    [
        ("projected", "cnn", {"change": True}),
        ("projected", "random_forest", {}),
        ("factors", "transformer", {}),
        ("factors", "lightgbm", {"change": True}),
        ("sites", "mlp", {"change": True}),
    ],
)
def test_every_form_of_ensemble_is_learned(form, name, options):
    ensemble = ensembles.sites(located=False) if form == "sites" else getattr(ensembles, form)()
    model = tgeos.train(ensemble, name, "smoke", **BRIEF[name] | options)
    scores = tgeos.evaluate(model, ensemble, pooled=True).set_index("target")
    assert scores.loc["PM25", "response_error"] < 0.8


def test_the_cnn_says_that_it_needs_a_grid():
    with pytest.raises(ValueError, match="cnn model needs a grid"):
        tgeos.train(ensembles.sites(), "cnn", "smoke")


def test_lightgbm_and_torch_never_share_a_process():
    script = """
import sys, numpy, torch
from tgeos.models.baselines import boosting, trees
table = numpy.arange(200.0)[:, None]
boosters = boosting.fit_boosters(table, table, 30, {"verbosity": -1, "learning_rate": 0.5})
assert abs(boosting.predict_boosters(boosters, table) - table).mean() < 5
assert "lightgbm" not in sys.modules
assert not boosting._apart(lambda: "torch" in __import__("sys").modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_forcing_that_never_varies_does_no_harm(globe):
    steady = globe.assign(forcing=globe.forcing * 0 + 1519.5586)
    assert error_on_last_run(tgeos.train(steady, "mlp", "smoke", **BRIEF["mlp"]), steady) < 1


def test_runs_that_do_not_differ_are_refused(globe):
    with pytest.raises(ValueError, match="same in every training run"):
        tgeos.train(globe.assign(O3=globe.O3.copy(data=0 * globe.O3.values)), "mlp", "smoke")


def test_the_network_has_the_papers_shape(smoke):
    base = Base.from_run(smoke.drop_vars("O3_MDA8").sel(scenario="base"))
    kind = core_class("transformer")
    network = kind(base, **kind.settings("full"))
    assert (network.scaling.feature_count, network.head.out_features) == (1045, 12)
    assert network.embed.in_features == 105 + 9 + 3 and len(network.position) == 9
    assert [layer.self_attn.num_heads for layer in network.encoder] == [8] * 6


def test_a_cell_is_moved_by_its_window_and_by_nothing_else(globe):
    model = tgeos.train(globe, "transformer", "smoke", steps=2)
    cell = xr.zeros_like(model.reference.O3)
    cell[..., 2, 0] = 1
    slope = model.gradient(model.base_inputs, {"O3": cell}, {"CH4": 0})[1].sum(["month", "source"])
    rows, columns = np.nonzero(slope.values)
    assert (len(rows), set(rows), set(columns)) == (9, {1, 2, 3}, {11, 0, 1})


def test_the_papers_recipe(globe):
    recipe = core_class("transformer").settings("quick", recipe="paper")
    assert [recipe[key] for key in ("epochs", "batch", "learning_rate")] == [100, 64, 1e-4]
    options = {"recipe": "paper", "tokens": "cells", "epochs": 2, "width": 8}
    model = tgeos.train(globe, "transformer", **options)
    # 80 % of 13 runs × 72 cells make 12 batches.
    assert model.history["step"].tolist() == [12, 24]
    assert model.summary == "transformer (2 epochs against the paper's 100)"


@pytest.mark.parametrize(
    "options", [{"tokens": "ten"}, {"recipe": "mine"}, {"width": 20}, {"scaling": "log"}]
)
def test_a_bad_option_is_named(globe, options):
    with pytest.raises(ValueError, match=str(*options.values())):
        tgeos.train(globe, "transformer", "smoke", **options)


def test_the_layer_is_torchs_own():
    ours = EncoderLayer(16, expansion=2)
    theirs = torch.nn.TransformerEncoderLayer(16, 8, 32, dropout=0, batch_first=True)
    for weights in ours.parameters():
        torch.nn.init.normal_(weights, std=0.3)
    theirs.load_state_dict(ours.state_dict())
    tokens = torch.randn(5, 9, 16)
    torch.testing.assert_close(ours(tokens.permute(1, 2, 0)).permute(2, 0, 1), theirs(tokens))
    attention = theirs.self_attn(tokens, tokens, tokens, average_attn_weights=False)[1]
    torch.testing.assert_close(
        ours.attend(tokens.permute(1, 2, 0))[0], attention.permute(2, 3, 1, 0)
    )


def test_a_window_repeats_the_edge_but_wraps_round_the_globe(globe):
    windows = Windows(Base.from_run(globe.isel(scenario=0)))
    assert windows.cells[0].tolist() == [11, 0, 1, 11, 0, 1, 23, 12, 13]


def test_samples_come_from_their_own_run_and_are_drawn_by_their_weight(globe):
    core = tgeos.train(globe, "transformer", steps=0).core
    runs = training_runs(globe)[1]
    samples = Samples(core.scaling, core.windows, runs)
    windows, targets, _ = samples[torch.tensor([3 * 72])]
    inputs = core.scaling.inputs(runs.emissions[3], runs.forcing[3], slice(None)).flatten(0, 2)
    torch.testing.assert_close(windows[0], inputs[core.windows.cells[0]], atol=0.01, rtol=0)
    ozone = globe.O3.values[:13, 0, 0]
    typical = np.sqrt(np.mean(ozone**2, axis=0))
    assert targets.item() == pytest.approx(ozone[3, 0, 0] / typical[0, 0], rel=0.01)
    drawn = (samples.draw(torch.arange(72), 72_000) % 72).bincount()
    np.testing.assert_allclose(drawn, 1000 * (typical**2 / np.mean(typical**2)).ravel(), atol=2)


def test_a_source_counts_by_its_mass_in_its_family_and_families_count_alike(smoke):
    scaling, runs = tgeos.train(smoke, "transformer", steps=0).core.scaling, training_runs(smoke)[1]
    channels = torch.stack(
        [scaling.inputs(e, runs.forcing[0], slice(None)) for e in runs.emissions]
    )
    variances = channels[..., :105].flatten(0, 3).var(0).numpy()
    by_family = pd.Series(variances).groupby(families(smoke.emissions)).sum()
    np.testing.assert_allclose(by_family, 1 / len(by_family), rtol=1 / len(channels))
    base = runs.emissions[runs.base_index]
    more = scaling.inputs(base + 1e-10, runs.forcing[0], slice(None)) - channels[runs.base_index]
    nox = more[..., :105][..., families(smoke.emissions) == "NOx"]
    torch.testing.assert_close(nox, nox[..., :1].expand_as(nox), rtol=1e-3, atol=1e-4)


def test_the_cnn_has_no_seam_on_a_globe(globe):
    core = tgeos.train(globe, "cnn", "smoke", steps=1, levels=1).core
    inputs = torch.randn(6, 12, core.scaling.channel_count)
    torch.testing.assert_close(core.answer(inputs.roll(2, 1)), core.answer(inputs).roll(2, 1))


def test_the_response_surface_finds_a_product_of_two_changes(globe):
    nox, sulfur = (globe.emissions.values[:, :, [source]] * 1e11 for source in (0, 1))
    curved = globe.assign(O3=globe.O3.copy(data=nox + 2 * nox * sulfur))
    model = tgeos.train(curved, "response_surface")
    assert error_on_last_run(model, curved) < 0.1
    assert error_on_last_run(tgeos.train(curved, "response_surface", curvature=0), curved) > 0.2
    assert (predict_runs(model, curved, ["run0"]).O3 == 0).all()


def test_a_forest_on_several_threads_leaves_the_warning_filters_alone(own_runs):
    interval, threads, filters = (
        sys.getswitchinterval(),
        torch.get_num_threads(),
        warnings.filters[:],
    )
    sys.setswitchinterval(1e-6)  # so that the threads interleave
    torch.set_num_threads(4)
    try:
        model = tgeos.train(own_runs, "random_forest", "smoke", trees=16, rows=300)
        model.predict(model.reference.emissions)
    finally:
        sys.setswitchinterval(interval)
        torch.set_num_threads(threads)
    assert warnings.filters == filters


def test_a_trace_ends_in_the_models_own_answer(own_runs):
    model = tgeos.train(own_runs, "transformer", "smoke", steps=3)
    emissions = own_runs.emissions[1]
    cell = int(np.nanargmax(own_runs.PM25[0, 1, 0]))
    inside = tgeos.trace(model, emissions, month=8, cells=[cell])
    np.testing.assert_allclose(inside.attention.sum("key"), 1, rtol=1e-5)
    assert list(inside.channel[-4:]) == ["TOLU_industry", "lat", "lon", "month"]
    change = (model.predict(emissions).O3 - own_runs.O3[0]).sel(month=8, stat="max")
    typical = np.sqrt(((own_runs.O3[:6] - own_runs.O3[0]) ** 2).mean("scenario"))
    scaled = (change / typical.sel(month=8, stat="max")).values.flat[cell]
    assert inside.outputs.sel(target="O3", stat="max").item() == pytest.approx(scaled, abs=1e-3)
