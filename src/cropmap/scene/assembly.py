"""From named rasters to one scene: bands where they differ, a mosaic where they adjoin, periods where dates do."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache
from pathlib import Path

from cropmap.errors import CropmapError, listing
from cropmap.scene import bands as vocabulary
from cropmap.scene.clouds import EMPTY_QA60, CloudMask
from cropmap.scene.composite import CompositePiece
from cropmap.scene.grid import Grid, Window
from cropmap.scene.heights import HeightPiece
from cropmap.scene.naming import NamedRaster
from cropmap.scene.offsets import calibrate_all
from cropmap.scene.piece import FilePiece, Layer, Piece
from cropmap.scene.scene import Scene
from cropmap.scene.seasons import Season
from cropmap.scene.terrain import GradientPiece

MAX_PIXELS = 10**12


def assemble(
    rasters: Sequence[NamedRaster],
    scale: float | None,
    offset: float | None,
    composite: str | None,
    trained: Season | None,
    scratch: Path,
) -> Scene:
    """`trained` is a model's season, which these dates are to be matched to."""
    # Where mosaic pieces overlap the first one wins, and that must not depend on the order they were typed in.
    rasters = sorted(rasters, key=lambda named: (named.raster.name, tuple(named.raster.grid.transform)))
    rasters = _without_repeats(_with_orbits_apart(rasters, trained))
    calibrations, unsure = calibrate_all(rasters, scale, offset)
    layers: dict[tuple[Grid, date | None, str], dict[str, Layer]] = defaultdict(dict)
    masks: dict[date | None, list[CloudMask]] = defaultdict(list)
    for named, own in zip(rasters, calibrations, strict=True):
        for name, index in named.indexes.items():
            if name in vocabulary.QUALITY:
                masks[named.source.day].append(CloudMask(name, named.raster, index))
            else:
                day = None if name in (vocabulary.ELEVATION, vocabulary.SURFACE) else named.source.day
                layers[named.raster.grid, day, named.sensor.name if named.sensor else ""].setdefault(
                    name, Layer(named.raster, index, own[name])
                )
    files = [
        FilePiece(grid, own, day, _masks_for(grid, [mask for mask in masks[day] if mask.suits(sensor)]))
        for (grid, day, sensor), own in layers.items()
    ]
    if not files:
        raise CropmapError("No image bands are left to classify. Check the images and --bands.")
    names = vocabulary.in_standard_order(name for piece in files for name in piece.names)
    holders = {name: tuple(piece for piece in files if name in piece.names) for name in names}
    grid = _common_grid(files, holders)
    for name, own_files in holders.items():
        _check_band(name, own_files)
    season = _season(holders, composite, trained)
    pieces = _pieces(holders, season, grid, scratch)
    pieces += [HeightPiece(piece) for piece in holders.get(vocabulary.SURFACE, ())]
    order = {period.name: number for number, period in enumerate(season.named_periods if season else ())}
    bands = vocabulary.in_standard_order({name for piece in pieces for name in piece.names} - {vocabulary.SURFACE})
    bands = tuple(sorted(bands, key=lambda band: order.get(vocabulary.split(band)[1], len(order))))
    pieces += [GradientPiece(piece) for piece in holders.get(vocabulary.ELEVATION, ()) if grid.crs]
    notes = [*dict.fromkeys(named.source.note for named in rasters if named.source.note), *_notes(files, season)]
    if (used := grid.window.size / min(files, key=_fineness).grid.window.size) < 0.9:
        notes.append(f"Only {used:.0%} of the imagery is used, since not every band reaches the rest.")
    codes = {code: name for named in rasters if named.sensor for code, name in named.sensor.codes.items()}
    return Scene(grid, bands, tuple(pieces), tuple(notes), season, tuple(unsure), codes)


@lru_cache(4096)
def _shared(first: Grid, second: Grid) -> float:
    """The share of the smaller one's ground that both cover."""
    own, other = first.window, second.footprint_on(first)
    return own.overlap(other).size / max(min(own.size, other.size), 1)


def _with_orbits_apart(rasters: Sequence[NamedRaster], trained: Season | None) -> Sequence[NamedRaster]:
    """Radar sees a field from the other side on the way down, so the two passes are different bands."""
    orbits = {named.source.orbit for named in rasters if any(map(vocabulary.is_radar, named.indexes))}
    known = [band for band in (trained.periods if trained else ()) if vocabulary.is_radar(band)]
    if None in orbits or not (set(known) - set(vocabulary.RADAR) if known else len(orbits) > 1):
        return rasters
    return [
        replace(
            named,
            indexes={f"{n}-{named.source.orbit}" if n in vocabulary.RADAR else n: i for n, i in named.indexes.items()},
        )
        for named in rasters
    ]


def _without_repeats(rasters: Sequence[NamedRaster]) -> list[NamedRaster]:
    """A satellite product holds some bands at several pixel sizes, of which the finest is kept."""
    dropped: dict[int, set[str]] = defaultdict(set)
    by_band: dict[str, list[NamedRaster]] = defaultdict(list)
    for named in rasters:
        for name in named.indexes:
            by_band[name].append(named)
    for name, own in by_band.items():
        for first, second in itertools.combinations(own, 2):
            days = {first.source.day, second.source.day}
            if (len(days) == 2 and None not in days) or _shared(first.raster.grid, second.raster.grid) <= 0.5:
                continue
            from_satellite = (
                vocabulary.is_radar(name) or name in vocabulary.QUALITY or (first.sensor and first.sensor.codes)
            )
            if None in days or not from_satellite:
                raise CropmapError(
                    f"{first.raster.name} and {second.raster.name} cover the same ground and both hold "
                    f"{listing(band for band in first.indexes if band in second.indexes)}. Are they dates of one "
                    "scene, or separate scenes? For dates, put each file's date in its name, as in "
                    "ortho_2026-05-14.tif. For separate scenes, list them with --scenes."
                )
            finer, coarser = sorted((first, second), key=lambda named: abs(named.raster.grid.transform.determinant))
            if abs(coarser.raster.grid.transform.determinant) > 2 * abs(finer.raster.grid.transform.determinant):
                dropped[id(coarser)].add(name)
    kept = [
        replace(named, indexes={n: i for n, i in named.indexes.items() if n not in dropped[id(named)]})
        for named in rasters
    ]
    return [named for named in kept if named.indexes]


def _masks_for(grid: Grid, masks: Sequence[CloudMask]) -> list[CloudMask]:
    """Of a date's masks, those of this tile: the best fitting of each kind."""
    ranked = sorted(masks, key=lambda mask: _shared(grid, mask.raster.grid))
    return list({mask.kind: mask for mask in ranked if _shared(grid, mask.raster.grid) > 0.5}.values())


def _check_band(name: str, files: Sequence[FilePiece]) -> None:
    by_unit = {piece.layers[name].calibration.is_reflectance: piece.layers[name].raster.name for piece in files}
    if len(by_unit) > 1:
        raise CropmapError(
            f"The band {name} is reflectance in {by_unit[True]} but raw values in {by_unit[False]}, "
            "so they cannot be combined. Export both on the same scale."
        )
    if vocabulary.sees_clouds(name) and not any(all(mask.is_ever_clear for mask in piece.masks) for piece in files):
        raise CropmapError(
            f"No date is clear: the cloud masks rule out every pixel of {_files_of(files)}. Add or choose other dates."
        )


def _season(holders: dict[str, tuple[FilePiece, ...]], composite: str | None, trained: Season | None) -> Season | None:
    for own in holders.values():
        if len({piece.day for piece in own} - {None}) > 1 and (undated := [piece for piece in own if not piece.day]):
            raise CropmapError(f"Unlike the other images, {_files_of(undated)} has no date. Put it in the file's name.")
    dates = {name: days for name, own in holders.items() if len(days := [p.day for p in own if p.day]) == len(own)}
    if trained:
        return trained.moved_to(dates) if dates else None
    repeated = any(
        first.day != second.day and _shared(first.grid, second.grid) > 0.5
        for name in dates
        for first, second in itertools.combinations(holders[name], 2)
    )
    return Season.plan(dates, composite) if repeated else None


def _pieces(holders: dict[str, tuple[FilePiece, ...]], season: Season | None, grid: Grid, scratch: Path) -> list[Piece]:
    """Bands that come from the same files are composited together, on the finest of those files' grids."""
    groups: dict[tuple[FilePiece, ...], list[str]] = defaultdict(list)
    plain: dict[FilePiece, None] = {}
    for name, own in holders.items():
        if season and name in season.periods and all(piece.day for piece in own):
            groups[own].append(name)
        else:
            plain |= dict.fromkeys(own)
    composited = {name for names in groups.values() for name in names}
    pieces: list[Piece] = [
        FilePiece(
            piece.grid, {n: layer for n, layer in piece.layers.items() if n not in composited}, piece.day, piece.masks
        )
        for piece in plain
    ]
    for own, names in groups.items():
        assert season
        finest = min(own, key=_fineness).grid
        reach = Window.hull(_footprint(piece.grid, finest) for piece in own)
        # Only a mosaic is cut to the scene: one file's grid stays whole, so that blocks keep to its own tiles.
        covered = finest if reach == finest.window else finest[reach.overlap(grid.footprint_on(finest).padded(2))]
        pieces.append(CompositePiece(covered, names, own, season.periods[names[0]], scratch))
    return pieces


def _notes(files: Sequence[FilePiece], season: Season | None) -> list[str]:
    notes = []
    days = sorted({piece.day for piece in files if piece.day})
    if season and len(days) > 1:
        how = {"median": "as one median", "monthly": "as a median for each month", "dates": "each on its own"}
        notes.append(f"{len(days)} dates from {days[0]} to {days[-1]} are used {how[season.composite]}.")
    elif len({piece.day for piece in files if any(map(vocabulary.wavelength, piece.names))} - {None}) > 1:
        notes.append(f"Images from {days[0]} to {days[-1]} cover different ground or bands, and are used as one date.")
    if masked := sorted({mask.kind.upper().replace("QAP", "QA_P") for piece in files for mask in piece.masks}):
        notes.append(f"Clouds are masked by {listing(masked)}.")
    blind = {
        p.day
        for p in files
        if p.day and [m.kind for m in p.masks] == ["qa60"] and EMPTY_QA60[0] <= p.day <= EMPTY_QA60[1]
    }
    if blind:
        notes.append(f"Earth Engine's QA60 marks no clouds on {listing(sorted(blind))}. Export SCL for those dates.")
    return notes


_footprint = lru_cache(4096)(Grid.footprint_on)


def _fineness(piece: Piece) -> tuple[bool, float, int]:
    auxiliary = all(name in vocabulary.HEIGHTS or vocabulary.is_radar(name) for name in piece.names)
    size = math.prod(_pixel_size(piece.grid) or [piece.grid.transform.determinant])
    return auxiliary, float(f"{abs(size):.3g}"), -piece.grid.window.size


@lru_cache(4096)
def _pixel_size(grid: Grid) -> tuple[float, float] | None:
    """Each file has a Grid object of its own, and hundreds of them are equal."""
    return grid.pixel_size


def _common_grid(files: Sequence[FilePiece], holders: dict[str, tuple[FilePiece, ...]]) -> Grid:
    """The finest optical grid, over the ground that every band reaches."""
    finest = min(files, key=_fineness).grid
    for piece in files:
        if piece.grid.transform.is_identity and piece.grid != finest:
            raise CropmapError(
                f"{_files_of([piece])} has no georeferencing and differs in size from the other images, "
                "so they cannot be aligned. Georeference them, or run each on its own."
            )
    common, met = None, []
    for own in dict.fromkeys(holders.values()):
        reach = Window.hull(_footprint(piece.grid, finest) for piece in own)
        common = reach.overlap(common or reach)
        met.append(own)
        if not common.size:
            places = "; ".join(f"{_files_of(group)} at {group[0].grid.describe_extent()}" for group in (own, met[0]))
            raise CropmapError(f"The images hold different bands but share no ground: {places}.")
    assert common
    if common.size > MAX_PIXELS:
        raise CropmapError(
            f"Together {_files_of(files)} span {common.shape[1]:,} x {common.shape[0]:,} pixels; the limit is "
            f"{MAX_PIXELS:,}. If they are separate sites, list them with --scenes."
        )
    return finest[common]


def _files_of(pieces: Sequence[FilePiece]) -> str:
    return listing(dict.fromkeys(layer.raster.name for piece in pieces for layer in piece.layers.values()), 3)
