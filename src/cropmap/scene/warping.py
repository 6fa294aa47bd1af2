"""Reads values that lie on one grid onto another."""

from collections.abc import Callable

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import Resampling, reproject

from cropmap.arrays import Array
from cropmap.scene.environment import quiet_about_georeferencing
from cropmap.scene.grid import Grid, Window, apply

# GDAL warps only between coordinate systems; any one will do where both grids are in the same.
_ANY_CRS = CRS.from_epsg(3857)


def read_onto(
    target: Grid, source: Grid, read: Callable[[Window], Array], resampling: Resampling = Resampling.bilinear
) -> Array | None:
    """`read` gives layers for a window of `source`. NaN where there is no data; None where it misses the target."""
    offset = target.offset_in(source)
    wanted = target.window.shifted(*offset) if offset else target.footprint_on(source).padded(2)
    inside = wanted.overlap(source.window)
    if not inside.size:
        return None
    values = read(inside)
    if offset and inside == wanted:
        return values
    relative = ~source[inside].transform @ target.transform
    is_rotated = relative.b or relative.d
    if resampling == Resampling.nearest and source.crs == target.crs and not is_rotated:
        return _nearest(values, relative, target)
    result = np.full((len(values), target.height, target.width), np.nan, np.float32)
    if offset:
        result[:, *inside.within(wanted)] = values
    else:
        _warp(values, source[inside], into=result, target=target, resampling=resampling)
    return result


def pixel_steps(target: Grid, source: Grid) -> Array:
    """The two sides of the target's first pixel, as the columns of a matrix, in pixels of `source`."""
    x, y = apply(target.transform, np.array([0, 1, 1]), np.array([0, 0, 1]))
    return np.diff(source.to_pixels(x, y, target.crs))


def _nearest(values: Array, relative: Affine, target: Grid) -> Array:
    """Between upright grids this is two look-ups, and many times faster than GDAL's general warp."""
    rows = np.floor(relative.e * (np.arange(target.height) + 0.5) + relative.f).astype(int)
    cols = np.floor(relative.a * (np.arange(target.width) + 0.5) + relative.c).astype(int)
    padded = np.pad(values, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    return padded.take(cols + 1, axis=2, mode="clip").take(rows + 1, axis=1, mode="clip")


def _warp(values: Array, source: Grid, into: Array, target: Grid, resampling: Resampling) -> None:
    same_system = source.crs == target.crs
    # Judged by pixel size and not by the window, so that every tile is treated alike.
    steps = pixel_steps(target, source)
    source_pixels_in_one = abs(steps[0, 0] * steps[1, 1] - steps[0, 1] * steps[1, 0])
    if source_pixels_in_one > 2 and resampling == Resampling.bilinear:
        resampling = Resampling.average
    # GDAL treats a pixel as missing only when all its bands are, so bands with their own gaps go one by one.
    gaps = np.isnan(values)
    same_gaps = (gaps == gaps[0]).all()
    batches = [(values, into)] if same_gaps else list(zip(values, into, strict=True))
    with quiet_about_georeferencing():
        for layers, warped in batches:
            reproject(
                layers,
                warped,
                src_transform=source.transform,
                dst_transform=target.transform,
                src_crs=_ANY_CRS if same_system else source.crs,
                dst_crs=_ANY_CRS if same_system else target.crs,
                src_nodata=np.nan,
                dst_nodata=np.nan,
                resampling=resampling,
                # Left to itself GDAL sizes its kernel from the window, which would show as seams.
                XSCALE=1,
                YSCALE=1,
            )
