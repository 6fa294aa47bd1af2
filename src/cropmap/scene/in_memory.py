"""NumPy and xarray images as GeoTIFFs in memory, so that they are read like any file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS
from rasterio.errors import CRSError
from rasterio.io import MemoryFile

from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.scene.grid import Grid
from cropmap.scene.options import ImageOptions
from cropmap.scene.source import Source
from cropmap.scene.xarrays import as_bands

# Cameras have no more bands than this, and pictures no fewer columns.
_FEW_BANDS = 16


def is_array(image: object) -> bool:
    """Whether this is a NumPy or an xarray image."""
    return isinstance(image, np.ndarray) or hasattr(image, "dims")


def with_arrays_placed(sources: Sequence[Source], options: ImageOptions) -> list[Source]:
    """Each array gets its bands on the first axis, and a NumPy one a grid and a name. Files stay as they are."""
    sources = [_with_xarray_tidied(source, options) for source in sources]
    arrays = [source for source in sources if source.is_numpy]
    crs, transform = _georeferencing(options, only_arrays=len(arrays) == len(sources))
    placed = []
    shapes = []
    for source in sources:
        if source.is_numpy:
            values = _bands_first(source.image, options.band_names)
            shapes.append(values.shape[1:])
            name = f"array{len(shapes)}" if len(arrays) > 1 else "array"
            source = replace(source, image=values, name=name, grid=Grid(crs, transform, *values.shape[1:]))
        placed.append(source)
    if len(set(shapes)) > 1:
        raise CropmapError(f"The arrays must have the same rows and columns, but they have {listing(shapes)}.")
    return placed


def as_memory_file(source: Source) -> MemoryFile:
    file = MemoryFile(filename="array.tif")
    try:
        if source.grid:
            _write_numpy(source.image, source.grid, file.name)
        else:
            source.image.rio.to_raster(file.name, driver="GTiff", photometric="minisblack", tiled=True)
    except BaseException:
        file.close()
        raise
    return file


def _with_xarray_tidied(source: Source, options: ImageOptions) -> Source:
    if not hasattr(source.image, "dims"):
        return source
    return replace(source, image=as_bands(source.image, bands_are_named=bool(options.band_names)))


def _georeferencing(options: ImageOptions, only_arrays: bool) -> tuple[CRS | None, Affine]:
    if options.transform is None and options.crs is None:
        return None, Affine.identity()
    if not only_arrays:
        raise CropmapError(
            "`transform=` and `crs=` are only for NumPy arrays. Files and xarray images carry their georeferencing; "
            "give an xarray image its own with .rio.write_crs()."
        )
    if options.transform is None or options.crs is None:
        raise CropmapError("To place an array on the map, give both `transform=` and `crs=`.")
    if not isinstance(options.transform, Affine) or options.transform.is_degenerate:
        raise CropmapError(
            f"`transform=` must be an invertible Affine, as a rasterio data set has, not {options.transform!r}."
        )
    try:
        return CRS.from_user_input(options.crs), options.transform
    except (CRSError, ValueError) as error:
        raise CropmapError(
            f'{options.crs!r} is not a coordinate system. Give one such as `crs="EPSG:32633"`.'
        ) from error


def _bands_first(array: Array, names: Sequence[str] | None) -> Array:
    """The bands are on the first or the last axis: the one that is as long as `names`, if one is."""
    if array.dtype.kind not in "buif":
        raise CropmapError(f"A NumPy image must hold real numbers, but this one holds {array.dtype}.")
    if array.ndim not in (2, 3) or not array.size:
        raise CropmapError(
            "A NumPy image needs the shape (bands, rows, columns), (rows, columns, bands) or (rows, columns), "
            f"but this one has {array.shape}."
        )
    if array.ndim == 2:
        return array[np.newaxis]
    first, _, last = array.shape
    band_count = len(names) if names and len(names) in (first, last) else _likely_band_count(array.shape)
    return array if first == band_count else array.transpose(2, 0, 1)


def _likely_band_count(shape: tuple[int, ...]) -> int:
    first, middle, last = shape
    if min(first, last) <= _FEW_BANDS:
        return min(first, last)
    # A hyperspectral cube may have more bands than rows, but two equal axes are the picture.
    if middle in (first, last):
        return first if middle == last else last
    if first > last:
        raise CropmapError(
            f"An array of the shape {shape} could have {first} bands or {last}. Name them with `bands=`, "
            "or if they are on the last axis, move them with np.moveaxis(array, -1, 0)."
        )
    return first


def _write_numpy(array: Array, grid: Grid, path: str) -> None:
    values = np.asarray(np.ma.getdata(array), _storable(array.dtype))
    is_photograph = values.dtype == np.uint8 and len(values) == 3
    mask = np.ma.getmaskarray(array) if np.ma.isMaskedArray(array) else None
    nodata = None
    if mask is not None and (mask != mask[0]).any():
        # A file has one mask for all its bands, so gaps that differ between them must become NaN.
        values = np.where(mask, np.float32(np.nan), values)
        mask = None
        nodata = np.nan
    profile = {"count": len(values), "height": grid.height, "width": grid.width, "dtype": values.dtype}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(
            path, "w", "GTiff", crs=grid.crs, transform=grid.transform, nodata=nodata, tiled=True, **profile
        ) as file,
    ):
        file.write(values)
        if is_photograph and nodata is not None:
            # As floats they would no longer be recognised as colours.
            file.descriptions = ("red", "green", "blue")
        if mask is not None:
            file.write_mask(~mask[0])


def _storable(dtype: np.dtype) -> np.dtype:
    """The nearest type that a GeoTIFF can hold."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return dtype.newbyteorder("=")
