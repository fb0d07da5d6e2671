"""The paper's 105 emission sources, and what chemistry says about a species' name."""

from collections.abc import Iterable

import xarray as xr

# Molar mass in g/mol and carbon atoms. ALK and OLE are lumped species, matched to their nearest
# counterpart in GEOS-Chem.
VOCS = {
    "RCHO": (58.09, 3), "XYLE": (106.18, 8), "ALK2": (44.11, 3), "CCHO": (44.06, 2),
    "OLE2": (42.09, 3), "ALK5": (58.12, 4), "HCHO": (30.03, 1), "TOLU": (92.15, 7),
    "ALK4": (58.12, 4), "ALK3": (58.12, 4), "EOH": (46.07, 2), "ETHE": (28.05, 2),
    "MOH": (32.05, 1), "ALK1": (30.08, 2), "MEK": (72.11, 4), "OLE1": (42.09, 3),
    "ACET": (58.09, 3), "MACR": (70.10, 4),
}  # fmt: skip
SPECIES = ("NH3", "PM25", "OC", "PM10", "BC", "CO", "NO", "SO2", *VOCS)
SECTORS = ("power", "industry", "residential", "transportation", "agriculture")
SOURCES = (*(f"{name}_{sector}" for name in SPECIES for sector in SECTORS[:4]), "NH3_agriculture")
NO2_PER_NO = 46 / 30

_OTHER_VOCS = """NMVOC ALD2 ALDX ARO1 ARO2 BENZ C2H2 C2H4 C2H6 C3H8 CH2O ETH ETHA ETOH FORM GLY
    IOLE ISOP MEOH MGLY MVK OLE PAR PRPE TERP TOL TRP1 XYL"""
_FAMILIES = {
    **dict.fromkeys([*VOCS, *_OTHER_VOCS.split()], "VOC"),
    **dict.fromkeys(["PM25", "PM10", "BC", "OC"], "PM"),
    **dict.fromkeys(["NO", "NO2", "NOX"], "NOx"),
}


def family(species: str) -> str:
    """The precursor family of a species. One that is not known is a family of its own.

    >>> [family(name) for name in ("TOLU", "BC", "NO", "SO2")]
    ['VOC', 'PM', 'NOx', 'SO2']
    """
    return _FAMILIES.get(species.upper(), species)


def source_coords(labels: Iterable[str]) -> xr.Coordinates:
    """The `source`, `species` and `sector` coordinates for labels such as `NO_power`."""
    labels = list(labels)
    parts = [label.partition("_") for label in labels]
    return xr.Coordinates(
        {
            "source": labels,
            "species": ("source", [species for species, _, _ in parts]),
            "sector": ("source", [sector or "total" for _, _, sector in parts]),
        }
    )
