import pytest
import xarray as xr

import tgeos
from tgeos.companion import pretrained
from tgeos.synthetic.ensemble import build


@pytest.mark.parametrize(
    ("profile", "month", "recorded"), [("quick", 7, [0.217, 0.242]), ("full", 2, [0.276, 0.529])]
)
def test_the_shipped_weights_keep_their_scores_on_a_fresh_sandbox(profile, month, recorded):
    """One month's response errors. If the sandbox has changed, retrain with `make weights`."""
    ensemble = build(profile, months=[month])
    ensemble = ensemble.sel(scenario=ensemble.split != "probe")
    model = pretrained.with_weights(ensemble, f"tgeos-{profile}")
    errors = tgeos.evaluate(model, ensemble, pooled=True).set_index("target")
    assert errors.response_error[["PM25", "O3"]].tolist() == pytest.approx(recorded, rel=0.03)
    assert (errors.R2 > 0.975).all()
    assert (pretrained.WEIGHTS / f"tgeos-{profile}.safetensors").stat().st_size < 3e6
    assert model.core.scaling.feature_count == 1045 and model.settings["tokens"] == "cells"


def test_weights_alone_rebuild_the_whole_model(own_runs, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "WEIGHTS", tmp_path)
    model = tgeos.train(own_runs, "transformer", "smoke", steps=3)
    pretrained.save_weights(model, "mine")
    again, emissions = pretrained.with_weights(own_runs, "mine"), own_runs.emissions[1]
    xr.testing.assert_identical(again.predict(emissions), model.predict(emissions))
    assert (again.summary, again.settings) == (model.summary, model.settings)


def test_the_us_model_is_trained_once(own_runs, tmp_path, monkeypatch):
    monkeypatch.setenv("TGEOS_CACHE", str(tmp_path))
    unread = [own_runs]
    monkeypatch.setattr(pretrained, "epa_rfmeval", unread.pop)
    monkeypatch.setattr(pretrained, "train", lambda runs: tgeos.train(runs, "no_change"))
    assert [tgeos.pretrained("us-pm25").origin for _ in range(2)] == [own_runs.origin] * 2


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(ValueError, match="tgeos-quick, tgeos-full, us-pm25"):
        tgeos.pretrained("tgeos-smoke")
