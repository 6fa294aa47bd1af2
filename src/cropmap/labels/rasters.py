"""Reads a label raster as polygons, so that its regions are fields like any others."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.features
import rasterio.shutil
import shapely
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile
from shapely.geometry import shape

from cropmap.errors import CropmapError
from cropmap.labels.legend import MAX_CLASSES, class_name
from cropmap.labels.vectors import MAX_SHAPES, Shapes
from cropmap.scene.grid import Grid, in_map_units

_UNLABELLED = {"unclassified", "unlabelled", "unlabeled", "nodata", "no data"}
_BACKGROUND_CUTS = 8


def read_label_raster(dataset: Any, frame: Grid) -> Shapes:
    """One without georeferencing lies on `frame` if it has that size."""
    name = Path(dataset.name).name
    if dataset.count != 1:
        raise CropmapError(f"A label raster has one band of class numbers, but {name} has {dataset.count}.")
    names = category_names(dataset)
    values = _class_values(dataset, name, names)
    regions = rasterio.features.shapes(rasterio.band(dataset, 1), connectivity=8, transform=dataset.transform)
    labelled = ((shape(outline), int(value)) for outline, value in regions if value in values)
    polygons = list(itertools.islice(labelled, MAX_SHAPES + 1))
    if not 0 < len(polygons) <= MAX_SHAPES:
        raise CropmapError(f"{name} must have between 1 and {MAX_SHAPES:,} labelled regions; 0 means unlabelled.")
    extent = shapely.box(*shapely.total_bounds([polygon for polygon, _ in polygons]))
    polygons = [(part, value) for polygon, value in polygons for part in _cut_background(polygon, extent)]
    geometries, crs = np.array([polygon for polygon, _ in polygons], object), dataset.crs
    if not crs and dataset.transform.is_identity:
        if dataset.shape != frame.window.shape:
            raise CropmapError(
                f"{name} has no georeferencing, and its {dataset.width} x {dataset.height} pixels are not the image's "
                f"{frame.width} x {frame.height}. Export it at the image's size."
            )
        geometries, crs = in_map_units(geometries, frame.transform), frame.crs
    titles = {value: names.get(value) or str(value) for value in values}
    return Shapes(
        name,
        geometries,
        {"class": np.array([titles[value] for _, value in polygons], object)},
        crs,
        {title: value for value, title in titles.items()},
        category_colours(dataset, titles),
    )


def _class_values(dataset: Any, name: str, names: dict[int, str]) -> set[int]:
    values: set[int] = set()
    has_nodata = False
    for _, window in dataset.block_windows(1):
        block = np.ma.masked_invalid(dataset.read(1, window=window, masked=True))
        found = np.unique(block.compressed())
        has_nodata |= np.ma.is_masked(block)
        values.update(found.tolist())
        if len(values) > MAX_CLASSES + 1 or (found % 1).any():
            raise CropmapError(
                f"{name} looks like an image, not like labels: class numbers are whole, and at most {MAX_CLASSES}."
            )
    # Zero is a class only where the raster names it, or has another way to say "unlabelled".
    if not (names.get(0) or has_nodata):
        values.discard(0)
    return {int(value) for value in values if not is_unlabelled(names.get(value, ""))}


def is_unlabelled(name: str) -> bool:
    return name.casefold() in _UNLABELLED


def category_colours(dataset: Any, titles: Mapping[int, str]) -> dict[str, str]:
    table = dataset.colormap(1) if dataset.colorinterp[0] == ColorInterp.palette else {}
    return {title: "#" + bytes(table[value][:3]).hex() for value, title in titles.items() if value in table}


def category_names(dataset: Any) -> dict[int, str]:
    """rasterio has no call for these, but GDAL writes them into a VRT from whichever format holds them."""
    with MemoryFile(ext=".vrt") as file:
        rasterio.shutil.copy(dataset, file.name, driver="VRT")
        categories = ElementTree.fromstring(file.read()).iter("Category")
    # Our own maps keep their names when they are copied without the side file.
    tagged = {int(key[6:]): class_name(name) for key, name in dataset.tags().items() if re.fullmatch(r"CLASS_\d+", key)}
    return tagged | {value: class_name(category.text) for value, category in enumerate(categories)}


def _cut_background(polygon: shapely.Geometry, extent: shapely.Geometry) -> list[shapely.Geometry]:
    """A region that surrounds the others, such as soil, is no field: cut into blocks, parts of it can be held out."""
    if polygon.envelope.area < 0.75 * extent.area or not shapely.get_num_interior_rings(polygon):
        return [polygon]
    left, bottom, right, top = polygon.bounds
    across = itertools.pairwise(np.linspace(left, right, _BACKGROUND_CUTS + 1))
    down = itertools.pairwise(np.linspace(bottom, top, _BACKGROUND_CUTS + 1))
    whole = shapely.make_valid(polygon)
    parts = [whole & shapely.box(x0, y0, x1, y1) for (x0, x1), (y0, y1) in itertools.product(across, down)]
    return [part for part in parts if part.area]
