"""Spectral indices. A formula's parameter names are the bands that it needs."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.scene import bands as vocabulary


@dataclass(frozen=True)
class Index:
    formula: Callable[..., Array]
    needs_reflectance: bool = False
    """The formula adds a constant, so it is wrong on any scale but 0 to 1."""

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.formula).parameters)

    def missing_from(self, bands: Sequence[str]) -> list[str]:
        return [role for role in self.roles if vocabulary.find(role, bands) is None]

    def compute(self, layers: Mapping[str, Array]) -> Array:
        """Zero where the formula is undefined, as for a ratio over a black pixel."""
        with np.errstate(all="ignore"):
            values = self.formula(*(layers[vocabulary.find(role, list(layers)) or role] for role in self.roles))
        return np.where(np.isfinite(values), values, 0)


def _difference(first: Array, second: Array) -> Array:
    # Drone mosaics hold slightly negative values, where a plain sum would send the ratio far outside -1 to 1.
    return (first - second) / (np.abs(first) + np.abs(second))


INDICES = {
    "ndvi": Index(lambda nir, red: _difference(nir, red)),
    "ndre": Index(lambda nir, rededge: _difference(nir, rededge)),
    "gndvi": Index(lambda nir, green: _difference(nir, green)),
    "lswi": Index(lambda nir, swir1: _difference(nir, swir1)),
    "ngrdi": Index(lambda green, red: _difference(green, red)),
    "ngbdi": Index(lambda green, blue: _difference(green, blue)),
    "rvi": Index(lambda nir, red: nir / red),
    "nirgr": Index(lambda nir, green: nir / green),
    "gcvi": Index(lambda nir, green: nir / green - 1),
    "dvi": Index(lambda nir, red: nir - red),
    "dvigre": Index(lambda nir, green: nir - green),
    "mswi": Index(lambda blue, nir: (blue - nir) / nir),
    "ipvi": Index(lambda nir, red: nir / (nir + red)),
    "bi": Index(lambda nir, red: np.hypot(red, nir)),
    "cvi": Index(lambda nir, red, green: nir * red / green**2),
    "cvi-miao": Index(lambda nir, rededge, green: (nir / rededge) * (nir / green)),
    "s2rep": Index(
        lambda red, rededge, rededge2, rededge3: 705 + 35 * ((red + rededge3) / 2 - rededge) / (rededge2 - rededge)
    ),
    "rep-miao": Index(
        lambda rededge, rededge2, rededge3: 700 + 40 * ((rededge2 + rededge3) / 2 - rededge) / (rededge2 - rededge)
    ),
    "evi": Index(lambda nir, red, blue: 2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1), needs_reflectance=True),
    "savi": Index(lambda nir, red: 1.5 * (nir - red) / (nir + red + 0.5), needs_reflectance=True),
    "osavi": Index(lambda nir, red: (nir - red) / (nir + red + 0.16), needs_reflectance=True),
}
NORMALISED_DIFFERENCES = ("ndvi", "ndre", "gndvi", "lswi", "ngrdi", "ngbdi")


def check_computable(sources: Iterable[str], bands: Sequence[str]) -> None:
    """Raises ValueError unless each source is one of the bands, or an index that they give."""
    for source in set(sources) - set(bands):
        if source not in INDICES or INDICES[source].missing_from(bands):
            raise ValueError(f"'{source}' cannot be computed from the bands")
