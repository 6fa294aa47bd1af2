"""`open`: the user's images as one scene."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from affine import Affine

from cropmap.addresses import each_of, is_path
from cropmap.errors import CropmapError, keyword_listing
from cropmap.labels.boundary import clipped
from cropmap.labels.vectors import ShapeSource
from cropmap.parameters import public
from cropmap.scene.finding import Images, envi_data_file
from cropmap.scene.opening import open_scene
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.scene.seasons import Season
from cropmap.tiles.memory import MemoryLimit
from cropmap.tiles.runner import Runner

# An open scene keeps features in up to this share of the memory, and never in more than this many bytes.
_CACHE_SHARE = 1 / 8
_LARGEST_CACHE = 2 * 2**30


@public(
    images="Rasters, folders, satellite products or STAC items; a rasterio dataset, an xarray object or a NumPy array.",
    memory="The most memory to use, such as 4GB. An eighth of it keeps features between fits.",
)
def open(
    images: Images,
    *,
    bands: str | Sequence[str] | None = None,
    sensor: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    dem: Images | None = None,
    dates: str | None = None,
    composite: str | None = None,
    boundary: ShapeSource | None = None,
    transform: Affine | None = None,
    crs: Any = None,
    memory: float | str | None = None,
) -> Scene:
    """Open images as one scene. Pixels are read when they are needed; close the scene, or use it in a `with` block."""
    return open_for_reuse(images, ImageOptions.among(locals()), MemoryLimit(memory))


def open_for_reuse(
    images: Images | Scene,
    options: ImageOptions,
    memory: MemoryLimit,
    season: Season | None = None,
    labels: Sequence[object] = (),
) -> Scene:
    """A scene that keeps its features."""
    room = memory.bytes or psutil.virtual_memory().total
    return _open(images, options, memory, season, labels, cache_bytes=min(int(_CACHE_SHARE * room), _LARGEST_CACHE))


@contextmanager
def open_for_one_run(
    images: Images | Scene,
    options: ImageOptions,
    runner: Runner,
    season: Season | None = None,
    labels: Sequence[object] = (),
) -> Iterator[Scene]:
    """A command maps each tile once, so its scene keeps no features. A scene that was open already stays open."""
    scene = _open(images, options, runner.memory, season, labels, cache_bytes=0)
    try:
        yield scene
    finally:
        if scene is not images:
            scene.close()


def input_files(scene: Scene, *sources: object) -> list[object]:
    """Everything that an output must not replace."""
    return [*(raster.path for raster in scene.rasters), scene.options.boundary, *each_of(*sources)]


def _open(
    images: Images | Scene,
    options: ImageOptions,
    memory: MemoryLimit,
    season: Season | None,
    labels: Sequence[object],
    cache_bytes: int,
) -> Scene:
    """`labels` may lie in a folder of images, and must never become a band."""
    if isinstance(images, Scene):
        if options.given:
            raise CropmapError(
                f"The scene is open already, so give {keyword_listing(options.given)} to `cropmap.open`."
            )
        return images
    label_files = [Path(source).resolve() for source in each_of(*labels) if is_path(source)]
    label_files += [data_file for path in label_files if (data_file := envi_data_file(path))]
    scene = open_scene(images, options, season=season, memory=memory.bytes, labels=label_files, cache_bytes=cache_bytes)
    scene = replace(scene, reopen=partial(_open, images, options, memory, season, labels, cache_bytes))
    if options.boundary is None:
        return scene
    try:
        return clipped(scene, options.boundary)
    except CropmapError:
        scene.close()
        raise
