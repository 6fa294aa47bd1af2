"""Reads values that lie on one grid onto another."""

from collections.abc import Callable

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import Resampling, reproject

from cropmap.arrays import Array
from cropmap.scene.grid import Grid, Window, apply

# GDAL warps only between coordinate systems; any one will do where both grids are in the same.
_ANY_CRS = CRS.from_epsg(3857)


def read_onto(
    target: Grid, own: Grid, read: Callable[[Window], Array], resampling: Resampling = Resampling.bilinear
) -> Array | None:
    """`read` gives layers for a window of `own`. NaN where there is no data; None where `own` misses the target."""
    offset = target.offset_in(own)
    wanted = target.window.shifted(*offset) if offset else target.footprint_on(own).padded(2)
    inside = wanted.overlap(own.window)
    if not inside.size:
        return None
    values = read(inside)
    if offset and inside == wanted:
        return values
    relative = ~own[inside].transform @ target.transform
    if resampling == Resampling.nearest and own.crs == target.crs and not (relative.b or relative.d):
        return _nearest(values, relative, target)
    result = np.full((len(values), target.height, target.width), np.nan, np.float32)
    if offset:
        result[:, *inside.within(wanted)] = values
    else:
        _warp(values, own[inside], result, target, resampling)
    return result


def _nearest(values: Array, relative: Affine, target: Grid) -> Array:
    """Between upright grids this is two look-ups, and many times faster than GDAL's general warp."""
    rows = np.floor(relative.e * (np.arange(target.height) + 0.5) + relative.f).astype(int)
    cols = np.floor(relative.a * (np.arange(target.width) + 0.5) + relative.c).astype(int)
    padded = np.pad(values, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    return padded.take(cols + 1, axis=2, mode="clip").take(rows + 1, axis=1, mode="clip")


def _warp(values: Array, source: Grid, result: Array, target: Grid, resampling: Resampling) -> None:
    same_system = source.crs == target.crs
    # Judged by pixel size and not by the window, so that every tile is treated alike.
    steps = np.diff(source.to_pixels(*_first_pixel_corners(target), target.crs))
    shrinking = abs(steps[0, 0] * steps[1, 1] - steps[0, 1] * steps[1, 0]) > 2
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
            resampling=Resampling.average if shrinking and resampling == Resampling.bilinear else resampling,
            # Left to itself GDAL sizes its kernel from the window, which would show as seams.
            XSCALE=1,
            YSCALE=1,
        )


def _first_pixel_corners(grid: Grid) -> tuple[Array, Array]:
    return apply(grid.transform, np.array([0, 1, 1]), np.array([0, 0, 1]))
