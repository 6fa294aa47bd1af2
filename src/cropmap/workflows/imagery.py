"""Opens the images with all the user's imagery options."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from cropmap.errors import CropmapError
from cropmap.labels.labels import LabelFile, LabelOptions, Labels, LabelSource, joined, read_label_files
from cropmap.labels.vectors import Shapes, ShapeSource, read_shapes
from cropmap.scene.finding import Images, envi_data_file
from cropmap.scene.grid import Window, in_map_units
from cropmap.scene.opening import SceneOptions, open_scene
from cropmap.scene.scene import Scene
from cropmap.scene.seasons import Season
from cropmap.tiles.memory import MemoryLimit
from cropmap.workflows.options import pick


@contextmanager
def open_images(
    images: Images, options: Mapping[str, Any], season: Season | None = None, labels: object = None
) -> Iterator[Scene]:
    files = [
        Path(own).resolve() for own in _each(labels, options.get("test_labels")) if isinstance(own, str | os.PathLike)
    ]
    files += filter(None, map(envi_data_file, list(files)))
    boundary = read_boundary(source) if (source := options.get("boundary")) is not None else None
    with open_scene(
        images, season, MemoryLimit(options.get("memory")).bytes, files, **pick(options, SceneOptions)
    ) as scene:
        yield _clipped(scene, boundary) if boundary else scene


def labels_on(scene: Scene, source: LabelSource, options: Mapping[str, Any], layer_option: str = "--layer") -> Labels:
    return joined(label_files_on(scene, source, options, layer_option))


def label_files_on(
    scene: Scene, source: LabelSource, options: Mapping[str, Any], layer_option: str = "--layer"
) -> list[LabelFile]:
    return read_label_files(source, scene.grid, scene.frames, pick(options, LabelOptions), layer_option)


def read_boundary(source: ShapeSource) -> Shapes:
    shapes = read_shapes(source, layer_option="a file of its own for --boundary")
    if not (shapely.get_dimensions(shapes.geometries) == 2).any():
        raise CropmapError(f"--boundary needs polygons, but {shapes.name} has only points or lines.")
    return shapes


def input_files(scene: Scene, options: Mapping[str, Any], *others: object) -> list[object]:
    """Everything that an output must not replace."""
    given = (options.get(name) for name in ("boundary", "test_labels", "parcels", "method", "legend", "scenes"))
    return [*(raster.path for raster in scene.rasters), *_each(*given, *others)]


def _each(*given: object) -> list[object]:
    return [item for own in given for item in (own if isinstance(own, list | tuple) else [own])]


def _clipped(scene: Scene, boundary: Shapes) -> Scene:
    outlines = boundary.in_pixels(scene.grid)
    outlines = outlines[shapely.get_dimensions(outlines) == 2]
    boundary.require_on_image(outlines, scene.grid, "boundary's polygons")
    area = shapely.union_all(outlines)
    left, top, right, bottom = area.bounds
    window = Window(
        *np.floor([top + 0.01, left + 0.01]).astype(int).tolist(),
        *np.ceil([bottom - 0.01, right - 0.01]).astype(int).tolist(),
    )
    if not (window := window.overlap(scene.grid.window)).size:
        raise CropmapError(f"{boundary.name} holds no pixel of the image. {boundary.compare_extents(scene.grid)}")
    return replace(scene.on(scene.grid[window]), boundary=in_map_units(area, scene.grid.transform))
