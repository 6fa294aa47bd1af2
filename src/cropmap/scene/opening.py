"""From the user's images to one scene: as bands where they differ, as a mosaic where they adjoin."""

import itertools
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypedDict, Unpack

import rasterio
from rasterio.errors import NotGeoreferencedWarning

from cropmap.errors import CropmapError, listing
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Grid, Window
from cropmap.scene.naming import NamedRaster, name_bands
from cropmap.scene.piece import Layer, Piece
from cropmap.scene.radiometry import calibrate
from cropmap.scene.raster import Image, Raster
from cropmap.scene.scene import Scene
from cropmap.scene.sensors import sensor_named

Images = Image | Sequence[Image]

RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".img", ".vrt", ".png", ".jpg", ".jpeg", ".bsq", ".bil", ".bip", ".dat")
MAX_BANDS = 2000
MAX_PIXELS = 10**12
_BLOCK_CACHE = 128 * 2**20
_STRIP_ROWS_CACHED = 1400


class ImageryOptions(TypedDict, total=False):
    bands: str | Sequence[str] | None
    sensor: str | None
    scale: float | None
    offset: float | None


@contextmanager
def open_scene(images: Images, **options: Unpack[ImageryOptions]) -> Iterator[Scene]:
    given = options.get("bands")
    sensor = options.get("sensor")
    with ExitStack() as stack:
        # Set once for all threads, because Python's warning filters are not thread-safe.
        stack.enter_context(warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning))
        rasters = [stack.enter_context(closing(Raster(image))) for image in _expand(images)]
        _check_limits(rasters)
        # GDAL's default cache is a share of the machine's memory; only files in strips need more than a little.
        strips = sum(r.grid.width * r.count * r.dtype.itemsize for r in rasters if r.in_strips) * _STRIP_ROWS_CACHED
        stack.enter_context(rasterio.Env(GDAL_CACHEMAX=_BLOCK_CACHE + strips))
        names = given.split(",") if isinstance(given, str) else given
        sources = name_bands(rasters, names, sensor_named(sensor) if sensor else None)
        yield _assemble(sources, options.get("scale"), options.get("offset"))


def _expand(images: Images) -> list[Image]:
    expanded: list[Image] = []
    for image in images if isinstance(images, list | tuple) else [images]:
        if isinstance(image, str | os.PathLike) and Path(image).is_dir():
            files = [
                path
                for path in Path(image).iterdir()
                if path.suffix.lower() in RASTER_SUFFIXES and not path.name.startswith(".")
            ]
            if not files:
                raise CropmapError(f"The folder {image} holds no images ({', '.join(RASTER_SUFFIXES)}).")
            expanded += sorted(files, key=lambda path: vocabulary.natural_key(path.name))
        else:
            expanded.append(image)
    if not expanded:
        raise CropmapError("No images were given. Name at least one file or folder.")
    return expanded


def _check_limits(rasters: Sequence[Raster]) -> None:
    for raster in rasters:
        if raster.count > MAX_BANDS:
            raise CropmapError(f"{raster.name} has {raster.count:,} bands; the limit is {MAX_BANDS:,}.")
    if any(raster.grid.crs for raster in rasters) and (lost := [r.name for r in rasters if not r.grid.crs]):
        raise CropmapError(
            f"Unlike the other images, {listing(lost)} has no coordinate system, so they cannot be aligned. "
            "Assign one (in QGIS: Raster > Projections > Assign Projection)."
        )


def _assemble(sources: list[NamedRaster], scale: float | None, offset: float | None) -> Scene:
    # Where mosaic pieces overlap the first one wins, and that must not depend on the order they were typed in.
    sources = sorted(sources, key=lambda source: (source.raster.name, tuple(source.raster.grid.transform)))
    for first, second in itertools.combinations(sources, 2):
        _refuse_repeats(first, second)
    layers: dict[Grid, dict[str, Layer]] = {}
    quality = set()
    for source in sources:
        for name, calibration in calibrate(source, scale, offset).items():
            if name in vocabulary.QUALITY:
                quality.add(name)
            else:
                layers.setdefault(source.raster.grid, {})[name] = Layer(
                    source.raster, source.indexes[name], calibration
                )
    pieces = tuple(Piece(grid, own) for grid, own in layers.items())
    if not pieces:
        raise CropmapError("No image bands are left to classify. Check the images and --bands.")
    names = vocabulary.in_standard_order(name for piece in pieces for name in piece.layers)
    notes = [f"The quality band {listing(sorted(quality))} is not used: clouds are not masked."] if quality else []
    scene = Scene(_common_grid(pieces, names), names, pieces, tuple(notes))
    _refuse_mixed_units(scene)
    return scene


def _refuse_repeats(first: NamedRaster, second: NamedRaster) -> None:
    shared = [name for name in first.indexes if name in second.indexes]
    if not shared:
        return
    own = first.raster.grid.window
    other = second.raster.grid.footprint_on(first.raster.grid)
    if own.overlap(other).size > 0.5 * min(own.size, other.size):
        raise CropmapError(
            f"{first.raster.name} and {second.raster.name} cover the same ground and both hold {listing(shared)}. "
            "Are they dates of one scene, or separate scenes? For dates, give every band its own name with --bands "
            "(red_may,...,red_july,...). For separate scenes, run each on its own."
        )


def _refuse_mixed_units(scene: Scene) -> None:
    for band in scene.bands:
        by_unit = {layer.calibration.is_reflectance: layer.raster.name for layer in scene.layers(band)}
        if len(by_unit) > 1:
            raise CropmapError(
                f"The band {band} is reflectance in {by_unit[True]} but raw values in {by_unit[False]}, "
                "so they cannot form one mosaic. Export both on the same scale."
            )


def _common_grid(pieces: Sequence[Piece], names: Sequence[str]) -> Grid:
    """The finest grid, over the ground that every band reaches."""

    def fineness(piece: Piece) -> tuple[bool, float, int]:
        size = math.prod(piece.grid.pixel_size or [piece.grid.transform.determinant])
        return set(piece.layers) == {vocabulary.ELEVATION}, float(f"{abs(size):.3g}"), -piece.grid.window.size

    finest = min(pieces, key=fineness).grid
    for piece in pieces:
        if piece.grid.transform.is_identity and piece.grid != finest:
            raise CropmapError(
                f"{_files_of([piece])} has no georeferencing and differs in size from the other images, "
                "so they cannot be aligned. Georeference them, or run each on its own."
            )
    footprints = [piece.grid.footprint_on(finest) for piece in pieces]
    common = None
    for name in names:
        tops, lefts, bottoms, rights = zip(
            *(w for w, p in zip(footprints, pieces, strict=True) if name in p.layers), strict=True
        )
        reach = Window(min(tops), min(lefts), max(bottoms), max(rights))
        common = reach.overlap(common or reach)
        if not common.size:
            places = "; ".join(f"{_files_of([piece])} at {piece.grid.describe_extent()}" for piece in pieces[:6])
            raise CropmapError(f"The images hold different bands but share no ground: {places}.")
    assert common
    if common.size > MAX_PIXELS:
        raise CropmapError(
            f"Together {_files_of(pieces)} span {common.shape[1]:,} x {common.shape[0]:,} pixels; the limit is "
            f"{MAX_PIXELS:,}. If they are separate sites, run each on its own."
        )
    return finest[common]


def _files_of(pieces: Sequence[Piece]) -> str:
    return listing(dict.fromkeys(layer.raster.name for piece in pieces for layer in piece.layers.values()), 3)
