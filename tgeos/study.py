"""What every notebook shares: its ensemble, its cached models and its output folder."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from tgeos import plots
from tgeos.data.ensemble import open_ensemble, scenario_names
from tgeos.data.labels import PROFILES, choose
from tgeos.data.sandbox.ensemble import sandbox
from tgeos.data.sandbox.simulation import ORIGIN
from tgeos.data.storage import atomic, cached, code_fingerprint, fingerprint
from tgeos.data.tables import write_table
from tgeos.models.emulator import MODELS, Emulator, core_class, train
from tgeos.models.evaluation import cross_predict, predict_runs
from tgeos.models.files import load
from tgeos.outputs import output_folder, record

T = TypeVar("T")


class Study:
    """One run of one notebook. `parameters` are all those of its parameters cell."""

    def __init__(self, notebook: str, **parameters: Any) -> None:
        parameters = {"profile": None, "ensemble": None, "seed": 0, "out": None} | parameters
        profile = parameters["profile"] or os.environ.get("TGEOS_PROFILE") or "quick"
        self.profile = choose("profile", profile, PROFILES)
        self.notebook, self.parameters, self.seed = notebook, parameters, parameters["seed"]
        self.out = output_folder(notebook, parameters | {"profile": self.profile})
        self._sources: dict[str, str] = {}
        self._files: list[str] = []
        self._emulators: dict[str, Emulator] = {}
        plots.use_style()

    @cached_property
    def ensemble(self) -> xr.Dataset:
        """The user's file, or else the profile's sandbox."""
        path = self.parameters["ensemble"]
        return self.use(open_ensemble(path) if path else sandbox(self.profile))

    def use(self, data: xr.Dataset) -> xr.Dataset:
        """Name `data` as the origin of what is saved from now on."""
        self.origin: str = data.attrs["origin"]
        self._sources[self.origin] = fingerprint(data)
        return data

    @property
    def on_sandbox(self) -> bool:
        """Whether the sandbox can be rerun for the truth."""
        return not self.parameters["ensemble"] and self.ensemble.attrs["origin"] == ORIGIN

    @staticmethod
    def pick(kind: str, given: object, choices: Iterable[T], preferred: Iterable[Any] = ()) -> T:
        """The user's choice, which must exist; else the first preferred one that the data have."""
        choices = list(choices)
        if given is not None:
            return choose(kind, given, choices)
        return next((choice for choice in preferred if choice in choices), choices[0])

    def emulator(self, model: str, **options: Any) -> Emulator:
        """The model trained on this ensemble, from the cache if it can be saved."""
        key = self._key(model, options)
        if key not in self._emulators:
            if core_class(model).saveable:
                path = cached(
                    f"{model}.safetensors", key, lambda to: self._train(model, options).save(to)
                )
                self._emulators[key] = load(path)
            else:
                self._emulators[key] = self._train(model, options)
        return self._emulators[key]

    def predictions(self, model: str, **options: Any) -> xr.Dataset:
        """The model's answers for runs that it never saw: the test and probe scenarios or, where
        there is no test scenario, the training runs by cross-validation."""

        def write(path: Path) -> None:
            parts = []
            if not scenario_names(self.ensemble, "test"):
                training = {"profile": self.profile, "seed": self.seed} | options
                parts.append(cross_predict(self.ensemble, model, **training))
            if names := scenario_names(self.ensemble, "test", "probe"):
                parts.append(predict_runs(self.emulator(model, **options), self.ensemble, names))
            xr.concat(parts, "scenario").drop_encoding().to_netcdf(path)

        return xr.load_dataset(cached(f"{model}-predictions.nc", self._key(model, options), write))

    def save(self, thing: Figure | pd.DataFrame, name: str, note: str = "") -> None:
        """Write a figure as PNG or a table as CSV, marked with the data's origin and the note."""
        origin = self.origin if self._sources else self.ensemble.attrs["origin"]
        suffix = "png" if isinstance(thing, Figure) else "csv"
        path = self.out / f"{self.notebook.split('_')[0]}_{name}.{suffix}"
        if isinstance(thing, Figure):
            plots.stamp(thing, f"Data: {origin}. {note}")
            with atomic(path) as draft:
                thing.savefig(draft, dpi=150, bbox_inches="tight", metadata={"Source": origin})
        else:
            marks = {"origin": thing.get("origin", origin)} | ({"note": note} if note else {})
            write_table(thing.assign(**marks), path)
        self._files = sorted({*self._files, path.name})
        parameters = self.parameters | {"profile": self.profile}
        del parameters["out"]
        entry = {"parameters": parameters, "data": self._sources, "files": self._files}
        record(self.out, self.notebook, entry)

    def _train(self, model: str, options: Mapping[str, Any]) -> Emulator:
        return train(self.ensemble, model, self.profile, self.seed, **options)

    def _key(self, model: str, options: Mapping[str, Any]) -> str:
        name = choose("model", model, MODELS)
        kind = core_class(name)
        code = code_fingerprint(kind.__module__, cross_predict.__module__)
        data = self._sources[self.ensemble.attrs["origin"]]
        settings = sorted(kind.settings(self.profile, **options).items())
        return fingerprint((name, settings, self.seed, code, data))
