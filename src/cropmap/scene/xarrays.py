"""Brings an xarray image to the one form that is written as a raster: (band, y, x), with attributes that fit it.

xarray keeps attributes through selections and arithmetic, so those that rioxarray read from a file may be out of date.
"""

from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.scene.bands import normalise

_NAMES_OF_X = ("x", "lon", "longitude", "easting")
_NAMES_OF_Y = ("y", "lat", "latitude", "northing")
_PER_BAND = ("long_name", "scales", "offsets")
_SCALING = ("scale_factor", "add_offset", "scales", "offsets")
# In pixels. Coordinates are often stored with little precision.
_SPACING_TOLERANCE = 0.1


def as_bands(image: Any, bands_are_named: bool) -> Any:
    """A DataArray of (band, y, x), or a NumPy array where no dimension is known to be x or y."""
    import rioxarray  # noqa: F401 (registers the .rio accessor)

    array = _stacked(image) if hasattr(image, "data_vars") else image
    dimensions = spatial_dimensions(array)
    if not dimensions:
        return array.to_numpy()
    others = [name for name in array.dims if name not in dimensions]
    array = array.squeeze([name for name in others if array.sizes[name] == 1]).transpose(..., *dimensions)
    if array.ndim > 3:
        raise CropmapError(
            f"An xarray image needs dimensions (band, y, x), but this one has {array.dims}. Choose or combine the "
            'dates, as with .median("time"), or save each as a file with the date in its name.'
        )
    require_even_spacing(array, dimensions)
    array = array.copy(deep=False)
    array.attrs = _attributes_that_hold(array, bands_are_named)
    y_name, x_name = dimensions
    return array.rio.set_spatial_dims(y_dim=y_name, x_dim=x_name)


def spatial_dimensions(array: Any) -> tuple[str, str] | None:
    """The names of y and x, by the usual names or by the coordinates' `axis`."""

    def find(names: tuple[str, ...]) -> str | None:
        for name in array.dims:
            if str(name).casefold() in names or str(array[name].attrs.get("axis")).casefold() == names[0]:
                return name
        return None

    y_name = find(_NAMES_OF_Y)
    x_name = find(_NAMES_OF_X)
    return (y_name, x_name) if y_name and x_name else None


def require_even_spacing(array: Any, dimensions: tuple[str, str]) -> None:
    for name in dimensions:
        places = array[name].to_numpy()
        if places.dtype.kind not in "iuf" or len(places) < 3:
            continue
        even, step = np.linspace(float(places[0]), float(places[-1]), len(places), retstep=True)
        if np.abs(places - even).max() > _SPACING_TOLERANCE * abs(step):
            raise CropmapError(
                f"The array's coordinates in {name} are not evenly spaced, so it is no raster. "
                "To leave a part out, use .where() without dropping it."
            )


def _stacked(dataset: Any) -> Any:
    """Each variable that is a picture becomes a band, with its own name, nodata and scale."""
    import xarray

    variables = [variable for variable in dataset.data_vars.values() if variable.ndim >= 2]
    if not variables:
        raise CropmapError("The xarray Dataset has no variable with rows and columns.")
    if len(variables) == 1 and variables[0].ndim > 2:
        return variables[0]
    nodata = {variable.rio.nodata for variable in variables}
    layers = variables if len(nodata) == 1 else [_with_gaps_as_nan(variable) for variable in variables]
    array = xarray.Dataset({layer.name: layer.drop_vars("band", errors="ignore") for layer in layers}).to_array("layer")
    array.attrs = {
        **dataset.attrs,
        "scales": [variable.attrs.get("scale_factor", 1.0) for variable in variables],
        "offsets": [variable.attrs.get("add_offset", 0.0) for variable in variables],
    }
    array = array.assign_coords(layer=[_name_of(variable) for variable in variables])
    return array.rio.write_nodata(nodata.pop() if len(nodata) == 1 else np.nan)


def _with_gaps_as_nan(variable: Any) -> Any:
    return variable.astype(np.float32).where(variable != variable.rio.nodata)


def _name_of(variable: Any) -> str:
    """rioxarray calls its variables band_1 and so on, and keeps the file's names as `long_name`."""
    name = str(variable.name)
    return name if normalise(name) else str(variable.attrs.get("long_name", name))


def _attributes_that_hold(array: Any, bands_are_named: bool) -> dict[str, Any]:
    attributes = dict(array.attrs)
    band_dimension = array.dims[0] if array.ndim == 3 else "band"
    has_labels = band_dimension in array.coords
    labels: Array = np.atleast_1d(array[band_dimension]) if has_labels else np.zeros(0, int)
    band_count = array.shape[0] if array.ndim == 3 else 1
    for key in _PER_BAND:
        values = attributes.get(key)
        if not isinstance(values, tuple | list):
            continue
        if _are_numbers_in_a_file(labels, len(values)):
            is_reordered = len(values) == band_count and (np.diff(labels) < 0).any()
            if key == "long_name" and is_reordered and not bands_are_named:
                raise CropmapError(
                    "The array's bands were reordered, so its `long_name` may be in the old order or the new. "
                    "Name the bands with `bands=`."
                )
            attributes[key] = tuple(values[number - 1] for number in labels.tolist())
        elif len(values) != band_count:
            del attributes[key]
    if labels.size and all(isinstance(label, str) for label in labels.tolist()):
        attributes["long_name"] = tuple(labels.tolist())
    if _is_scaled_already(array):
        return {key: value for key, value in attributes.items() if key not in _SCALING}
    return attributes


def _are_numbers_in_a_file(labels: Array, band_count: int) -> bool:
    return labels.size > 0 and labels.dtype.kind in "iu" and bool(np.isin(labels, range(1, band_count + 1)).all())


def _is_scaled_already(array: Any) -> bool:
    """A scale belongs to whole counts, unless the array is still as it was read from a file of decimals."""
    has_scale = any(np.any(np.not_equal(array.attrs.get(key, 1), 1)) for key in ("scale_factor", "scales"))
    is_as_read = array.encoding.get("rasterio_dtype", "").startswith("float")
    return has_scale and array.dtype.kind == "f" and not is_as_read and bool((array % 1 > 0).any())
