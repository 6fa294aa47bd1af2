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

_OFFSET = 0.1
_INTRODUCED = date(2022, 1, 25)
# With the offset, the darkest pixels of a scene lie in this range. Noise over water goes a little below it.
_SHIFTED_DARK = (0.09, 0.135)
_CERTAINLY_UNSHIFTED = 0.07
_DARK_BANDS = ("blue", "red", "nir", "swir1", "swir2")


def calibrate_all(
    rasters: Sequence[NamedRaster], scale: float | None, offset: float | None
) -> tuple[list[Calibrations], list[str]]:
    """Each raster's calibrations, and the names of files that may hold an offset without saying so."""
    found = [calibrate(named, scale) for named in rasters]
    acquisitions: dict[tuple[date | None, str], list[int]] = defaultdict(list)
    for number, named in enumerate(rasters):
        if any(map(bands.wavelength, named.indexes)) or "scl" in named.indexes:
            acquisitions[named.source.day, named.source.name.rpartition(" ")[0]].append(number)

    def darkest(own: list[int]) -> float:
        return _darkest([(rasters[number], found[number]) for number in own])

    bare = {}
    for key, own in acquisitions.items():
        optical = [
            rasters[number]
            for number in own
            if "scl" not in rasters[number].indexes or len(rasters[number].indexes) > 1
        ]
        if any(named.source.doubtful_offset for named in optical):
            _check_catalogue([rasters[number] for number in own], [found[number] for number in own], darkest(own))
        elif all(named.sensor is SENSORS["sentinel-2"] and not named.source.reflectance for named in optical):
            bare[key] = darkest(own)
    # A hazy date looks shifted too, but an export has the offset on all its dates from before 2022, or all since.
    unsure: list[int] = []
    for era in (False, True):
        own_era = {key: dark for key, dark in bare.items() if ((key[0] or date.max) >= _INTRODUCED) == era}
        darks = [dark for dark in own_era.values() if np.isfinite(dark)]
        telling = [dark >= _SHIFTED_DARK[0] for dark in darks if dark <= _SHIFTED_DARK[1]]
        # Since 2022 the offset is the rule, so there it takes dark pixels to rule it out.
        recent = era and darks and all(day for day, _ in own_era)
        if (telling and np.mean(telling) >= 0.5) or (recent and min(darks) >= _CERTAINLY_UNSHIFTED):
            unsure += [n for key, dark in own_era.items() if dark >= _CERTAINLY_UNSHIFTED for n in acquisitions[key]]
    names = [rasters[number].raster.name for number in unsure]
    if offset is not None:
        for number in unsure or range(len(rasters)):
            found[number] = with_offset(rasters[number], found[number], offset)
        return found, []
    if unsure and (others := [number for own in acquisitions.values() for number in own if number not in unsure]):
        raise offset_error(names, f"it cannot be combined with {rasters[others[0]].raster.name}")
    return found, names


def offset_error(files: Sequence[str], consequence: str) -> CropmapError:
    return CropmapError(
        f"The darkest pixels of {listing(files, 3)} are near 0.1 or above, and no metadata says why, so {consequence}. "
        "Sentinel-2 products since 2022 add 0.1 to every value: give --offset -0.1 to remove it, or --offset 0 if the "
        "ground really is that bright."
    )


def _darkest(rasters: Sequence[tuple[NamedRaster, Calibrations]]) -> float:
    """The lowest first percentile among the bands; infinite where they cannot tell."""
    darks = {
        name: float(np.percentile(values, 1))
        for named, calibrations in rasters
        for name, calibration in calibrations.items()
        if name in _DARK_BANDS and calibration.is_reflectance
        if (values := calibration.apply(named.raster.probed(named.indexes[name]))).size
    }
    return min(darks.values()) if {"blue", "red"} & set(darks) else np.inf


def _check_catalogue(rasters: Sequence[NamedRaster], found: Sequence[Calibrations], darkest: float) -> None:
    """Overrule an item where its pixels leave no doubt."""
    masks = [CloudMask("scl", named.raster, named.indexes["scl"]) for named in rasters if "scl" in named.indexes]
    stored = darkest - min(calibration.offset for own in found for calibration in own.values())
    if stored < _CERTAINLY_UNSHIFTED:
        offset = 0.0
    elif _SHIFTED_DARK[0] <= stored < np.inf and any(mask.shows_dark_ground for mask in masks):
        offset = -_OFFSET
    else:
        return
    for own in found:
        own.update({name: replace(calibration, offset=offset) for name, calibration in own.items()})
