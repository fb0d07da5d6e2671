"""Matching a request to a model's labels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from tgeos.data.ensemble import EMISSION_DIMS, check_emission_units, is_relative
from tgeos.data.grid import match_grid
from tgeos.models.core import as_tensor

Forcing = xr.DataArray | Mapping[str, float] | None


class Request(NamedTuple):
    emissions: xr.DataArray  # in the model's order
    fluxes: Tensor  # the same as (scenario, month, source, lat, lon), even for one scenario
    forcing: Tensor  # (scenario, name)
    months: Tensor  # the index of each month among the model's

    def scenario(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        return self.fluxes[index], self.forcing[index], self.months


def match_request(emissions: xr.DataArray, forcing: Forcing, known: xr.Dataset) -> Request:
    emissions = _match_emissions(emissions, known)
    fluxes = as_tensor(emissions).reshape(-1, *emissions.shape[-4:])
    lowest, highest = fluxes.aminmax()
    if not (lowest.isfinite() and highest.isfinite()):
        raise ValueError("`emissions` holds NaN or infinity; expected finite numbers.")
    if lowest < 0 and not is_relative(known.emissions):
        raise ValueError("`emissions` holds negative values; expected 0 or more.")
    months = torch.as_tensor(known.indexes["month"].get_indexer(emissions.indexes["month"]))
    return Request(emissions, fluxes, _match_forcing(forcing, emissions, known), months)


def _match_emissions(emissions: xr.DataArray, known: xr.Dataset) -> xr.DataArray:
    if not isinstance(emissions, xr.DataArray):
        raise ValueError("Expected the emissions as a DataArray, such as `ensemble.emissions`.")
    if "month" in emissions.coords and "month" not in emissions.dims:
        emissions = emissions.expand_dims("month")
    if set(emissions.dims) | {"scenario"} != set(EMISSION_DIMS):
        raise ValueError(
            f"`emissions` has dimensions {emissions.dims}; expected {EMISSION_DIMS}, "
            "with or without scenario."
        )
    if {"units", "relative_to_base"} & set(emissions.attrs):  # arithmetic may drop attributes
        check_emission_units(known.emissions.assign_attrs(emissions.attrs))
        if is_relative(emissions) != is_relative(known.emissions):
            kind = "changes, marked" if is_relative(known.emissions) else "absolute emissions, not"
            raise ValueError(f"This model takes {kind} `relative_to_base`.")
    emissions = emissions.assign_coords(source=emissions.source.values.astype(str))
    for dim in ("month", "source"):
        given, trained = emissions[dim].values.tolist(), known[dim].values.tolist()
        if unknown := [str(label) for label in given if label not in trained]:
            raise ValueError(f"The model was not trained on the {dim} {', '.join(unknown)}.")
        if not given or len(set(given)) < len(given):
            raise ValueError(f"`emissions` needs at least one {dim}, and none of them twice.")
    if given != trained:
        if missing := [label for label in trained if label not in given]:
            raise ValueError(f"`emissions` lacks the source {', '.join(missing)}.")
        emissions = emissions.sel(source=trained)
    emissions = match_grid(emissions, known, "`emissions`")
    return emissions.transpose(*EMISSION_DIMS, missing_dims="ignore")


def _match_forcing(forcing: Forcing, emissions: xr.DataArray, known: xr.Dataset) -> Tensor:
    """The domain-wide drivers as (scenario, name), in the model's order."""
    count = emissions.sizes.get("scenario", 1)
    if "forcing" not in known:
        if forcing is not None:
            raise ValueError("A `forcing` was given, but this model was trained without one.")
        return torch.empty(count, 0)
    names = known["name"].values.tolist()
    if isinstance(forcing, Mapping):
        forcing = xr.DataArray(list(forcing.values()), {"name": list(forcing)}, "name")
    if forcing is None or sorted(forcing["name"].values.ravel()) != sorted(names):
        raise ValueError(f"This model needs `forcing=` with a value for each of {names}.")
    if "scenario" in forcing.dims:
        wanted = np.atleast_1d(emissions.coords.get("scenario", "")).tolist()
        if missing := set(wanted) - set(forcing.scenario.values.tolist()):
            raise ValueError(f"`forcing` has several scenarios, but not {sorted(missing)}.")
        forcing = forcing.sel(scenario=wanted)
    values = as_tensor(forcing.sel(name=names).transpose(..., "name"))
    if not values.isfinite().all():
        raise ValueError("`forcing` holds NaN or infinity; expected finite numbers.")
    return values.expand(count, -1)
