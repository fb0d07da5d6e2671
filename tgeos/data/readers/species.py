"""Inventories' names for species and sectors, and the masses that turn moles into kilograms."""

from tgeos.data.sources import NO2_PER_NO, SPECIES, VOCS

# Molar mass in g/mol and carbon atoms: the paper's VOCs, then other mechanisms' plain compounds
# and, for CB05's bond groups, the usual stand-ins.
MOLECULES = VOCS | {
    "ALD2": (44.06, 2), "ALDX": (58.09, 3), "BENZ": (78.12, 6), "C2H2": (26.04, 2),
    "C2H4": (28.05, 2), "C2H6": (30.08, 2), "C3H8": (44.11, 3), "CH2O": (30.03, 1),
    "CH4": (16.04, 1), "ETH": (28.05, 2), "ETHA": (30.08, 2), "ETOH": (46.07, 2),
    "FORM": (30.03, 1), "GLY": (58.04, 2), "IOLE": (56.11, 4), "ISOP": (68.13, 5),
    "MGLY": (72.07, 3), "MVK": (70.09, 4), "OLE": (28.05, 2), "PAR": (14.03, 1),
    "PRPE": (42.09, 3), "TERP": (136.26, 10), "TOL": (92.15, 7), "TRP1": (136.26, 10),
    "XYL": (106.18, 8),
}  # fmt: skip
_SPECIES = {name: name for name in (*SPECIES, *MOLECULES, "VOC")} | {
    "NOX": "NO", "PM2.5": "PM25", "PM2_5": "PM25", "NMVOC": "VOC",
    "ARO1": "TOLU", "ARO2": "XYLE", "MEOH": "MOH",
}  # fmt: skip
_SECTORS = {
    "ene": "power", "pow": "power", "ind": "industry", "res": "residential", "rco": "residential",
    "tra": "transportation", "transport": "transportation", "agr": "agriculture",
}  # fmt: skip


def species_name(spelt: str) -> str:
    """The paper's name for a species. An underscore would split a source's label.

    >>> [species_name(name) for name in ("NOx", "pm2.5", "ARO1", "CCO_OH")]
    ['NO', 'PM25', 'TOLU', 'CCOOH']
    """
    return _SPECIES.get(spelt.upper(), spelt.replace("_", ""))


def sector_name(spelt: str) -> str:
    return _SECTORS.get(spelt.lower(), spelt.lower() or "total")


def mass_share(spelt: str) -> float:
    """Inventories weigh NOx as NO2; the paper's species is NO."""
    return 1 / NO2_PER_NO if spelt.upper() == "NOX" else 1.0
