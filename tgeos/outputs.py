"""Where a notebook's figures and tables go, and the manifest that says how they were made."""

import ast
import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import nbformat
from filelock import FileLock

from tgeos.data.storage import ROOT, atomic, fingerprint

_PACKAGES = ("tgeos", "numpy", "pandas", "xarray", "scipy", "torch", "scikit-learn", "lightgbm")


def notebook_folder() -> Path:
    """The notebooks as published: inside the installed package, or in the checkout."""
    shipped = ROOT / "tgeos" / "notebooks"
    return shipped if shipped.is_dir() else ROOT / "notebooks"


def default_parameters(notebook: Path) -> dict[str, Any]:
    """The values in a notebook's `parameters` cell."""
    cells = nbformat.read(notebook, as_version=4).cells
    source = next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", []))
    lines = [line for line in ast.parse(source).body if isinstance(line, ast.Assign)]
    return {ast.unparse(line.targets[0]): ast.literal_eval(line.value) for line in lines}


def output_folder(notebook: str, profile: str, parameters: dict[str, Any]) -> Path:
    """`out` if given, else figures/<profile>/. Other parameters than the published notebook's get
    a folder of their own, so that they never overwrite the default run or each other."""
    here = Path.cwd()
    figures = (here.parent if here.name == "notebooks" else here) / "figures"
    changed = changed_parameters(notebook, parameters)
    if parameters["out"] is None:
        return figures / (f"{profile}-{fingerprint(changed)[:8]}" if changed else profile)
    out = Path(parameters["out"]).absolute()
    if out.resolve() == (figures / "full").resolve() and (changed or profile != "full"):
        raise ValueError(f"{out} holds the default run at the full profile. Choose another `out`.")
    return out


def changed_parameters(notebook: str, parameters: dict[str, Any]) -> dict[str, Any]:
    published = notebook_folder() / f"{notebook}.ipynb"
    defaults = default_parameters(published) if published.exists() else {}
    return {
        name: value
        for name, value in sorted(parameters.items())
        if name not in ("profile", "out") and value != defaults.get(name)
    }


def record(folder: Path, notebook: str, entry: dict[str, Any]) -> None:
    """Replace a notebook's entry in the folder's manifest.json."""
    path = folder / "manifest.json"
    folder.mkdir(parents=True, exist_ok=True)
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    with FileLock(folder / ".manifest.lock"):
        manifest = json.loads(path.read_text()) if path.exists() else {}
        manifest[notebook] = entry | {"versions": versions}
        with atomic(path) as draft:
            draft.write_text(json.dumps(manifest, indent=1, sort_keys=True, default=str) + "\n")
