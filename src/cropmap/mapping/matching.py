"""Checks that an image is what a model was trained on, and converts it where that can be done."""

from dataclasses import replace

import numpy as np

from cropmap.errors import CropmapError, listing
from cropmap.mapping.model import ChipSize, Imagery
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Grid, describe_length
from cropmap.scene.offsets import offset_error
from cropmap.scene.piece import Layer
from cropmap.scene.scene import Scene

# Light and season change brightness by less than this; the usual scales (1, 255, 10000, 32768) differ by more.
_BRIGHTNESS_FACTOR = 2.5
_STATED_BRIGHTNESS_FACTOR = 10.0
# Sentinel-2's offset since 2022 is 0.1, and haze adds far less than that to every band.
_OFFSET_SHIFT = 0.07
_SAME_STAGE_DAYS = 20
_SAME_PIXEL_SIZE = 1.1
_MOST_ENLARGEMENT = 2.05
_MOST_REDUCTION = 16.0


def match_scene(scene: Scene, imagery: Imagery, stated: set[str]) -> Scene:
    """The scene with just the model's bands. `stated` names the imagery options that the user gave."""
    single_date = not (imagery.season or vocabulary.periods_of(imagery.ranges))
    if scene.season and single_date and "composite" not in stated:
        raise CropmapError("The model was trained on one date, but these images have several. Choose one with --dates.")
    absent = (band for band in imagery.ranges if band not in scene.readable)
    if missing := dict.fromkeys(vocabulary.ELEVATION if band in vocabulary.GRADIENTS else band for band in absent):
        raise CropmapError(
            f"The model needs the band{'s' * (len(missing) > 1)} {listing(missing)}, but the image has only "
            f"{listing(scene.bands, 15)}. Add the missing file, or name the bands in order with --bands."
            + _reminder(imagery)
        )
    if "band1" in scene.bands and len(scene.bands) != imagery.band_count:
        raise CropmapError(
            f"The model was trained on {imagery.band_count} bands without names, and this image has "
            f"{len(scene.bands)}. Say which are which with --bands, such as band1,band2,skip,band3."
        )
    passes = {raster.source.orbit for raster in scene.rasters} - {None}
    if imagery.orbit and passes and imagery.orbit not in passes:
        raise CropmapError(
            f"The model was trained on {imagery.orbit} radar passes, which see fields from the other side."
        )
    scene = replace(scene, bands=tuple(imagery.ranges))
    bands = [band for band in scene.bands if vocabulary.is_reflective(band)]
    if bands:
        then, now = (np.array([ranges[band] for band in bands]).T for ranges in (imagery.ranges, scene.ranges))
        if not (imagery.is_reflectance and scene.is_reflectance):
            _check_scale(then, now, imagery, "scale" in stated)
        elif "offset" not in stated:
            if scene.unsure_of_offset and not imagery.unsure_of_offset and then[0].min() < 0.09:
                raise offset_error(scene.unsure_of_offset, "it may not match the training image")
            _check_offset(then, now, imagery, next(iter(scene.layers(bands[0])), None))
    return scene


def notes_on_date(scene: Scene, imagery: Imagery) -> list[str]:
    """A season is matched period by period, but one date may be used on another at the user's risk."""
    if imagery.season or not (imagery.days and scene.days):
        return []
    apart = min(min((new - old).days % 365, (old - new).days % 365) for new in scene.days for old in imagery.days)
    return [
        f"The model was trained on {imagery.days[0]:%d %B} and this image is of {scene.days[0]:%d %B}. Crops change "
        "with the season, so this map may be far off."
    ] * (apart > _SAME_STAGE_DAYS)


def check_gaps(scene: Scene, imagery: Imagery) -> None:
    """Known only once the composites are made."""
    filled = scene.filled_shares
    if filled and np.mean(list(filled.values())) > 0.5 and scene.fingerprint not in imagery.places:
        raise CropmapError(
            "Clouds or missing dates hide most of the season that the model needs, above all "
            f"{listing(period for period, share in filled.items() if share > 0.5)}. Add clear images of that time."
        )


def working_grid(scene: Scene, imagery: Imagery, chips: ChipSize | None = None) -> tuple[Grid, list[str]]:
    """The scene's grid at the model's pixel size, and a note where that differs."""
    trained, own = imagery.pixel_size, scene.grid.pixel_size
    if chips and not (trained and own) and chips.original > _SAME_PIXEL_SIZE * chips.side:
        factor = chips.original / chips.side
        return scene.grid.coarsened(factor, factor), [f"Like the chips, the image was reduced {factor:.3g} times."]
    if not (trained and own):
        return scene.grid, []
    factors = np.divide(trained, own)
    if np.abs(np.log(factors)).max() < np.log(_SAME_PIXEL_SIZE):
        return scene.grid, []
    sizes = f"pixels of {describe_length(max(own))}, and the model was trained on {describe_length(max(trained))}"
    if factors.min() < 1 / _MOST_ENLARGEMENT or factors.max() > _MOST_REDUCTION:
        raise CropmapError(f"The image has {sizes}: too different to convert. Train on imagery like this one.")
    return scene.grid.coarsened(*factors), [f"The image has {sizes}, so it was classified at that size."]


def _check_scale(then: np.ndarray, now: np.ndarray, imagery: Imagery, stated: bool) -> None:
    with np.errstate(all="ignore"):
        ratios = np.median(np.abs(now[1:] / then[1:]), axis=1)
    limit = _STATED_BRIGHTNESS_FACTOR if stated else _BRIGHTNESS_FACTOR
    if now.any() and (ratios.min() > limit or ratios.max() < 1 / limit):
        raise CropmapError(
            f"The image's values run from about {now[0].min():.4g} to {now[2].max():.4g}, but the model was trained on "
            f"{then[0].min():.4g} to {then[2].max():.4g}. Give the factor that converts them with --scale "
            "(1 if the scene really is that different)." + _reminder(imagery)
        )


def _check_offset(then: np.ndarray, now: np.ndarray, imagery: Imagery, layer: Layer | None) -> None:
    # --offset replaces the one that was applied, and does not add to it.
    applied = layer.calibration.offset if layer else 0
    brighter, darker = (now[0], then[0]) if now[0].min() > then[0].min() else (then[0], now[0])
    if now.any() and (brighter - darker).min() > _OFFSET_SHIFT and brighter.min() > 0.09:
        raise CropmapError(
            f"The darkest reflectance is {now[0].min():.2f} in this image and was {then[0].min():.2f} in training. "
            "Sentinel-2 products since 2022 add 0.1 to every value: give --offset "
            f"{applied + (-0.1 if now[0].min() > then[0].min() else 0.1):.2g} if that is the cause, "
            f"or --offset {applied:.2g} if not." + _reminder(imagery)
        )


def _reminder(imagery: Imagery) -> str:
    given = " ".join(f"--{name} {value}" for name, value in imagery.options.items())
    return f" The training image was read with {given}." if given else ""
