"""Sentinel-2 has added 0.1 to its reflectance since 2022. Settles, from the darkest pixels, whether a file has it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from cropmap.errors import CropmapError, listing
from cropmap.scene import bands
from cropmap.scene.clouds import CloudMask
from cropmap.scene.naming import NamedRaster
from cropmap.scene.radiometry import Calibration, calibrate, with_offset
from cropmap.scene.sensors import SENSORS

Calibrations = dict[str, Calibration]
Acquisition = tuple[date | None, str]
"""The day of a satellite's pass, and the catalogue item that it came from, if any."""

_OFFSET = 0.1
_INTRODUCED = date(2022, 1, 25)
# With the offset, the darkest pixels of a scene lie in this range. Noise over water goes a little below it.
_SHIFTED_DARK = (0.09, 0.135)
# No pixel with the offset is darker than this.
_CERTAINLY_UNSHIFTED = 0.07
_DARK_BANDS = ("blue", "red", "nir", "swir1", "swir2")


def calibrate_all(
    rasters: Sequence[NamedRaster], scale: float | None, offset: float | None
) -> tuple[list[Calibrations], list[str]]:
    """Each raster's calibrations, and the names of files that may hold an offset without saying so."""
    calibrations = [calibrate(named, scale) for named in rasters]
    acquisitions = _acquisitions(rasters)
    darkest_without_metadata = {}
    for acquisition, numbers in acquisitions.items():
        members = [(rasters[number], calibrations[number]) for number in numbers]
        optical = [named for named, _ in members if set(named.indexes) != {"scl"}]
        if any(named.source.doubtful_offset for named in optical):
            _check_catalogue(members)
        elif all(named.sensor == SENSORS["sentinel-2"] and not named.source.reflectance for named in optical):
            darkest_without_metadata[acquisition] = _darkest(members)
    unsure = [
        number for acquisition in _maybe_shifted(darkest_without_metadata) for number in acquisitions[acquisition]
    ]
    if offset is not None:
        for number in unsure or range(len(rasters)):
            calibrations[number] = with_offset(rasters[number], calibrations[number], offset)
        return calibrations, []
    unsure_names = [rasters[number].raster.name for number in unsure]
    sure = [number for numbers in acquisitions.values() for number in numbers if number not in unsure]
    if unsure and sure:
        raise offset_error(unsure_names, f"it cannot be combined with {rasters[sure[0]].raster.name}")
    return calibrations, unsure_names


def offset_error(files: Sequence[str], consequence: str) -> CropmapError:
    return CropmapError(
        f"The darkest pixels of {listing(files, 3)} are near 0.1 or above, and no metadata says why, so {consequence}. "
        "Sentinel-2 products since 2022 add 0.1 to every value: give `offset=-0.1` to remove it, or `offset=0` if the "
        "ground really is that bright."
    )


def _acquisitions(rasters: Sequence[NamedRaster]) -> dict[Acquisition, list[int]]:
    """The positions of the optical rasters and scene classifications of each pass."""
    acquisitions = defaultdict(list)
    for number, named in enumerate(rasters):
        if any(map(bands.wavelength, named.indexes)) or "scl" in named.indexes:
            # A catalogue's sources are named by their item and then their asset.
            item_name, _, _ = named.source.name.rpartition(" ")
            acquisitions[named.source.day, item_name].append(number)
    return acquisitions


def _maybe_shifted(darkest: dict[Acquisition, float]) -> list[Acquisition]:
    """A hazy date looks shifted too, but an export has the offset on all its dates from before 2022, or all since."""
    before: dict[Acquisition, float] = {}
    since: dict[Acquisition, float] = {}
    for acquisition, dark in darkest.items():
        day, _ = acquisition
        era = before if day and day < _INTRODUCED else since
        era[acquisition] = dark
    shifted = []
    for era in (before, since):
        is_recent = era is since and all(day for day, _ in era)
        if _looks_shifted(list(era.values()), is_recent):
            shifted += [acquisition for acquisition, dark in era.items() if dark >= _CERTAINLY_UNSHIFTED]
    return shifted


def _looks_shifted(darkest: Sequence[float], is_recent: bool) -> bool:
    """Judged from the darkest value of each date."""
    known = [dark for dark in darkest if np.isfinite(dark)]
    lowest, highest = _SHIFTED_DARK
    votes = [dark >= lowest for dark in known if dark <= highest]
    if votes and np.mean(votes) >= 0.5:
        return True
    # Since 2022 the offset is the rule, so there it takes dark pixels to rule it out.
    return is_recent and bool(known) and min(known) >= _CERTAINLY_UNSHIFTED


def _darkest(rasters: Sequence[tuple[NamedRaster, Calibrations]]) -> float:
    """The lowest first percentile among the bands; infinite where they cannot tell."""
    darks = {}
    for named, calibrations in rasters:
        for name, calibration in calibrations.items():
            if name in _DARK_BANDS and calibration.is_reflectance:
                values = calibration.apply(named.raster.probed(named.indexes[name]))
                if values.size:
                    darks[name] = float(np.percentile(values, 1))
    return min(darks.values()) if "blue" in darks or "red" in darks else np.inf


def _check_catalogue(rasters: Sequence[tuple[NamedRaster, Calibrations]]) -> None:
    """Overrule an item's offset, in place, where its pixels leave no doubt."""
    masks = [CloudMask("scl", named.raster, named.indexes["scl"]) for named, _ in rasters if "scl" in named.indexes]
    stated_offset = min(calibration.offset for _, calibrations in rasters for calibration in calibrations.values())
    darkest_stored = _darkest(rasters) - stated_offset
    if darkest_stored < _CERTAINLY_UNSHIFTED:
        offset = 0.0
    elif _SHIFTED_DARK[0] <= darkest_stored < np.inf and any(mask.shows_dark_ground for mask in masks):
        offset = -_OFFSET
    else:
        return
    for _, calibrations in rasters:
        for name, calibration in calibrations.items():
            calibrations[name] = replace(calibration, offset=offset)
