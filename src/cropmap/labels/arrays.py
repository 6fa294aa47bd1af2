"""Reads labels from a NumPy or xarray array, by turning it into a label raster in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from rasterio.io import MemoryFile

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.labels.rasters import CLASS_TAG, looks_like_an_image, read_label_raster
from cropmap.labels.vectors import Shapes
from cropmap.scene.environment import quiet_about_georeferencing
from cropmap.scene.grid import Grid
from cropmap.scene.xarrays import require_even_spacing, spatial_dimensions

_NAME = "the label array"
# GDAL traces regions in 32-bit integers. The lowest of them marks unlabelled pixels where 0 is a class.
_INT32 = np.iinfo(np.int32)


def read_label_array(array: Any, frame: Grid) -> Shapes:
    """An array without georeferencing lies on `frame`, and must have its shape."""
    if not hasattr(array, "dtype"):
        raise CropmapError("Labels must be one DataArray, not a Dataset. Pick the variable that holds the classes.")
    if array.dtype.kind not in "biuf":
        raise CropmapError(f"A label array holds whole class numbers, but this one holds {array.dtype}.")
    if array.ndim == 3 and 1 in array.shape:
        array = array.squeeze(axis=array.shape.index(1))
    if array.ndim != 2 or not array.size:
        raise _wrong_shape(array.shape, frame)
    if isinstance(array, np.ndarray):
        return _read_values(array, frame, frame, nodata=None, tags={})

    import rioxarray  # noqa: F401 (registers the .rio accessor)

    tags = {key: name for key, name in array.attrs.items() if CLASS_TAG.fullmatch(str(key))}
    nodata = array.rio.nodata if array.rio.encoded_nodata is None else array.rio.encoded_nodata
    array = _with_rows_first(array)
    return _read_values(array.to_numpy(), _grid_of(array, frame), frame, nodata, tags)


def _with_rows_first(array: Any) -> Any:
    """Dimensions whose names do not say which is which are taken as rows and then columns."""
    array = array.transpose(*(spatial_dimensions(array) or array.dims))
    return array.rio.set_spatial_dims(y_dim=array.dims[0], x_dim=array.dims[1], inplace=False)


def _grid_of(array: Any, frame: Grid) -> Grid:
    """Where a DataArray lies: by its georeferencing, or else on `frame`."""
    has_coordinates = all(name in array.coords and array[name].dtype.kind in "iuf" for name in array.dims)
    if not array.rio.crs and (frame.transform.is_identity or not has_coordinates):
        return frame
    require_even_spacing(array, array.dims)
    # A stored transform is out of date once the array has been thinned or flipped.
    transform = array.rio.transform(recalc=has_coordinates)
    if transform.is_identity:
        return frame
    grid = Grid(array.rio.crs or frame.crs, transform, *array.shape)
    # Arithmetic can drop the coordinate system. Coordinates that fall on the image are then the image's.
    if array.rio.crs or grid.footprint_on(frame).overlap(frame.window).size:
        return grid
    return frame


def _read_values(values: Array, grid: Grid, frame: Grid, nodata: float | None, tags: Mapping[str, Any]) -> Shapes:
    if values.shape != grid.window.shape:
        raise _wrong_shape(values.shape, frame)
    numbers = np.ma.getdata(values)
    unlabelled = np.ma.getmaskarray(values) | ~np.isfinite(numbers)
    # scikit-learn marks what is unlabelled with -1.
    is_negative = (numbers < 0) & ~unlabelled
    unlabelled |= is_negative
    if nodata is not None:
        unlabelled |= numbers == nodata
    with np.errstate(invalid="ignore"):
        whole_numbers = numbers.astype(np.int32)
    if ((whole_numbers != numbers) & (is_negative | ~unlabelled)).any():
        raise looks_like_an_image(_NAME)
    # As in a label raster, 0 can be a class only where another value is declared to mean "unlabelled".
    fill = _INT32.min if nodata or is_negative.any() else 0
    whole_numbers[unlabelled] = fill

    profile = {"driver": "GTiff", "count": 1, "dtype": "int32", "nodata": fill, "tiled": True}
    with quiet_about_georeferencing(), MemoryFile(ext=".tif") as file:
        with file.open(height=grid.height, width=grid.width, crs=grid.crs, transform=grid.transform, **profile) as out:
            out.write(whole_numbers, 1)
            out.update_tags(**tags)
        with file.open() as dataset:
            return read_label_raster(dataset, frame, name=_NAME)


def _wrong_shape(shape: tuple[int, ...], frame: Grid) -> CropmapError:
    return CropmapError(
        f"The label array has the shape {shape}, but the whole image has {frame.window.shape}. "
        "Give one class number for each of its pixels, as (rows, columns), or a georeferenced DataArray with one band."
    )
