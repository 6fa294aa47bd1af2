"""The user's boundary: the polygons to which a scene is cut."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from cropmap.addresses import is_path
from cropmap.errors import CropmapError
from cropmap.labels.vectors import Shapes, ShapeSource, is_geodataframe, is_polygonal, read_shapes
from cropmap.scene.grid import Window, in_map_units
from cropmap.scene.scene import Scene

# In pixels. A boundary on a pixel's edge must not take in the next row through a rounding error.
_TOLERANCE = 0.01


def read_boundary(source: Any, crs: Any = "EPSG:4326") -> Shapes:
    """Read a file, a GeoDataFrame, a GeoSeries or a shapely geometry. Only the last is taken to be in `crs`."""
    if isinstance(source, shapely.Geometry):
        shapes = Shapes("the boundary", np.array([source], object), columns={}, crs=crs)
    elif is_path(source) or is_geodataframe(source):
        shapes = read_shapes(source, layer_keyword=None)
    elif hasattr(source, "geom_type"):
        shapes = Shapes("the GeoSeries", np.array(source, object), columns={}, crs=source.crs)
    else:
        raise CropmapError(
            f"`boundary=` takes a path, a GeoDataFrame, a GeoSeries or a shapely polygon, not {type(source).__name__}."
        )
    if not shapely.get_num_coordinates(shapes.geometries).any():
        raise CropmapError(f"`boundary=` needs polygons, but {shapes.name} is empty.")
    if not is_polygonal(shapes.geometries).any():
        raise CropmapError(f"`boundary=` needs polygons, but {shapes.name} has only points or lines.")
    return shapes


def clipped(scene: Scene, source: ShapeSource) -> Scene:
    """The part of the scene inside a boundary. A shapely geometry is taken to be in the scene's coordinates."""
    boundary = read_boundary(source, crs=scene.grid.crs)
    outlines = boundary.in_pixels(scene.grid)
    outlines = outlines[is_polygonal(outlines)]
    boundary.require_on_image(outlines, scene.grid, "boundary's polygons")
    area = shapely.union_all(outlines)
    left, top, right, bottom = area.bounds
    bounding_box = Window(
        top=math.floor(top + _TOLERANCE),
        left=math.floor(left + _TOLERANCE),
        bottom=math.ceil(bottom - _TOLERANCE),
        right=math.ceil(right - _TOLERANCE),
    )
    window = bounding_box.overlap(scene.grid.window)
    if not window.size:
        raise CropmapError(f"{boundary.name} holds no pixel of the image. {boundary.compare_extents(scene.grid)}")
    return replace(scene.on(scene.grid[window]), boundary=in_map_units(area, scene.grid.transform))
