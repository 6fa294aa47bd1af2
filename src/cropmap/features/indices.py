"""Spectral indices and terrain. A formula's parameter names are the bands that it needs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array


@dataclass(frozen=True)
class Index:
    """A formula, and the bands that it takes, in order."""

    formula: Callable[..., Array]
    roles: tuple[str, ...]
    needs_reflectance: bool = False
    """The formula adds a constant, so it is wrong on any scale but 0 to 1."""


def _index(formula: Callable[..., Array], needs_reflectance: bool = False) -> Index:
    return Index(formula, tuple(inspect.signature(formula).parameters), needs_reflectance)


def _difference(first: Array, second: Array) -> Array:
    # Drone mosaics hold slightly negative values, where a plain sum would send the ratio far outside -1 to 1.
    return (first - second) / (np.abs(first) + np.abs(second))


INDICES = {
    "ndvi": _index(lambda nir, red: _difference(nir, red)),
    "ndre": _index(lambda nir, rededge: _difference(nir, rededge)),
    "gndvi": _index(lambda nir, green: _difference(nir, green)),
    "lswi": _index(lambda nir, swir1: _difference(nir, swir1)),
    "ngrdi": _index(lambda green, red: _difference(green, red)),
    "ngbdi": _index(lambda green, blue: _difference(green, blue)),
    "rvi": _index(lambda nir, red: nir / red),
    "nirgr": _index(lambda nir, green: nir / green),
    "gcvi": _index(lambda nir, green: nir / green - 1),
    "dvi": _index(lambda nir, red: nir - red),
    "dvigre": _index(lambda nir, green: nir - green),
    "mswi": _index(lambda blue, nir: (blue - nir) / nir),
    "ipvi": _index(lambda nir, red: nir / (nir + red)),
    "bi": _index(lambda nir, red: np.hypot(red, nir)),
    "cvi": _index(lambda nir, red, green: nir * red / green**2),
    "cvi-miao": _index(lambda nir, rededge, green: (nir / rededge) * (nir / green)),
    "s2rep": _index(
        lambda red, rededge, rededge2, rededge3: 705 + 35 * ((red + rededge3) / 2 - rededge) / (rededge2 - rededge)
    ),
    "rep-miao": _index(
        lambda rededge, rededge2, rededge3: 700 + 40 * ((rededge2 + rededge3) / 2 - rededge) / (rededge2 - rededge)
    ),
    "evi": _index(lambda nir, red, blue: 2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1), needs_reflectance=True),
    "savi": _index(lambda nir, red: 1.5 * (nir - red) / (nir + red + 0.5), needs_reflectance=True),
    "osavi": _index(lambda nir, red: (nir - red) / (nir + red + 0.16), needs_reflectance=True),
}
NORMALISED_DIFFERENCES = ("ndvi", "ndre", "gndvi", "lswi", "ngrdi", "ngbdi")


def _aspect(gradient_east: Array, gradient_north: Array) -> Array:
    """The way that the ground faces, in degrees clockwise from north; 0 where it is flat."""
    degrees = np.degrees(np.arctan2(-gradient_east, -gradient_north)) % 360
    slopes = (gradient_east != 0) | (gradient_north != 0)
    # A tiny negative angle rounds to 360.
    return np.where(slopes & (degrees < 360), degrees, 0)


def _hillshade(gradient_east: Array, gradient_north: Array) -> Array:
    """From 0 to 255, lit from the west at 45 degrees, as in Earth Engine."""
    return np.rint(255 * np.maximum(1 + gradient_east, 0) / np.sqrt(2 * (1 + gradient_east**2 + gradient_north**2)))


TERRAIN = {
    "slope": _index(
        lambda gradient_east, gradient_north: np.degrees(np.arctan(np.hypot(gradient_east, gradient_north)))
    ),
    "aspect": _index(_aspect),
    "hillshade": _index(_hillshade),
}
# Grey is the image on which texture is measured.
BUILT_IN = INDICES | TERRAIN | {"grey": _index(lambda nir, red, green: 0.3 * nir + 0.59 * red + 0.11 * green)}
