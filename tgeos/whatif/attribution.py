"""Whose emissions a receptor's air comes from."""

import numpy as np
import pandas as pd
import xarray as xr

from tgeos.data.ensemble import is_relative
from tgeos.data.sources import family
from tgeos.data.totals import family_emissions, tonnes
from tgeos.whatif.groups import source_groups
from tgeos.whatif.receptor import Receptor
from tgeos.whatif.results import marks, warn_once

REMAINDER, BACKGROUND = "non-linear remainder", "background"


def attribute(receptor: Receptor, by: str = "sector", cut: float = 0.5) -> pd.DataFrame:
    """Split the receptor's value by "sector", "species" or source "province".

    A group's contribution is the fall when it alone is cut by the share `cut`, divided by `cut`.
    The remainder is what cutting all groups at once adds to their sum, and the background is the
    rest, so that the rows add up to the base run's value.
    """
    if not 0 < cut <= 1:
        raise ValueError(f"cut is {cut}; expected a share above 0 and up to 1.")
    groups = source_groups(receptor.model, by)
    rows = [{"factor": 1 - cut, **group} for group in groups.values()]
    values, notes = receptor.predict([[], rows, *([row] for row in rows)])
    base, (together, *alone) = values[0], (values[0] - values[1:]) / cut
    parts = dict(zip(groups, alone, strict=True))
    parts |= {REMAINDER: together - sum(alone), BACKGROUND: base - together}
    table = pd.DataFrame({"contribution": parts}).rename_axis(by)
    level = np.nan if is_relative(receptor.base) else base  # a change has no shares
    table["share (%)"] = 100 * table["contribution"] / level
    return table.assign(units=receptor.units, **marks(receptor.model.origin, warn_once(notes)))


def sensitivity(receptor: Receptor) -> xr.Dataset:
    """How the receptor answers to each family's emissions in each cell, by one backward pass.

    `per_percent` is its change when the cell emits 1 % more, and `per_kilotonne` when the cell
    emits 1 kt more over the period, in its present mix of sources.
    """
    emissions = receptor.in_period(receptor.emissions)
    _, slope = receptor.gradient(receptor.emissions)
    mass = tonnes(family_emissions(emissions)).sum("month")
    families = emissions.species.copy(data=[family(name) for name in emissions.species.values])
    effect = xr.dot(slope, emissions, dim="month").groupby(families.rename("family")).sum()
    effect = effect.sel(family=mass.family).drop_attrs(deep=False)
    maps = {"per_percent": effect / 100, "per_kilotonne": 1000 * effect / mass.where(mass > 0)}
    maps = {name: field.assign_attrs(units=receptor.units) for name, field in maps.items()}
    return xr.Dataset(maps, attrs=marks(receptor.model.origin))
