"""From named rasters to one scene: bands where they differ, a mosaic where they adjoin, periods where dates do."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache

import numpy as np

from cropmap.errors import CropmapError, listing
from cropmap.scene import bands as vocabulary
from cropmap.scene.clouds import EMPTY_QA60, CloudMask
from cropmap.scene.files import OpenFiles
from cropmap.scene.grid import Grid, Window
from cropmap.scene.heights import HeightPiece
from cropmap.scene.naming import NamedRaster
from cropmap.scene.offsets import Calibrations, calibrate_all
from cropmap.scene.options import ImageOptions
from cropmap.scene.piece import FilePiece, Layer, Piece
from cropmap.scene.scene import Scene
from cropmap.scene.seasons import Season
from cropmap.scene.terrain import GradientPiece

Holders = dict[str, tuple[FilePiece, ...]]
"""For each band, the pieces that hold it."""

MAX_PIXELS = 10**12
# Images that share more of their ground than this show the same place, and others are neighbours in a mosaic.
_SAME_GROUND = 0.5
# Using less of the imagery than this earns a note.
_NOTABLE_USE = 0.9
_HOW_COMPOSITED = {"median": "as one median", "monthly": "as a median for each month", "dates": "each on its own"}


def assemble(rasters: Sequence[NamedRaster], options: ImageOptions, files: OpenFiles, trained: Season | None) -> Scene:
    """`trained` is a model's season, which these dates are to be matched to."""
    # Where mosaic pieces overlap the first one wins, and that must not depend on the order they were typed in.
    rasters = sorted(rasters, key=lambda named: (named.raster.name, tuple(named.raster.grid.transform)))
    rasters = _without_repeats(_with_orbits_apart(rasters, trained))
    calibrations, unsure_of_offset = calibrate_all(rasters, options.scale, options.offset)
    file_pieces = _file_pieces(rasters, calibrations)
    names = vocabulary.in_standard_order(name for piece in file_pieces for name in piece.names)
    holders = {name: tuple(piece for piece in file_pieces if name in piece.names) for name in names}
    grid = _common_grid(file_pieces, holders)
    for name, holding in holders.items():
        _check_band(name, holding)
    season = _season(holders, options.composite, trained)
    pieces = _plain_and_composite_pieces(holders, season, grid, files)
    pieces += [HeightPiece(piece) for piece in holders.get(vocabulary.SURFACE, ())]
    bands = _ordered_bands(pieces, season)
    if grid.crs:
        pieces += [GradientPiece(piece) for piece in holders.get(vocabulary.ELEVATION, ())]
    notes = [
        *dict.fromkeys(named.source.note for named in rasters if named.source.note),
        *_notes_on_transparency(rasters),
        *_notes_on_dates(file_pieces, season),
        *_notes_on_clouds(file_pieces),
        *_notes_on_ground(file_pieces, grid),
    ]
    codes: dict[str, str] = {}
    for named in rasters:
        if named.sensor:
            codes |= named.sensor.codes
    return Scene(
        grid=grid,
        bands=bands,
        pieces=tuple(pieces),
        notes=tuple(notes),
        season=season,
        unsure_of_offset=tuple(unsure_of_offset),
        codes=codes,
        files=files,
    )


def _with_orbits_apart(rasters: Sequence[NamedRaster], trained: Season | None) -> Sequence[NamedRaster]:
    """Radar sees a field from the other side on the way down, so the two passes are different bands."""
    orbits = {named.source.orbit for named in rasters if any(map(vocabulary.is_radar, named.indexes))}
    trained_radar = set(filter(vocabulary.is_radar, trained.periods)) if trained else set()
    # A model's bands show whether its passes were kept apart: they then end in the orbit's name.
    apart = bool(trained_radar - set(vocabulary.RADAR)) if trained_radar else len(orbits) > 1
    if None in orbits or not apart:
        return rasters
    renamed = []
    for named in rasters:
        indexes = {}
        for name, index in named.indexes.items():
            with_orbit = f"{name}-{named.source.orbit}" if name in vocabulary.RADAR else name
            indexes[with_orbit] = index
        renamed.append(replace(named, indexes=indexes))
    return renamed


def _without_repeats(rasters: Sequence[NamedRaster]) -> list[NamedRaster]:
    """A satellite product holds some bands at several pixel sizes, of which the finest is kept."""
    by_band: dict[str, list[NamedRaster]] = defaultdict(list)
    for named in rasters:
        for name in named.indexes:
            by_band[name].append(named)
    dropped: dict[int, set[str]] = defaultdict(set)
    for name, holding in by_band.items():
        for first, second in itertools.combinations(holding, 2):
            if coarser := _coarser_repeat(name, first, second):
                dropped[id(coarser)].add(name)
    kept = []
    for named in rasters:
        indexes = {name: index for name, index in named.indexes.items() if name not in dropped[id(named)]}
        if indexes:
            kept.append(replace(named, indexes=indexes))
    return kept


def _coarser_repeat(name: str, first: NamedRaster, second: NamedRaster) -> NamedRaster | None:
    """Of two rasters with this band, the one that only repeats the other with larger pixels."""
    days = {first.source.day, second.source.day}
    on_different_days = len(days) == 2 and None not in days
    if on_different_days or _shared(first.raster.grid, second.raster.grid) <= _SAME_GROUND:
        return None
    from_satellite = vocabulary.is_radar(name) or name in vocabulary.QUALITY or (first.sensor and first.sensor.codes)
    if None in days or not from_satellite:
        raise CropmapError(
            f"{first.raster.name} and {second.raster.name} cover the same ground and both hold "
            f"{listing(band for band in first.indexes if band in second.indexes)}. Are they dates of one "
            "scene, or separate scenes? For dates, put each file's date in its name, as in "
            "ortho_2026-05-14.tif. For separate scenes, list them with `scenes=`."
        )

    def pixel_area(named: NamedRaster) -> float:
        return abs(named.raster.grid.transform.determinant)

    finer, coarser = sorted((first, second), key=pixel_area)
    return coarser if pixel_area(coarser) > 2 * pixel_area(finer) else None


def _file_pieces(rasters: Sequence[NamedRaster], calibrations: Sequence[Calibrations]) -> list[FilePiece]:
    """One piece for each grid, day and sensor, with the cloud masks that belong to it."""
    groups: dict[tuple[Grid, date | None, str], dict[str, Layer]] = defaultdict(dict)
    masks: dict[date | None, list[CloudMask]] = defaultdict(list)
    for named, by_band in zip(rasters, calibrations, strict=True):
        sensor = named.sensor.name if named.sensor else ""
        for name, index in named.indexes.items():
            if name in vocabulary.QUALITY:
                masks[named.source.day].append(CloudMask(name, named.raster, index))
            else:
                day = None if name in (vocabulary.ELEVATION, vocabulary.SURFACE) else named.source.day
                groups[named.raster.grid, day, sensor].setdefault(name, Layer(named.raster, index, by_band[name]))
    if not groups:
        raise CropmapError("No image bands are left to classify. Check the images and `bands=`.")
    pieces = []
    for (grid, day, sensor), layers in groups.items():
        suitable = [mask for mask in masks[day] if mask.suits(sensor)]
        pieces.append(FilePiece(grid, layers, day, _masks_for(grid, suitable)))
    return pieces


def _masks_for(grid: Grid, masks: Sequence[CloudMask]) -> list[CloudMask]:
    """Of a date's masks, those of this tile: the best fitting of each kind."""
    best = {}
    for mask in sorted(masks, key=lambda mask: _shared(grid, mask.raster.grid)):
        if _shared(grid, mask.raster.grid) > _SAME_GROUND:
            best[mask.kind] = mask
    return list(best.values())


def _common_grid(pieces: Sequence[FilePiece], holders: Holders) -> Grid:
    """The finest optical grid, over the ground that every band reaches."""
    finest = min(pieces, key=_fineness).grid
    for piece in pieces:
        if piece.grid.transform.is_identity and piece.grid != finest:
            raise CropmapError(
                f"{_files_of([piece])} has no georeferencing and differs in size from the other images, "
                "so they cannot be aligned. Georeference them, or run each on its own."
            )
    groups = list(dict.fromkeys(holders.values()))
    common = _reach(groups[0], finest)
    for group in groups:
        common = common.overlap(_reach(group, finest))
        if not common.size:
            raise CropmapError(
                f"The images hold different bands but share no ground: {_place_of(group)}; {_place_of(groups[0])}."
            )
    if common.size > MAX_PIXELS:
        raise CropmapError(
            f"Together {_files_of(pieces)} span {common.shape[1]:,} x {common.shape[0]:,} pixels; the limit is "
            f"{MAX_PIXELS:,}. If they are separate sites, list them with `scenes=`."
        )
    return finest[common]


def _check_band(name: str, pieces: Sequence[FilePiece]) -> None:
    layers = [piece.layers[name] for piece in pieces]
    as_reflectance = [layer.raster.name for layer in layers if layer.calibration.is_reflectance]
    as_raw_values = [layer.raster.name for layer in layers if not layer.calibration.is_reflectance]
    if as_reflectance and as_raw_values:
        raise CropmapError(
            f"The band {name} is reflectance in {as_reflectance[-1]} but raw values in {as_raw_values[-1]}, "
            "so they cannot be combined. Export both on the same scale."
        )
    in_bytes = [layer for layer in layers if layer.raster.dtype.itemsize == 1]
    if in_bytes and not as_reflectance and name not in vocabulary.HEIGHTS:
        _require_within_bytes(name, in_bytes[0], [layer for layer in layers if layer.raster.dtype.itemsize > 1])
    if vocabulary.sees_clouds(name) and not any(map(_is_ever_clear, pieces)):
        raise CropmapError(
            f"No date is clear: the cloud masks rule out every pixel of {_files_of(pieces)}. Add or choose other dates."
        )


def _require_within_bytes(name: str, in_bytes: Layer, wider: Sequence[Layer]) -> None:
    (largest,) = in_bytes.calibration.apply(np.array([255], np.float32))
    for layer in wider:
        if (layer.probed() > largest).any():
            raise CropmapError(
                f"The band {name} has 8 bits in {in_bytes.raster.name}, but larger values in {layer.raster.name}, "
                "so they cannot be combined. Export both on the same scale."
            )


def _is_ever_clear(piece: FilePiece) -> bool:
    return all(mask.is_ever_clear for mask in piece.masks)


def _season(holders: Holders, composite: str | None, trained: Season | None) -> Season | None:
    """None where no ground was seen twice, unless a model asks for its season."""
    dates = {}
    for name, pieces in holders.items():
        days = [piece.day for piece in pieces if piece.day]
        undated = [piece for piece in pieces if not piece.day]
        if not undated:
            dates[name] = days
        elif len(set(days)) > 1:
            raise CropmapError(f"Unlike the other images, {_files_of(undated)} has no date. Put it in the file's name.")
    if trained:
        return trained.moved_to(dates) if dates else None
    for name in dates:
        for first, second in itertools.combinations(holders[name], 2):
            if first.day != second.day and _shared(first.grid, second.grid) > _SAME_GROUND:
                return Season.plan(dates, composite)
    return None


def _plain_and_composite_pieces(holders: Holders, season: Season | None, grid: Grid, files: OpenFiles) -> list[Piece]:
    """Bands that come from the same files are composited together."""
    bands_by_dates: dict[tuple[FilePiece, ...], list[str]] = defaultdict(list)
    plain: list[FilePiece] = []
    for name, holding in holders.items():
        if season and name in season.periods and all(piece.day for piece in holding):
            bands_by_dates[holding].append(name)
        else:
            plain += holding
    composited = {name for names in bands_by_dates.values() for name in names}
    pieces: list[Piece] = []
    for piece in dict.fromkeys(plain):
        layers = {name: layer for name, layer in piece.layers.items() if name not in composited}
        pieces.append(FilePiece(piece.grid, layers, piece.day, piece.masks))
    for dates, names in bands_by_dates.items():
        # Imported here so that a single image does not wait for the kernels.
        from cropmap.scene.composite import CompositePiece

        assert season
        pieces.append(
            CompositePiece(
                grid=_composite_grid(dates, grid),
                bands=names,
                dates=dates,
                periods=season.periods[names[0]],
                scratch=files.scratch,
            )
        )
    return pieces


def _composite_grid(dates: Sequence[FilePiece], scene_grid: Grid) -> Grid:
    """The finest of the dates' grids."""
    finest = min(dates, key=_fineness).grid
    reach = _reach(dates, finest)
    # Only a mosaic is cut to the scene: one file's grid stays whole, so that blocks keep to its own tiles.
    if reach == finest.window:
        return finest
    return finest[reach.overlap(scene_grid.footprint_on(finest).padded(2))]


def _ordered_bands(pieces: Sequence[Piece], season: Season | None) -> tuple[str, ...]:
    """Period by period, and the bands that have none last."""
    periods = season.named_periods if season else []
    positions = {period.name: position for position, period in enumerate(periods)}
    names = {name for piece in pieces for name in piece.names} - {vocabulary.SURFACE}

    def period_position(band: str) -> int:
        _, period = vocabulary.split(band)
        return positions.get(period, len(positions))

    return tuple(sorted(vocabulary.in_standard_order(names), key=period_position))


def _notes_on_transparency(rasters: Sequence[NamedRaster]) -> list[str]:
    guessed = [named.raster.name for named in rasters if named.raster.alpha_is_guessed]
    if not guessed:
        return []
    return [
        f"The last band of {listing(guessed, 3)} looks like transparency, and was taken for that. "
        "If it is data, name all the bands with `bands=`."
    ]


def _notes_on_dates(pieces: Sequence[FilePiece], season: Season | None) -> list[str]:
    days = sorted({piece.day for piece in pieces if piece.day})
    if season and len(days) > 1:
        return [f"{len(days)} dates from {days[0]} to {days[-1]} are used {_HOW_COMPOSITED[season.composite]}."]
    optical_days = {piece.day for piece in pieces if piece.day and any(map(vocabulary.wavelength, piece.names))}
    if len(optical_days) > 1:
        return [f"Images from {days[0]} to {days[-1]} cover different ground or bands, and are used as one date."]
    return []


def _notes_on_clouds(pieces: Sequence[FilePiece]) -> list[str]:
    notes = []
    titles = {mask.title for piece in pieces for mask in piece.masks}
    if titles:
        notes.append(f"Clouds are masked by {listing(sorted(titles))}.")
    unmasked_days = set()
    for piece in pieces:
        only_qa60 = [mask.kind for mask in piece.masks] == ["qa60"]
        if only_qa60 and piece.day and piece.day in EMPTY_QA60:
            unmasked_days.add(piece.day)
    if unmasked_days:
        notes.append(
            f"Earth Engine's QA60 marks no clouds on {listing(sorted(unmasked_days))}. Export SCL for those dates."
        )
    return notes


def _notes_on_ground(pieces: Sequence[FilePiece], grid: Grid) -> list[str]:
    used = grid.window.size / min(pieces, key=_fineness).grid.window.size
    if used < _NOTABLE_USE:
        return [f"Only {used:.0%} of the imagery is used, since not every band reaches the rest."]
    return []


def _fineness(piece: Piece) -> tuple[bool, float, int]:
    """Sorts optical pieces first, then by pixel size, and among equals the largest first."""
    auxiliary = all(name in vocabulary.HEIGHTS or vocabulary.is_radar(name) for name in piece.names)
    pixel_size = _pixel_size(piece.grid)
    pixel_area = math.prod(pixel_size) if pixel_size else piece.grid.transform.determinant
    rounded_area = float(f"{abs(pixel_area):.3g}")
    return auxiliary, rounded_area, -piece.grid.window.size


def _reach(pieces: Sequence[FilePiece], grid: Grid) -> Window:
    """The window of `grid` that covers all the pieces."""
    return Window.hull(_footprint(piece.grid, grid) for piece in pieces)


# Each file has a Grid object of its own, and hundreds of them are equal, so the next three are cached.
_footprint = lru_cache(4096)(Grid.footprint_on)


@lru_cache(4096)
def _pixel_size(grid: Grid) -> tuple[float, float] | None:
    return grid.pixel_size


@lru_cache(4096)
def _shared(first: Grid, second: Grid) -> float:
    """The share of the smaller one's ground that both cover."""
    footprint = second.footprint_on(first)
    smaller_size = min(first.window.size, footprint.size)
    return first.window.overlap(footprint).size / max(smaller_size, 1)


def _files_of(pieces: Sequence[FilePiece]) -> str:
    names = [layer.raster.name for piece in pieces for layer in piece.layers.values()]
    return listing(dict.fromkeys(names), 3)


def _place_of(pieces: Sequence[FilePiece]) -> str:
    return f"{_files_of(pieces)} at {pieces[0].grid.describe_extent()}"
