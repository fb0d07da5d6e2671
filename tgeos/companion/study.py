"""What every notebook shares: its ensemble, its cached models and its output folder."""

import json
import timeit
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from dask.base import tokenize
from matplotlib.figure import Figure

from tgeos import plots
from tgeos._util.labels import PROFILES, choose
from tgeos._util.progress import progress
from tgeos._util.storage import atomic, cached, code_fingerprint, fingerprint
from tgeos._util.tables import write_table
from tgeos.companion.outputs import announce, compare_scores, file_stem, record
from tgeos.companion.pretrained import PRETRAINED, pretrained
from tgeos.companion.published import changes, literal, notebook_folder, output_folder, profile_of
from tgeos.data.ensemble import base_run, inputs, open_ensemble, scenario_names, target_names
from tgeos.data.grid import Grid
from tgeos.data.regions import named_regions, region_mask, subregions
from tgeos.models.building import MODELS, core_class, train
from tgeos.models.emulator import Emulator
from tgeos.models.evaluation import cross_predict, predict_held_out
from tgeos.models.loading import load
from tgeos.synthetic.ensemble import sandbox
from tgeos.synthetic.simulation import ORIGIN

_PEAK_MONTHS = {"PM25": 1, "O3": 7, "O3_MDA8": 7}  # those that the paper maps


class Study:
    """One run of a `notebook`, with all the `parameters` of its parameters cell.

    It acts on `profile`, `ensemble`, `model`, `settings`, `recipe`, `retrain`, `beside`, `seed`,
    `out` and `pdf`, which docs/running.md describes, and records the others in the manifest.
    Its methods check what the user has `given`: None for the default, one label, or several.
    Their `model` is a name, a pretrained name or a path, by default the notebook's own, and
    `options` are its settings.

    Example: `study = tgeos.Study("my_notebook", model="mlp", settings={"steps": 100})`.
    """

    progress = staticmethod(progress)

    def __init__(self, notebook: str, **parameters: Any) -> None:
        self.notebook, self.profile = notebook, profile_of(parameters)
        self.parameters = parameters | {"profile": self.profile}
        self.seed, self.model = parameters.get("seed", 0), parameters.get("model") or "anchored"
        self._changes = changes(notebook, parameters)
        self.out = output_folder(self.profile, parameters.get("out"), self._changes)
        self._sources: dict[str, str] = {}
        self._digests: dict[str, str] = {}
        self._stems: dict[str, str] = {}
        self._files: set[str] = set()
        self._latest: dict[str, Emulator] = {}
        plots.use_style()
        announce(self.profile, self.out)

    @cached_property
    def ensemble(self) -> xr.Dataset:
        """The user's file, or else the sandbox: the profile's, or a pretrained model's."""
        if path := self.parameters.get("ensemble"):
            return self.use(open_ensemble(path))
        if not self.on_sandbox:
            raise ValueError(f"{self.model} did not learn the sandbox: set `ensemble` to its runs.")
        own = {f"tgeos-{profile}": profile for profile in PROFILES}
        return self.use(sandbox(own.get(self.model, self.profile)))

    def use(self, data: xr.Dataset) -> xr.Dataset:
        """Make `data` the origin of what is saved next. Example: `ens = study.use(my_runs)`."""
        self._sources.pop(data.attrs["origin"], None)
        self._sources[data.attrs["origin"]] = self._digest(data)
        if "scenario" in data.dims:
            self.ensemble = data
        return data

    @property
    def origin(self) -> str:
        """Where the data that were last used came from."""
        return list(self._sources)[-1] if self._sources else self.ensemble.attrs["origin"]

    @property
    def on_sandbox(self) -> bool:
        """Whether the data and the model are the sandbox's, which can be rerun for the truth."""
        if self.parameters.get("ensemble") or set(self._sources) - {ORIGIN}:
            return False
        return _name(self.model) in MODELS or self.emulator().origin == ORIGIN

    @staticmethod
    def pick[T](kind: str, given: object, choices: Iterable[T], preferred: Iterable[Any] = ()) -> T:
        """One of the `choices` of a `kind`: by default the first `preferred` one among them.
        Example: `study.pick("statistic", None, ens.stat.values, ["mean"])`."""
        return Study.picks(kind, None if given is None else [given], choices, [*preferred], 1)[0]

    @staticmethod
    def picks[T](
        kind: str, given: Any, choices: Iterable[T], preferred: Sequence[Any], most: int = 0
    ) -> list[T]:
        """Some `choices` of a `kind`: by default those `preferred`, made up with others to as many,
        or to `most`. Example: `study.picks("species", None, ens.species.values, ["NO"])`."""
        choices = list(choices)
        if given is None:
            ranked = dict.fromkeys([*(name for name in preferred if name in choices), *choices])
            return list(ranked)[: most or len(preferred)]
        return list(dict.fromkeys(choose(kind, name, choices) for name in _listed(given, choices)))

    @property
    def held_out(self) -> list[str]:
        """The test scenarios or, where there are none, those that cross-validation leaves out."""
        base, runs = self.ensemble.attrs["base_scenario"], scenario_names(self.ensemble, "train")
        return scenario_names(self.ensemble, "test") or [name for name in runs if name != base]

    def scenarios(
        self, given: Any, preferred: Sequence[str] = ("SSP2_2040", "SSP3_2040")
    ) -> list[str]:
        """Held-out scenarios, by default those `preferred`. Example: `study.scenarios(None)`."""
        probes = [] if given is None else scenario_names(self.ensemble, "probe")
        return self.picks("held-out scenario", given, self.held_out + probes, preferred)

    def targets(self, given: Any) -> list[str]:
        """Targets: by default PM25 and O3, or the first two. Example: `study.targets("O3")`."""
        return self.picks("target", given, target_names(self.ensemble), ["PM25", "O3"])

    def month(self, given: Any, target: str) -> int:
        """By default the paper's for a `target`, or its peak. Example: `study.month(7, "O3")`."""
        size = abs(self.ensemble[target]).mean(set(self.ensemble[target].dims) - {"month"})
        return self.months(given, [_PEAK_MONTHS.get(target), size.to_series().idxmax()])[0]

    def months(self, given: Any, preferred: Sequence[Any] = (1, 4, 7, 10)) -> list[int]:
        """Months by number or name, or those `preferred`. Example: `study.months("Jan, 7")`."""
        numbers = {plots.month_name(m).lower()[:end]: m for m in range(1, 13) for end in (3, 9)}
        if given is not None:
            given = [numbers.get(str(month).lower(), month) for month in _listed(given)]
        return self.picks("month", given, self.ensemble.month.values.tolist(), preferred)

    def regions(self, given: Any, most: int = 5) -> dict[str, xr.DataArray]:
        """Each place's share of each region, 0 without data. By default at `most` so many of the
        customary regions, or the data's own, or the "domain". Example: `study.regions("NCP")`."""
        fields = base_run(self.ensemble[target_names(self.ensemble)]).to_dataarray()
        covered = fields.notnull().any(["month", "stat"]).all("variable")
        usual = named_regions(self.ensemble) or subregions(self.ensemble)
        shares = {
            str(name): covered * region_mask(self.ensemble, None if name == "domain" else name)
            for name in (usual if given is None else _listed(given))
        }
        with_data = [(name, share) for name, share in shares.items() if share.any()]
        if given is not None and (empty := shares.keys() - dict(with_data)):
            raise ValueError(f"The region {empty.pop()} holds no cell with data.")
        return dict(with_data[: None if given else most]) or {"domain": covered * 1.0}

    @property
    def models(self) -> dict[str, Any]:
        """The notebook's `model` and those `beside` it, under the names that figures give them."""
        beside = _listed(self.parameters["beside"]) if self.parameters.get("beside") else []
        names = [_name(model) for model in (self.model, *beside)]
        # A file goes by its stem, unless that could be taken for a model's name.
        labels = [Path(n).name if Path(n).stem.lower() in MODELS else Path(n).stem for n in names]
        return dict(zip(map(plots.readable, labels), names, strict=True))

    def emulator(self, model: Any = None, **options: Any) -> Emulator:
        """A model, trained on this ensemble and cached, but for the shipped Transformer on the
        sandbox. Example: `study.emulator("mlp", steps=100)`."""
        name, options = self._recipe(model, options)
        key = self._key(name, options, with_data=name in MODELS)
        if key not in self._latest:
            self._latest = {}  # several large models would not fit in memory
            self._latest = {key: self._get(name, options, key)}
        return self._latest[key]

    def predictions(self, model: Any = None, **options: Any) -> xr.Dataset:
        """The model's answers for runs that it never saw: the test and probe scenarios or, with no
        test scenario, the training runs, cross-validated. Example: `study.predictions("mlp")`."""
        ensemble, (name, settings) = self.ensemble, self._recipe(model, options)

        def write(path: Path) -> None:
            parts, note = [], ""
            if not scenario_names(ensemble, "test"):
                like = None if name in MODELS else self.emulator(name)
                kind, training = (like.name, like.settings) if like else (name, settings)
                training = {"profile": self.profile, "seed": self.seed} | training
                parts = [cross_predict(ensemble, kind, **training)]
                note = f"{kind}, cross-validated over the training runs"
            if scenario_names(ensemble, "test", "probe"):
                emulator = self.emulator(model, **options)
                parts.append(predict_held_out(emulator, ensemble))
                elsewhere = f", trained on {emulator.origin}" * (emulator.origin != ensemble.origin)
                note = note or emulator.summary + elsewhere
            xr.concat(parts, "scenario").assign_attrs(note=note).drop_encoding().to_netcdf(path)

        return xr.load_dataset(cached("predictions.nc", self._key(name, settings), write))

    def costs(self, model: Any = None, **options: Any) -> dict[str, Any]:
        """A model's training note, its seconds to train and to predict a year, and its file's MB.
        Example: `study.costs("mlp")`, next to `predictions`, while the model is in memory."""

        def write(path: Path) -> None:
            emulator = self.emulator(model, **options)
            base, months = emulator.reference, emulator.reference.month
            timer = timeit.Timer(lambda: emulator.predict(inputs(base), base.get("forcing")))
            if (seconds := timer.timeit(1)) < 8:  # again, as the first time includes warming up
                seconds = min(timer.repeat(3, 1))
            if emulator.core.saveable:
                emulator.save(path)
            costs = {"training": emulator.summary, "training (s)": emulator.training_seconds}
            costs["one year (s)"] = seconds * (12 / months.size if months.any() else 1)
            costs["saved (MB)"] = path.stat().st_size / 1e6 if path.exists() else float("nan")
            path.write_text(json.dumps(costs))

        key = self._key(*self._recipe(model, options))
        return json.loads(cached("costs.json", key, write).read_text())

    def compared(self, model: Any, target: str) -> xr.Dataset:
        """A `target`'s `CTM`, `emulator` and `base` for each predicted run, where the CTM has it.
        A mapping adds a dimension `model`. Example: `study.compared(study.models, "O3")`."""
        if isinstance(model, Mapping):
            each = [self.compared(one, target) for one in model.values()]
            both = xr.concat([one.emulator for one in each], pd.Index(list(model), name="model"))
            return each[0].assign(emulator=both)
        predicted, runs = self.predictions(model)[target], self.ensemble[target]
        base = runs.sel(scenario=self.ensemble.attrs["base_scenario"], drop=True)
        truth = runs.sel(scenario=predicted.scenario.values).where(base.notnull())
        fields = {"CTM": truth, "emulator": predicted.where(truth.notnull().variable), "base": base}
        bare = xr.Dataset({name: field.reset_coords(drop=True) for name, field in fields.items()})
        return bare.assign_coords(Grid.of(self.ensemble).coords).load()

    def summary(self, *models: Any) -> str:
        """How the `models` were trained and tested. Example: `print(study.summary())`."""
        notes = (self.predictions(model).attrs["note"] for model in models or self.models.values())
        return f"Emulator: {'; '.join(notes)}."

    def beside_paper(self, rows: Mapping[str, tuple[Any, str]]) -> pd.DataFrame:
        """Our numbers by the paper's. Example: `study.beside_paper(rows={"R2": (r2, "0.9")})`."""
        table = pd.DataFrame(rows, ["ours", "paper"]).T.rename_axis("quantity")
        table["ours"] = table["ours"].map(_span)
        table.insert(1, "origin", self.origin)
        return table.assign(paper_origin="GEOS-Chem 14.2.2 (Li et al., 2026)")

    def check(self, scores: Any, rtol: float = 0.15, atol: float = 0.01) -> None:
        """At `smoke` with the default parameters, fail unless `scores` are within `rtol` and `atol`
        of notebooks/smoke_scores. Example: `study.check({"error": 0.3})`, once in a notebook."""
        if self.profile == "smoke" and not self._changes:
            named = {", ".join(map(str, _listed(k, [k]))): float(v) for k, v in scores.items()}
            table = notebook_folder() / "smoke_scores" / f"{self.notebook}.csv"
            compare_scores(table, named, rtol, atol)

    def path(self, name: str, suffix: str) -> Path:
        """The output file for a `name` and `suffix`. Example: `study.path("change", ".nc")`."""
        runs = self.ensemble.scenario.values.tolist() if "ensemble" in vars(self) else []
        stem = self._stems.setdefault(name, file_stem(name, runs, self._stems.values()))
        path = self.out / f"{self.notebook.split('_')[0]}_{stem}{suffix}"
        self._files.add(path.name)
        return path

    def save(self, thing: Figure | pd.DataFrame, name: str, note: str = "") -> None:
        """Write a `thing` under a `name`, with the origin and a `note`: a figure as PNG, and PDF if
        asked, or a table as CSV. Example: `study.save(figure, "maps")`."""
        if isinstance(thing, Figure):
            plots.stamp(thing, f"Data: {self.origin}. {note}")
            keys = {".png": "Source"} | ({".pdf": "Subject"} if self._is_set("pdf") else {})
            for suffix, key in keys.items():
                with atomic(self.path(name, suffix)) as draft:
                    dpi = 300 if suffix == ".pdf" else 150
                    thing.savefig(draft, dpi=dpi, bbox_inches="tight", metadata={key: self.origin})
                thing.set_layout_engine("none")  # laid out once, however often it is drawn
        else:
            marks = {"origin": thing.get("origin", self.origin)} | ({"note": note} if note else {})
            write_table(thing.assign(**marks), self.path(name, ".csv"))
        parameters = {name: value for name, value in self.parameters.items() if name != "out"}
        entry = {"parameters": parameters, "data": self._sources, "files": sorted(self._files)}
        record(self.out, self.notebook, entry)

    def _digest(self, data: xr.Dataset) -> str:
        """The data's hash. A token of their totals notices an edit at a fraction of its cost."""
        parts = {name: (field, field.attrs) for name, field in data.items()}
        if (large := data.get("emissions")) is not None:
            parts["emissions"] = large.sum(large.dims[-1:], skipna=False), large.attrs
        if (token := tokenize(parts, data.attrs)) not in self._digests:
            self._digests[token] = fingerprint(data)
        return self._digests[token]

    def _is_set(self, flag: str) -> bool:
        return choose(f"value of `{flag}`", self.parameters.get(flag) or False, (True, False))

    def _recipe(self, model: Any, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """A model's name or path, and its options, which for the notebook's own are the user's."""
        name = _name(model or self.model)
        if name == _name(self.model):
            settings = literal(str(self.parameters.get("settings") or {}))
            if not isinstance(settings, dict):
                raise ValueError(f"settings is {settings!r}; expected such as {{'steps': 100}}.")
            recipe = self.parameters.get("recipe")
            options = settings | ({"recipe": recipe} if recipe else {}) | options
        if name not in MODELS and options:
            raise ValueError(f"{name} is trained already, so it takes no settings: {options}.")
        is_default = (name, options, self.seed) == ("transformer", {}, 0)
        shipped = f"tgeos-{self.profile}"
        if is_default and shipped in PRETRAINED and not self._is_set("retrain") and self.on_sandbox:
            return shipped, {}
        return name, options

    def _get(self, name: str, options: dict[str, Any], key: str) -> Emulator:
        def fit() -> Emulator:
            return train(self.ensemble, name, self.profile, self.seed, **options)

        if name not in MODELS:
            emulator = pretrained(name) if name in PRETRAINED else load(name)
            self._sources = {emulator.origin: fingerprint(emulator.reference)} | self._sources
            return emulator
        if not core_class(name).saveable:
            return fit()
        return load(cached(f"{name}.safetensors", key, lambda to: fit().save(to)))

    def _key(self, name: str, options: Mapping[str, Any], with_data: bool = True) -> str:
        """All that a result depends on: the model, the data as they are now, and the code."""
        if name in MODELS:
            model: Any = sorted(core_class(name).settings(self.profile, **options).items())
        else:
            model = name in PRETRAINED or Path(name).stat().st_mtime_ns
        data, code = with_data and self._digest(self.ensemble), (__name__, train.__module__)
        return fingerprint((name, model, self.profile, self.seed, data, code_fingerprint(*code)))


def _name(model: Any) -> str:
    """A model's name as it is spelt, or its file's absolute path."""
    if str(model) not in (*MODELS, *PRETRAINED) and (path := Path(model).expanduser()).is_file():
        return str(path.absolute())
    return choose("model or model file", model, [*MODELS, *PRETRAINED])


def _listed(given: Any, choices: Iterable[object] = ()) -> list[Any]:
    """A list as it is, or as a command line gives it: one value, or several between commas."""
    if isinstance(given, str) and given not in choices:
        return [part.strip() for part in given.split(",")]
    return list(given) if isinstance(given, list | tuple) and given else [given]


def _span(values: Any) -> str:
    if isinstance(values, str):
        return values
    ends = pd.Series(values, dtype=float).agg(["min", "max"]).dropna()
    return " to ".join(dict.fromkeys(f"{end:.3f}" for end in ends)) or "not in these data"
