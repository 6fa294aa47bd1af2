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

from cropmap.errors import CropmapError
from cropmap.labels.legend import MAX_CLASSES, class_name, hex_colour
from cropmap.labels.vectors import MAX_SHAPES, Shapes
from cropmap.scene.grid import Grid, in_map_units

# Our own maps name their classes in tags, which survive when a map is copied without its side file.
CLASS_TAG = re.compile(r"CLASS_(\d+)")
_UNLABELLED = {"unclassified", "unlabelled", "unlabeled", "nodata", "no data"}
# A region with holes whose bounding box covers this share of all the labels' is the background.
_BACKGROUND_SHARE = 0.75
# Blocks along each side of the background: enough for every fold to hold some out.
_BACKGROUND_CUTS = 8


def read_label_raster(dataset: Any, frame: Grid, name: str | None = None) -> Shapes:
    """A raster without georeferencing lies on `frame`, and must have its size. `name` is for messages."""
    name = name or Path(dataset.name).name
    if dataset.count != 1:
        raise CropmapError(f"A label raster has one band of class numbers, but {name} has {dataset.count}.")
    names = category_names(dataset)
    values = _class_values(dataset, name, names)
    regions = _labelled_regions(dataset, name, values)
    geometries = np.array([polygon for polygon, _ in regions], object)
    crs = dataset.crs
    if not crs and dataset.transform.is_identity:
        if dataset.shape != frame.window.shape:
            raise CropmapError(
                f"{name} has no georeferencing, and its {dataset.width} x {dataset.height} pixels are not the image's "
                f"{frame.width} x {frame.height}. Export it at the image's size."
            )
        geometries = in_map_units(geometries, frame.transform)
        crs = frame.crs
    titles = {value: names.get(value) or str(value) for value in values}
    return Shapes(
        name=name,
        geometries=geometries,
        columns={"class": np.array([titles[value] for _, value in regions], object)},
        crs=crs,
        numbers={title: value for value, title in titles.items()},
        colours=category_colours(dataset, titles),
    )


def _labelled_regions(dataset: Any, name: str, values: set[int]) -> list[tuple[shapely.Geometry, int]]:
    """The outline and the value of each region that has one of these values."""
    traced = rasterio.features.shapes(rasterio.band(dataset, 1), connectivity=8, transform=dataset.transform)
    labelled = ((shapely.geometry.shape(outline), int(value)) for outline, value in traced if value in values)
    regions = list(itertools.islice(labelled, MAX_SHAPES + 1))
    if not 0 < len(regions) <= MAX_SHAPES:
        raise CropmapError(f"{name} must have between 1 and {MAX_SHAPES:,} labelled regions; 0 means unlabelled.")
    extent = shapely.box(*shapely.total_bounds([polygon for polygon, _ in regions]))
    return [(part, value) for polygon, value in regions for part in _cut_background(polygon, extent)]


def _class_values(dataset: Any, name: str, names: dict[int, str]) -> set[int]:
    values: set[int] = set()
    has_nodata = dataset.nodata is not None
    for _, window in dataset.block_windows(1):
        block = np.ma.masked_invalid(dataset.read(1, window=window, masked=True))
        block_values = np.unique(block.compressed())
        has_nodata |= np.ma.is_masked(block)
        values.update(block_values.tolist())
        if len(values) > MAX_CLASSES + 1 or (block_values % 1).any():
            raise looks_like_an_image(name)
    # Zero is a class only where the raster names it, or has another way to say "unlabelled".
    if not (names.get(0) or has_nodata):
        values.discard(0)
    return {int(value) for value in values if not is_unlabelled(names.get(value, ""))}


def looks_like_an_image(name: str) -> CropmapError:
    return CropmapError(
        f"{name} looks like an image, not like labels: class numbers are whole, and at most {MAX_CLASSES}."
    )


def is_unlabelled(name: str) -> bool:
    return name.casefold() in _UNLABELLED


def category_colours(dataset: Any, titles: Mapping[int, str]) -> dict[str, str]:
    """The colour of each class in the raster's palette, by its title."""
    if dataset.colorinterp[0] != ColorInterp.palette:
        return {}
    palette = dataset.colormap(1)
    return {title: hex_colour(palette[value][:3]) for value, title in titles.items() if value in palette}


def category_names(dataset: Any) -> dict[int, str]:
    """The class names that a raster holds, by their values."""
    names = {}
    for key, name in dataset.tags().items():
        if match := CLASS_TAG.fullmatch(key):
            names[int(match[1])] = class_name(name)
    # rasterio has no call for category names, but GDAL writes them into a VRT from whichever format holds them.
    with MemoryFile(ext=".vrt") as file:
        rasterio.shutil.copy(dataset, file.name, driver="VRT")
        categories = ElementTree.fromstring(file.read()).iter("Category")
    for value, category in enumerate(categories):
        names[value] = class_name(category.text)
    return names


def _cut_background(polygon: shapely.Geometry, extent: shapely.Geometry) -> list[shapely.Geometry]:
    """Cut a region that surrounds the others, such as soil, into blocks, so that parts of it can be held out."""
    if polygon.envelope.area < _BACKGROUND_SHARE * extent.area or not shapely.get_num_interior_rings(polygon):
        return [polygon]
    left, bottom, right, top = polygon.bounds
    x_ranges = itertools.pairwise(np.linspace(left, right, _BACKGROUND_CUTS + 1))
    y_ranges = itertools.pairwise(np.linspace(bottom, top, _BACKGROUND_CUTS + 1))
    background = shapely.make_valid(polygon)
    parts = []
    for (west, east), (south, north) in itertools.product(x_ranges, y_ranges):
        part = background & shapely.box(west, south, east, north)
        if part.area:
            parts.append(part)
    return parts
