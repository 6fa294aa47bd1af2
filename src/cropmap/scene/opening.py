"""Opens the user's images as one scene."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from cropmap.addresses import plain_path
from cropmap.cache import Cache
from cropmap.errors import CropmapError, listing
from cropmap.scene import bands as vocabulary
from cropmap.scene.assembly import assemble
from cropmap.scene.dates import DateRange
from cropmap.scene.drones import refuse_raw_frames
from cropmap.scene.environment import quiet_about_georeferencing, reading_settings
from cropmap.scene.files import OpenFiles
from cropmap.scene.finding import Images, find_sources
from cropmap.scene.in_memory import with_arrays_placed
from cropmap.scene.naming import name_bands
from cropmap.scene.options import ImageOptions
from cropmap.scene.raster import Raster
from cropmap.scene.scene import Scene
from cropmap.scene.seasons import COMPOSITES, Season
from cropmap.scene.sensors import sensor_named
from cropmap.scene.source import Source

MAX_BANDS = 2000
# Tiled files need only a little of GDAL's block cache.
_BLOCK_CACHE = 128 * 2**20
# A file in strips needs its full width cached, for the height of a row of tiles with their halos.
_STRIP_ROWS_CACHED = 1400
# The block cache takes at most one part in this many of the memory limit.
_PARTS_OF_MEMORY = 6
# macOS allows a process 256 open files, and each worker needs its own handle on each.
_MOST_FILES_KEPT_OPEN = 24
# Opening many files is mostly waiting, for a disk or a server.
_OPENING_THREADS = 8


def open_scene(
    images: Images,
    options: ImageOptions = ImageOptions(),  # noqa: B008 (it is frozen)
    *,
    season: Season | None = None,
    memory: int | None = None,
    labels: Sequence[Path] = (),
    cache_bytes: int = 0,
) -> Scene:
    """The scene stays open until it is closed or garbage collected.

    `season` is a model's, to which the dates are matched. `memory` is the run's limit in bytes, and `cache_bytes` is
    the size of the scene's cache. `labels` may lie in a folder of images, and must never become a band.
    """
    if options.composite not in (None, *COMPOSITES):
        raise CropmapError(f"`composite=` must be one of {listing(COMPOSITES)}, not '{options.composite}'.")
    with quiet_about_georeferencing(), reading_settings():
        sources = _chosen_sources(images, options, labels)
        keep_open = len(sources) <= _MOST_FILES_KEPT_OPEN
        rasters = _open_rasters(sources, keep_open)
        files = OpenFiles(rasters, block_cache=_block_cache_size(rasters if keep_open else [], memory))
        try:
            _check_limits(rasters)
            sensor = sensor_named(options.sensor) if options.sensor else None
            named = name_bands(rasters, options.band_names, sensor)
            assemble_for = partial(assemble, named, options.without_data(), files)
            return replace(assemble_for(season), options=options, cache=Cache(cache_bytes), reassemble=assemble_for)
        except BaseException:
            files.close()
            raise


def _chosen_sources(images: Images, options: ImageOptions, labels: Sequence[Path]) -> list[Source]:
    sources = find_sources(images)
    if labels:
        sources = [source for source in sources if not (source.path and Path(source.path).resolve() in labels)]
        if not sources:
            raise CropmapError("The labels were also given as the image. Name the imagery first.")
    refuse_raw_frames(sources)
    sources = with_arrays_placed(sources, options)
    if options.dem is not None:
        terrain = _terrain_sources(options)
        terrain_paths = {source.path for source in terrain if source.path}
        sources = [source for source in sources if source.path not in terrain_paths] + terrain
    if options.dates:
        sources = _within(sources, options.dates)
    return sources


def _terrain_sources(options: ImageOptions) -> list[Source]:
    """An elevation model that is a NumPy array lies where the image does."""
    sources = find_sources(options.dem)
    if all(source.is_numpy for source in sources):
        placing = ImageOptions(transform=options.transform, crs=options.crs)
    else:
        placing = ImageOptions()
    return [replace(source, band=vocabulary.ELEVATION, day=None) for source in with_arrays_placed(sources, placing)]


def _within(sources: list[Source], dates: str) -> list[Source]:
    """Without the sources whose day lies outside these dates."""
    wanted = DateRange.parse(dates)

    def name(source: Source) -> str:
        return source.name or plain_path(str(source.image)).name

    def is_terrain(source: Source) -> bool:
        band = source.band or vocabulary.named_in(Path(name(source)).stem)
        return band in vocabulary.HEIGHTS

    dated = [source for source in sources if source.day and not is_terrain(source)]
    if not dated:
        raise CropmapError(
            f"`dates=` was given, but no image has a date, in metadata or in a name like {name(sources[0])}."
        )
    outside = {id(source) for source in dated if source.day and source.day not in wanted}
    if len(outside) == len(dated):
        dated.sort(key=lambda source: str(source.day))
        first, last = dated[0], dated[-1]
        raise CropmapError(
            f'No image lies in `dates="{dates}"`. '
            f"They run from {first.day} ({name(first)}) to {last.day} ({name(last)})."
        )
    return [source for source in sources if id(source) not in outside]


def _open_rasters(sources: Sequence[Source], keep_open: bool) -> list[Raster]:
    rasters: list[Raster] = []
    try:
        if keep_open:
            rasters.extend(map(Raster, sources))
        else:
            with ThreadPoolExecutor(_OPENING_THREADS) as pool:
                rasters.extend(pool.map(partial(Raster, keep_open=False), sources))
    except BaseException:
        for raster in rasters:
            raster.close()
        raise
    return rasters


def _block_cache_size(kept_open: Sequence[Raster], memory: int | None) -> int:
    in_strips = [raster for raster in kept_open if raster.in_strips]
    row_bytes = sum(raster.grid.width * raster.count * raster.dtype.itemsize for raster in in_strips)
    size = _BLOCK_CACHE + row_bytes * _STRIP_ROWS_CACHED
    return min(size, memory // _PARTS_OF_MEMORY) if memory else size


def _check_limits(rasters: Sequence[Raster]) -> None:
    for raster in rasters:
        if raster.count > MAX_BANDS:
            raise CropmapError(f"{raster.name} has {raster.count:,} bands; the limit is {MAX_BANDS:,}.")
    without_crs = [raster.name for raster in rasters if not raster.grid.crs]
    if 0 < len(without_crs) < len(rasters):
        raise CropmapError(
            f"Unlike the other images, {listing(without_crs)} has no coordinate system, so they cannot be aligned. "
            "Assign one (in QGIS: Raster > Projections > Assign Projection)."
        )
