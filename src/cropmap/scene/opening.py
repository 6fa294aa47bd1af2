"""Opens the user's images as one scene."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypedDict, Unpack

import rasterio

from cropmap.errors import CropmapError, listing
from cropmap.scene import bands as vocabulary
from cropmap.scene.assembly import assemble
from cropmap.scene.dates import DateRange
from cropmap.scene.drones import refuse_raw_frames
from cropmap.scene.finding import Images, find_sources
from cropmap.scene.naming import name_bands
from cropmap.scene.raster import Raster, quiet_about_georeferencing
from cropmap.scene.scene import Scene
from cropmap.scene.seasons import COMPOSITES, Season
from cropmap.scene.sensors import sensor_named
from cropmap.scene.source import Source

MAX_BANDS = 2000
_BLOCK_CACHE = 128 * 2**20
_STRIP_ROWS_CACHED = 1400
# macOS allows a process 256 open files, and each worker needs its own handle on each.
_MOST_FILES_KEPT_OPEN = 24
_OPENING_THREADS = 8
_FOR_URLS = {"GDAL_HTTP_MAX_RETRY": 4, "GDAL_HTTP_RETRY_DELAY": 1, "GDAL_HTTP_CONNECTTIMEOUT": 30}


class SceneOptions(TypedDict, total=False):
    bands: str | Sequence[str] | None
    sensor: str | None
    scale: float | None
    offset: float | None
    dem: Images | None
    dates: str | None
    composite: str | None


@contextmanager
def open_scene(
    images: Images,
    season: Season | None = None,
    memory: int | None = None,
    labels: Sequence[Path] = (),
    **options: Unpack[SceneOptions],
) -> Iterator[Scene]:
    """`season` is a model's, to which the dates are matched. `memory` is the run's limit in bytes.

    `labels` may lie in a folder of images, and must never become a band.
    """
    given, sensor, composite = options.get("bands"), options.get("sensor"), options.get("composite")
    if composite not in (None, *COMPOSITES):
        raise CropmapError(f"--composite must be one of {listing(COMPOSITES)}, not '{composite}'.")
    sources = find_sources(images)
    if labels and not (
        sources := [own for own in sources if not (isinstance(own.image, str) and Path(own.image).resolve() in labels)]
    ):
        raise CropmapError("The labels were also given as the image. Name the imagery first.")
    refuse_raw_frames(sources)
    if (dem := options.get("dem")) is not None:
        terrain = [replace(source, band=vocabulary.ELEVATION, day=None) for source in find_sources(dem)]
        sources = [
            s for s in sources if not any(isinstance(s.image, str) and s.image == t.image for t in terrain)
        ] + terrain
    if dates := options.get("dates"):
        sources = _within(sources, dates)
    with ExitStack() as stack:
        stack.enter_context(quiet_about_georeferencing())
        stack.enter_context(rasterio.Env(**{key: value for key, value in _FOR_URLS.items() if key not in os.environ}))
        keep_open = len(sources) <= _MOST_FILES_KEPT_OPEN
        with ThreadPoolExecutor(1 if keep_open else _OPENING_THREADS) as pool:
            opening = (map if keep_open else pool.map)(lambda source: Raster(source, keep_open), sources)
            rasters = [stack.enter_context(closing(raster)) for raster in opening]
        _check_limits(rasters)
        # GDAL's default cache is a share of the machine's memory; only files in strips need more than a little.
        strips = sum(r.grid.width * r.count * r.dtype.itemsize for r in rasters if r.in_strips and keep_open)
        cache = min(_BLOCK_CACHE + strips * _STRIP_ROWS_CACHED, (memory or 2**40) // 6)
        stack.enter_context(rasterio.Env(GDAL_CACHEMAX=cache))
        names = given.split(",") if isinstance(given, str) else given
        named = name_bands(rasters, names, sensor_named(sensor) if sensor else None)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cropmap-")))
        yield assemble(named, options.get("scale"), options.get("offset"), composite, season, scratch)


def _within(sources: list[Source], text: str) -> list[Source]:
    wanted = DateRange.parse(text)

    def name(source: Source) -> str:
        return source.name or Path(str(source.image)).name

    def is_terrain(source: Source) -> bool:
        return (source.band or vocabulary.named_in(Path(name(source)).stem)) in vocabulary.HEIGHTS

    dated = [source for source in sources if source.day and not is_terrain(source)]
    if not dated:
        raise CropmapError(
            f"--dates was given, but no image has a date, in metadata or in a name like {name(sources[0])}."
        )
    outside = {id(source) for source in dated if source.day and source.day not in wanted}
    if len(outside) == len(dated):
        dated.sort(key=lambda source: str(source.day))
        raise CropmapError(
            f"No image lies in --dates {text}. They run from {dated[0].day} ({name(dated[0])}) to {dated[-1].day} "
            f"({name(dated[-1])})."
        )
    return [source for source in sources if id(source) not in outside]


def _check_limits(rasters: Sequence[Raster]) -> None:
    for raster in rasters:
        if raster.count > MAX_BANDS:
            raise CropmapError(f"{raster.name} has {raster.count:,} bands; the limit is {MAX_BANDS:,}.")
    if any(raster.grid.crs for raster in rasters) and (lost := [r.name for r in rasters if not r.grid.crs]):
        raise CropmapError(
            f"Unlike the other images, {listing(lost)} has no coordinate system, so they cannot be aligned. "
            "Assign one (in QGIS: Raster > Projections > Assign Projection)."
        )
