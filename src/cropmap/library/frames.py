"""A map as the objects of xarray, pandas, GeoPandas and Matplotlib, each of which is imported only when it is used."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyproj
from affine import Affine

from cropmap.arrays import Array
from cropmap.labels.legend import Legend
from cropmap.labels.vectors import Shapes
from cropmap.model.areas import ClassArea
from cropmap.model.map import positions_of
from cropmap.outputs.tables import AREA_HEADINGS
from cropmap.scene.grid import Grid, apply, describe_crs
from cropmap.tiles.vector_writer import Columns, unused_name

if TYPE_CHECKING:
    import geopandas
    import matplotlib.axes
    import pandas
    import xarray

_CLASSES_IN_A_COLUMN = 25


def as_data_array(values: Array, grid: Grid, name: str, nodata: int, legend: Legend = ()) -> "xarray.DataArray":
    import rioxarray  # noqa: F401  It adds the accessor `rio`.
    import xarray

    transform = grid.transform
    array = xarray.DataArray(values, dims=("y", "x"), name=name)
    # A rotated grid has no x of a column and no y of a row, so only its transform places it.
    if not (transform.b or transform.d):
        x = transform.c + transform.a * (np.arange(grid.width) + 0.5)
        y = transform.f + transform.e * (np.arange(grid.height) + 0.5)
        array = array.assign_coords(x=x, y=y)
    if legend:
        array.attrs["flag_values"] = [map_class.value for map_class in legend]
        array.attrs["class_names"] = [map_class.name for map_class in legend]
    if grid.crs:
        array.rio.write_crs(grid.crs, inplace=True)
    array.rio.write_transform(transform, inplace=True)
    return array.rio.write_nodata(nodata, inplace=True)


def as_area_table(areas: Sequence[ClassArea]) -> "pandas.DataFrame":
    import pandas

    rows = [(area.value, area.name, area.pixels, area.hectares) for area in areas]
    return pandas.DataFrame(rows, columns=list(AREA_HEADINGS)).astype({"hectares": float})


def as_geo_table(columns: Columns, shapes: Shapes, source: Any) -> "geopandas.GeoDataFrame":
    """With the index of the GeoDataFrame that the shapes came from, or else with their file's ids."""
    import geopandas
    import pandas

    table = pandas.DataFrame({name: np.ma.getdata(values) for name, values in columns.items()})
    for name, values in columns.items():
        if np.ma.is_masked(values):
            table[name] = table[name].mask(np.ma.getmaskarray(values))
    geometry_name = unused_name("geometry", columns)
    table[geometry_name] = shapes.geometries
    if isinstance(source, pandas.DataFrame):
        table.index = source.index
    elif shapes.ids:
        table.index = pandas.Index(shapes.ids[1], name=shapes.ids[0])
    return geopandas.GeoDataFrame(table, geometry=geometry_name, crs=shapes.crs)


def plot_classes(
    values: Array, grid: Grid, step: int, legend: Legend, ax: "matplotlib.axes.Axes | None"
) -> "matplotlib.axes.Axes":
    """`values` are those of every `step`th pixel of the grid."""
    from matplotlib import colors, patches, pyplot, transforms

    if ax is None:
        _, ax = pyplot.subplots(figsize=(9, 7), layout="constrained")
    # Position -1, which is no class, finds the transparent colour at the end.
    palette = colors.to_rgba_array([*(map_class.colour for map_class in legend), "none"])
    picture = np.rint(255 * palette).astype(np.uint8)[positions_of(values, legend)]
    to_map = transforms.Affine2D(np.array(grid.transform @ Affine.scale(step)).reshape(3, 3))
    height, width = values.shape
    ax.imshow(picture, extent=(0, width, height, 0), transform=to_map + ax.transData, interpolation="nearest")
    x, y = apply(grid.transform, np.array([0, grid.width] * 2), np.array([0, 0, grid.height, grid.height]))
    ax.set_xlim(x.min(), x.max())
    ax.set_ylim((y.min(), y.max()) if grid.crs or grid.transform.e < 0 else (y.max(), y.min()))
    ax.ticklabel_format(useOffset=False, style="plain")
    ax.locator_params(nbins=5)
    ax.set_xlabel(describe_crs(grid.crs))
    if grid.crs and pyproj.CRS(grid.crs).is_geographic:
        ax.set_aspect(1 / np.cos(np.radians(y.mean())))
    handles = [patches.Patch(color=map_class.colour) for map_class in legend]
    key = ax.legend(
        handles,
        [map_class.name for map_class in legend],
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        ncols=1 + (len(legend) - 1) // _CLASSES_IN_A_COLUMN,
    )
    for text in key.get_texts():
        # A class's name is the user's text, even with dollar signs in it.
        text.set_parse_math(False)
    return ax
