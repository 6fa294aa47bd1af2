"""Rasters that share one grid, read onto any other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rasterio.crs import CRS
from rasterio.warp import Resampling, reproject

from cropmap.arrays import Array
from cropmap.scene import bands
from cropmap.scene.grid import Grid, Window
from cropmap.scene.radiometry import Calibration
from cropmap.scene.raster import Raster

# GDAL warps only between coordinate systems; any one will do where both grids are in the same.
_ANY_CRS = CRS.from_epsg(3857)


@dataclass(frozen=True)
class Layer:
    raster: Raster
    index: int
    calibration: Calibration


@dataclass(frozen=True)
class Piece:
    grid: Grid
    layers: dict[str, Layer]

    def read(self, target: Grid, names: Sequence[str]) -> Array | None:
        """The named bands on `target`, NaN where there is no data; None where the piece does not reach it."""
        offset = target.offset_in(self.grid)
        wanted = target.window.shifted(*offset) if offset else target.footprint_on(self.grid).padded(2)
        inside = wanted.overlap(self.grid.window)
        if not inside.size:
            return None
        values = self._read_own(inside, names)
        if offset and inside == wanted:
            return values
        result = np.full((len(names), target.height, target.width), np.nan, np.float32)
        if offset:
            result[:, *inside.within(wanted)] = values
        else:
            self._warp(values, self.grid[inside], result, target)
        return result

    def _read_own(self, window: Window, names: Sequence[str]) -> Array:
        # A border of zeros is recognised on all the bands, whichever of them were asked for.
        untagged = [
            name
            for name, layer in self.layers.items()
            if name != bands.ELEVATION and not layer.raster.marks_missing_data
        ]
        stored: dict[str, Array] = {}
        needed = list(dict.fromkeys([*names, *untagged]))
        for raster in {self.layers[name].raster for name in needed}:
            own = [name for name in needed if self.layers[name].raster is raster]
            stored.update(zip(own, raster.read(window, [self.layers[name].index for name in own]), strict=True))
        border = np.ones(window.shape, bool)
        for name in untagged:
            border &= stored[name] == 0
        values = np.stack([stored[name] for name in names])
        for name, layer in zip(names, values, strict=True):
            calibration = self.layers[name].calibration
            if (calibration.scale, calibration.offset) != (1, 0):
                # In double precision, so that old 1500 and new 2500 minus 1000 give the very same float.
                layer[:] = layer.astype(np.float64) * calibration.scale + calibration.offset
            if name in untagged:
                np.copyto(layer, np.nan, where=border)
        return values

    def _warp(self, values: Array, source: Grid, result: Array, target: Grid) -> None:
        same_system = source.crs == target.crs
        shrinking = target.footprint_on(source).size > 2 * target.window.size
        gaps = np.isnan(values)
        # GDAL treats a pixel as missing only when all its bands are, so bands with their own gaps go one by one.
        together = bool((gaps == gaps[0]).all())
        for layers, into in [(values, result)] if together else zip(values, result, strict=True):
            reproject(
                layers,
                into,
                src_transform=source.transform,
                dst_transform=target.transform,
                src_crs=_ANY_CRS if same_system else source.crs,
                dst_crs=_ANY_CRS if same_system else target.crs,
                src_nodata=np.nan,
                dst_nodata=np.nan,
                resampling=Resampling.average if shrinking else Resampling.bilinear,
                # Left to itself GDAL sizes its kernel from the window, which would show as seams.
                XSCALE=1,
                YSCALE=1,
            )
