"""Bands that share one grid, read onto any other."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from cropmap.arrays import Array
from cropmap.scene import bands
from cropmap.scene.clouds import CloudMask
from cropmap.scene.grid import Grid, Window
from cropmap.scene.radiometry import Calibration
from cropmap.scene.raster import Raster
from cropmap.scene.warping import read_onto


@dataclass(frozen=True)
class Layer:
    raster: Raster
    index: int
    calibration: Calibration


class Piece(ABC):
    def __init__(self, grid: Grid, names: Sequence[str]) -> None:
        self.grid, self.names = grid, tuple(names)

    def read(self, target: Grid, names: Sequence[str]) -> Array | None:
        """The named bands on `target`, NaN where there is no data; None where the piece does not reach it."""
        return read_onto(target, self.grid, lambda window: self.read_own(window, names))

    def filled_shares(self) -> dict[str, float]:
        return {}

    @abstractmethod
    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        """For a window inside the piece's own grid."""

    @abstractmethod
    def layers_behind(self, name: str) -> list[Layer]: ...


class FilePiece(Piece):
    """Rasters of one grid and one date."""

    def __init__(self, grid: Grid, layers: dict[str, Layer], day: date | None, masks: Sequence[CloudMask]) -> None:
        super().__init__(grid, list(layers))
        self.layers, self.day, self.masks = layers, day, masks

    def layers_behind(self, name: str) -> list[Layer]:
        return [self.layers[name]]

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        # Masked here, before any interpolation could spread a cloud into its clear neighbours.
        hidden = None
        if self.masks and any(map(bands.sees_clouds, names)):
            hidden = ~np.logical_and.reduce([mask.clear(self.grid[window]) for mask in self.masks])
            if hidden.all() and all(map(bands.sees_clouds, names)):
                return np.full((len(names), *window.shape), np.nan, np.float32)
        # A border of zeros is recognised on all the bands, whichever of them were asked for.
        untagged = [
            name
            for name, layer in self.layers.items()
            if name not in bands.HEIGHTS and not layer.raster.marks_missing_data
        ]
        stored: dict[str, Array] = {}
        needed = list(dict.fromkeys([*names, *untagged]))
        for raster in {self.layers[name].raster for name in needed}:
            own = [name for name in needed if self.layers[name].raster is raster]
            stored.update(zip(own, raster.read(window, [self.layers[name].index for name in own]), strict=True))
        border = np.ones(window.shape, bool)
        for name in untagged:
            border &= stored[name] == 0
        values = np.stack([self.layers[name].calibration.apply(stored[name]) for name in names])
        for name, layer in zip(names, values, strict=True):
            if name in untagged:
                np.copyto(layer, np.nan, where=border)
            if hidden is not None and bands.sees_clouds(name):
                np.copyto(layer, np.nan, where=hidden)
        return values
