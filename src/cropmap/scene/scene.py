"""The scene: the only way in which the rest of cropmap sees imagery."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Grid, Window
from cropmap.scene.piece import Layer, Piece
from cropmap.scene.raster import Raster


@dataclass(frozen=True)
class Scene:
    grid: Grid
    bands: tuple[str, ...]
    pieces: tuple[Piece, ...]
    notes: tuple[str, ...] = ()

    def read(self, window: Window, bands: Sequence[str] | None = None) -> Array:
        """Float32 (bands, rows, columns), calibrated, and NaN where a band has no data or the grid ends."""
        names = self.bands if bands is None else bands
        inside = window.overlap(self.grid.window)
        values = np.full((len(names), *window.shape), np.nan, np.float32)
        for piece in self.pieces if inside.size else ():
            own = [name for name in names if name in piece.layers]
            if own and (found := piece.read(self.grid[inside], own)) is not None:
                for name, layer in zip(own, found, strict=True):
                    into = values[names.index(name), *inside.within(window)]
                    np.copyto(into, layer, where=np.isnan(into))
        return values

    def on(self, grid: Grid) -> "Scene":
        return replace(self, grid=grid)

    def layers(self, band: str) -> list[Layer]:
        return [piece.layers[band] for piece in self.pieces if band in piece.layers]

    @property
    def rasters(self) -> list[Raster]:
        return list(dict.fromkeys(layer.raster for piece in self.pieces for layer in piece.layers.values()))

    @property
    def credits(self) -> list[str]:
        return list(dict.fromkeys(raster.credit for raster in self.rasters if raster.credit))

    @property
    def is_reflectance(self) -> bool:
        """Whether the bands with a wavelength are known to run from 0 to 1."""
        optical = [layer for band in self.bands if vocabulary.wavelength(band) for layer in self.layers(band)]
        return bool(optical) and all(layer.calibration.is_reflectance for layer in optical)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float, float]]:
        """Each band's dark, median and bright value (percentiles 1, 50 and 99), from a quick probe."""
        ranges = {}
        for band in self.bands:
            values = np.concatenate(
                [
                    layer.raster.probe[layer.index] * layer.calibration.scale + layer.calibration.offset
                    for layer in self.layers(band)
                ]
            )
            values = values[np.isfinite(values)]
            dark, median, bright = np.percentile(values, [1, 50, 99]).tolist() if values.size else (0.0, 0.0, 0.0)
            ranges[band] = (dark, median, bright)
        return ranges


def valid_pixels(values: Array) -> Array:
    """The one validity mask: a pixel counts when every band has data."""
    return np.asarray(~np.isnan(values).any(axis=0))


def no_data_error() -> CropmapError:
    return CropmapError("No pixel of the image has data in every band, so there is nothing to work on.")
