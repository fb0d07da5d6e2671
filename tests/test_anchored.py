import ensembles
import numpy as np
import pytest
import torch
import xarray as xr

import tgeos
from tgeos.data import base_run, scenario_names
from tgeos.data.datasets.geoschem_2050 import geoschem_2050
from tgeos.data.scenarios.sampling import draw_maps, draw_table
from tgeos.models.anchored import local, shared
from tgeos.models.anchored.network import Response
from tgeos.models.anchored.sample import Sample
from tgeos.models.anchored.transport import Layout, transport
from tgeos.models.building import training_runs
from tgeos.models.core import Base
from tgeos.models.evaluation import cross_predict, predict_runs

pytestmark = pytest.mark.filterwarnings("ignore::tgeos.ExtrapolationWarning")
ORDER = ["min", "p25", "median", "p75", "max"]


def test_unchanged_emissions_return_the_base_run(smoke, anchored):
    base = base_run(smoke)
    air = anchored.predict(base.emissions)
    for name in air:
        np.testing.assert_array_equal(air[name], base[name])


@pytest.mark.parametrize("seed", range(6))
def test_any_factors_give_possible_statistics(smoke, anchored, seed):
    base, rng = base_run(smoke).emissions, np.random.default_rng(seed)
    shape = [(1, 1, 1), (105, 1, 1), (105, *base.shape[2:])][seed % 3]
    factors = np.where(rng.random(shape) < 0.3, 0, 10 ** rng.uniform(-2, 1, shape))
    runs = xr.concat([base * factors, base * 0, base * 10], "scenario")
    air = anchored.predict(runs, interval=0.9)
    for field in air.values():
        assert np.isfinite(field).all() and (field >= 0).all()
        assert (field.sel(stat=ORDER).diff("stat") >= 0).all()
        low, mean, high = (field.sel(stat=name, drop=True) for name in ("min", "mean", "max"))
        assert ((low <= mean) & (mean <= high)).all()
    assert ((air.O3_low <= air.O3) & (air.O3_high >= air.O3)).all()


def test_it_learns_the_response_even_on_the_smallest_budget(smoke, anchored):
    errors = tgeos.evaluate(anchored, smoke, pooled=True).set_index("split").response_error
    assert errors["test"].max() < 0.3 and errors["probe"].max() < 0.5


def test_intervals_cover_about_what_they_say(smoke, anchored):
    test = smoke.sel(scenario=scenario_names(smoke, "test"))
    for probability, at_most in {0.5: 0.8, 0.9: 0.99}.items():
        air = anchored.predict(test.emissions, interval=probability)
        covered = (air.PM25_low <= test.PM25) & (air.PM25_high >= test.PM25)
        assert probability - 0.05 < covered.mean() < at_most


def test_a_regional_cut_is_more_novel_than_a_national_one_of_the_same_tonnes(anchored):
    base = anchored.base_inputs
    regional = tgeos.scale(base, 0.5, region="YRD")
    national = base * (regional.sum(["lat", "lon"]) / base.sum(["lat", "lon"])).fillna(1)
    ours, theirs = (anchored.regional_shares(each)["O3"] for each in (regional, national))
    assert 1 - ours < 0.5 * (1 - theirs)


def test_with_many_runs_it_learns_which_way_the_wind_blows(tmp_path, monkeypatch):
    runs, rng = ensembles.projected(20), np.random.default_rng(0)
    runs["emissions"] = runs.emissions * rng.uniform(0.3, 1.7, (20, 1, 1, *runs.PM25.shape[3:]))
    emitted = (runs.emissions / runs.emissions.mean()).mean("source")
    plume = sum(emitted.shift(x=cells, fill_value=0) for cells in (1, 2, 3))
    runs = runs.drop_vars("O3").assign(PM25=runs.PM25.copy(data=0 * runs.PM25 + plume))
    monkeypatch.setattr(shared, "_LEAST_WIND_STEPS", 1)
    model = tgeos.train(runs, profile="smoke", steps=200, cells=16)
    _, upwind, downwind = model.core.experts[0].stencils[:, :2, 1].float().mean((0, 1, 3, 4))
    assert upwind > 1.5 * downwind
    model.save(tmp_path / "model.safetensors")
    again, request = tgeos.load(tmp_path / "model.safetensors"), runs.emissions[-1]
    xr.testing.assert_identical(again.predict(request), model.predict(request))


def test_cells_outside_the_domain_stay_empty_and_gaps_are_passed_over(own_runs):
    gappy = own_runs.copy(deep=True)
    gappy.PM25.loc[{"scenario": "run A", "month": 3}] = np.nan
    gappy.O3.loc[{"stat": "max"}] = np.nan
    air = tgeos.train(gappy, profile="smoke", steps=20).predict(gappy.emissions[-1], interval=0.9)
    for name in air:
        np.testing.assert_array_equal(air[name].isnull(), gappy[name.split("_")[0]][0].isnull())


def test_two_runs_are_enough_to_train(own_runs):
    model = tgeos.train(own_runs.sel(scenario=["today", "run B"]), profile="smoke")
    truth = own_runs.sel(scenario="run A")
    air = model.predict(truth.emissions, interval=0.9)
    assert air.PM25_high.count() == truth.PM25.count()
    assert tgeos.metrics.response_error(air.PM25, truth.PM25, base=base_run(own_runs).PM25) < 0.5


def test_real_runs_with_drivers(real_data):
    runs = geoschem_2050()
    predicted = cross_predict(runs, profile="smoke")
    assert tgeos.metrics.rmse(predicted.PM25, runs.PM25.drop_sel(scenario="base")) < 0.35

    model, run = tgeos.train(runs, profile="smoke", steps=5), runs.sel(scenario="CT_CLE")
    with pytest.raises(ValueError, match=r"needs `forcing=`.*CH4"):
        model.predict(run.emissions)
    with pytest.warns(tgeos.ExtrapolationWarning, match="level of CH4"):
        model.predict(run.emissions, {"CO2": 450, "CH4": 9000})
    assert not model.predict(0 * run.emissions, 0 * run.forcing).to_dataarray().any()


def test_a_family_that_never_varied_has_no_effect(smoke):
    runs = smoke.sel(scenario=["base", "NOx_cut", "VOC_cut", "agriculture_cut"], month=[1])
    runs = runs.assign_coords(split=("scenario", ["train"] * 3 + ["test"]))
    air = predict_runs(tgeos.train(runs, profile="smoke", steps=10), runs, ["agriculture_cut"])
    np.testing.assert_array_equal(air.PM25[0], base_run(runs).PM25)


@pytest.mark.parametrize("make", [ensembles.projected, ensembles.sites])
def test_the_gradient_at_the_base_run_is_that_of_a_small_step(make):
    model = tgeos.train(make(7), profile="smoke", steps=20)
    base, weights = model.base_inputs, {"PM25": xr.DataArray(1.0)}
    (before, slope), (after, _) = (model.gradient(base * f, weights) for f in (1, 0.99))
    assert (slope * base).sum() * -0.01 == pytest.approx(after - before, rel=0.02)
    assert after < before


def test_a_target_that_no_run_changed_stays_as_it_is():
    runs = ensembles.projected(6)
    runs["O3"] = base_run(runs).O3.broadcast_like(runs.O3).copy()
    air = tgeos.train(runs, profile="smoke", steps=10).predict(runs.emissions[-1], interval=0.9)
    for name in ("O3", "O3_low", "O3_high"):
        np.testing.assert_allclose(air[name], base_run(runs).O3, rtol=1e-6)


def test_no_change_has_no_interval_and_a_small_one_a_small_one(anchored):
    widths = []
    for factor in (1, 0.999, 0.5):
        air = anchored.predict(factor * anchored.base_inputs, interval=0.9)
        widths.append(float((air.PM25_high - air.PM25_low).mean()))
    assert widths[0] == 0 < widths[1] < 0.02 * widths[2]


def test_it_prints_its_cross_validated_errors_beside_the_baselines(anchored):
    scores = anchored.scores
    assert (scores.loc["no_change"] == 1).all() and "gaussian_process" in repr(anchored)
    assert (scores.loc["anchored"] < scores.loc["kernels"]).all()


def test_a_fold_knows_nothing_of_its_own_runs_and_keeps_near_copies_together():
    runs = ensembles.factors(9).assign_coords(group=("scenario", list("abbccddee")))
    spoiled = runs.copy(deep=True)
    spoiled.PM25[1:3] *= 1.5
    answers, core = [], tgeos.train(runs, profile="smoke", steps=1).core
    for each in (runs, spoiled):
        reference, training = training_runs(each)
        sample = Sample(training, Base.from_run(reference), core.layout, 1000, folds=3)
        assert sample.fold.tolist() == [0, 0, 1, 1, 2, 2]
        sample.size[:] = 1  # which places are drawn is no part of a model
        for number in range(len(core.experts)):
            torch.manual_seed(0)
            expert = core._expert(number, steps=3)
            expert.learn(sample, 0)
            answers.append(expert.answer_sample(sample, 0).change)
    torch.testing.assert_close(
        answers[: len(answers) // 2], answers[len(answers) // 2 :], atol=1e-3, rtol=1e-3
    )


def test_at_sites_it_beats_a_plain_gaussian_process_and_passes_over_gaps(tmp_path):
    runs = ensembles.sites(14)
    rival = tgeos.evaluate(tgeos.train(runs, "gaussian_process"), runs, pooled=True)
    runs.PM25[3, 0, :, 1] = np.nan
    tgeos.train(runs).save(tmp_path / "sites.safetensors")
    model = tgeos.load(tmp_path / "sites.safetensors")
    assert (tgeos.evaluate(model, runs, pooled=True).response_error < rival.response_error).all()
    np.testing.assert_array_equal(model.predict(model.base_inputs).O3, base_run(runs).O3)


@pytest.mark.parametrize("degrees", [0.25, 0.5, 2.0])
def test_the_reach_is_in_kilometres(degrees):
    grid = {"lat": np.arange(-3, 4) * degrees, "lon": np.arange(160) * degrees}
    base = type("Base", (), {"grid": tgeos.data.Grid.of(xr.Dataset(coords=grid))})
    strides = np.array(Layout.reaching(base, 1000, sided=4).strides)
    assert 800 < strides[:, 1].sum() * degrees * 111.2 <= 1000


def test_transport_keeps_mass_and_crosses_the_date_line_on_a_global_grid_only():
    fields, layout = torch.zeros(15, 40), Layout([[1, 1], [2, 2], [4, 4]], [], 0)
    fields[7, 0] = 1
    regional, world = (transport(fields, layout, wraps, slice(None))[-1] for wraps in (False, True))
    assert world.sum() == pytest.approx(1) and regional.sum() < 0.6
    assert regional.view(15, 40)[:, 8:].sum() == 0 < world.view(15, 40)[7, -7]


@pytest.mark.parametrize("wraps", [False, True])
def test_transport_at_some_cells_has_the_maps_values_and_the_numerical_gradients(wraps):
    torch.manual_seed(0)
    layout, cells = Layout([[1, 2], [5, 7]], [[1, 1, 2]], 0), torch.tensor([0, 4, 7, 7, 19])
    fields, stencils = (
        torch.rand(shape).double().requires_grad_() for shape in [(2, 4, 5), (2, 2, 3, 4, 5)]
    )

    def reads(fields, stencils=None, cells=cells):
        return torch.stack(transport(fields, layout, wraps, cells, stencils))

    assert reads(fields, stencils).equal(reads(fields, stencils, slice(None))[..., cells])
    assert torch.autograd.gradcheck(reads, (fields, stencils))
    assert torch.autograd.gradcheck(reads, (fields,))


def test_the_closed_form_errors_are_those_of_refitting():
    torch.manual_seed(0)
    parts, floor = [torch.randn(5, 1, size, 4) for size in (2, 1, 3, 2)], torch.tensor([[0.1]])
    response, truth = Response(*parts, floor), torch.randn(5, 1, 2, 4)
    without_first = local.regress(
        *local.moments(Response(*(p[1:] for p in parts), floor), truth[1:])
    )
    error = without_first.change(response)[0] - truth[0]
    torch.testing.assert_close(local.leave_one_out(response, truth)[0][0], error)


def test_designed_runs_span_each_range_and_one_cuts_everything(smoke):
    table = draw_table(4, 10, np.random.default_rng(0))
    assert (np.sort(table // 0.15, 0) == np.arange(10)[:, None]).all()
    assert len(draw_maps(base_run(smoke).emissions, 1, np.random.default_rng(0))) == 1
    levels = draw_maps(base_run(smoke).emissions, 6, np.random.default_rng(0)).mean((2, 3))
    assert levels[0].max() < 0.7 and levels.max(0).min() > 0.6


def test_without_an_inventory_each_stand_in_has_a_channel_and_a_constant_target_is_no_trouble():
    runs = ensembles.factors(8, with_inventory=False)
    runs["O3"] = base_run(runs).O3.broadcast_like(runs.O3).copy()
    model = tgeos.train(runs, profile="smoke", steps=10)
    assert model.core.experts[0].network.mixing.members.sum(1).tolist() == [1] * 4
    np.testing.assert_allclose(model.predict(runs.factors[-1]).O3, base_run(runs).O3, rtol=1e-6)


def test_what_arrives_adds_up_and_gives_the_same_answer(anchored):
    core, months, cells = anchored.core, torch.tensor([6, 0]), torch.arange(90, 130)
    base, forcing = core.base.emissions[months].to(core.mixing), core.mixing.new_empty(1, 0)
    cuts = torch.stack(
        [-0.3 * base * (torch.arange(105) % 2 == n).to(base).view(-1, 1, 1) for n in (0, 1)]
    )
    arriving = core.arriving(torch.einsum("cs,nmsyx->nmcyx", core.mixing, cuts), months, cells)
    together = core.respond(arriving.sum(0, keepdim=True), forcing, months, cells)
    expected = core.at_cells(0.7 * base[None], forcing, months, cells)
    torch.testing.assert_close(together, expected, rtol=1e-4, atol=1e-3)
