"""Bands that share one grid, read onto any other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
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
from cropmap.scene.zooming import thinned, zoom_onto


@dataclass(frozen=True)
class Layer:
    """One band of one raster, and how its stored values are calibrated."""

    raster: Raster
    index: int
    calibration: Calibration

    def probed(self) -> Array:
        """A spread of its calibrated values."""
        return self.calibration.apply(self.raster.probed(self.index))


class Piece(ABC):
    """A part of a scene: some of its bands, over some of its ground."""

    def __init__(self, grid: Grid, names: Sequence[str]) -> None:
        self.grid = grid
        self.names = tuple(names)

    def read(self, target: Grid, names: Sequence[str]) -> Array | None:
        """The named bands on `target`, NaN where there is no data; None where the piece does not reach it."""
        return read_onto(target, self.grid, lambda window: self.read_own(window, names))

    def read_zoomed(self, target: Grid, names: Sequence[str]) -> Array | None:
        """As `read`, but quicker and rougher on a coarse `target`."""
        return zoom_onto(target, self.grid, lambda cells, step: self.read_cells(cells, step, names))

    def read_cells(self, cells: Window, step: int, names: Sequence[str]) -> Array:
        """The named bands in a window of the piece's own grid, after that is zoomed out by `step`."""
        return thinned(lambda window: self.read_own(window, names), self.grid, cells, step, layers=len(names))

    def filled_shares(self) -> dict[str, float]:
        return {}

    @abstractmethod
    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        """The named bands in a window that lies inside the piece's own grid."""

    @abstractmethod
    def layers_behind(self, name: str) -> list[Layer]:
        """The layers that this band is made from."""


class FilePiece(Piece):
    """Rasters of one grid and one date."""

    def __init__(self, grid: Grid, layers: dict[str, Layer], day: date | None, masks: Sequence[CloudMask]) -> None:
        super().__init__(grid, list(layers))
        self.layers = layers
        self.day = day
        self.masks = masks

    def layers_behind(self, name: str) -> list[Layer]:
        return [self.layers[name]]

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        return self._calibrated(
            names,
            window.shape,
            read_stored=lambda raster, indexes: raster.read(window, indexes),
            read_clear=lambda mask: mask.clear(self.grid[window]),
        )

    def read_cells(self, cells: Window, step: int, names: Sequence[str]) -> Array:
        return self._calibrated(
            names,
            cells.shape,
            read_stored=lambda raster, indexes: raster.read_cells(cells, step, indexes),
            read_clear=lambda mask: mask.clear_zoomed(self.grid.zoomed_out(step)[cells]),
        )

    def _calibrated(
        self,
        names: Sequence[str],
        shape: tuple[int, int],
        read_stored: Callable[[Raster, list[int]], Array],
        read_clear: Callable[[CloudMask], Array],
    ) -> Array:
        # Masked here, before any interpolation could spread a cloud into its clear neighbours.
        cloudy = None
        if self.masks and any(map(bands.sees_clouds, names)):
            cloudy = ~np.logical_and.reduce([read_clear(mask) for mask in self.masks])
            if cloudy.all() and all(map(bands.sees_clouds, names)):
                return np.full((len(names), *shape), np.nan, np.float32)
        # A border of zeros is recognised on all the bands, whichever of them were asked for.
        untagged = self._bands_without_nodata()
        stored = self._stored(list(dict.fromkeys([*names, *untagged])), read_stored)
        border = np.ones(shape, bool)
        for name in untagged:
            border &= stored[name] == 0
        values = np.stack([self.layers[name].calibration.apply(stored[name]) for name in names])
        for name, layer in zip(names, values, strict=True):
            if name in untagged:
                np.copyto(layer, np.nan, where=border)
            if cloudy is not None and bands.sees_clouds(name):
                np.copyto(layer, np.nan, where=cloudy)
        return values

    def _bands_without_nodata(self) -> list[str]:
        return [
            name
            for name, layer in self.layers.items()
            if name not in bands.HEIGHTS and not layer.raster.marks_missing_data
        ]

    def _stored(self, names: Sequence[str], read: Callable[[Raster, list[int]], Array]) -> dict[str, Array]:
        """The stored values of each band, with one read for each raster."""
        stored: dict[str, Array] = {}
        for raster in {self.layers[name].raster for name in names}:
            in_raster = [name for name in names if self.layers[name].raster is raster]
            indexes = [self.layers[name].index for name in in_raster]
            stored.update(zip(in_raster, read(raster, indexes), strict=True))
        return stored
