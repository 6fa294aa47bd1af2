"""Checks that an image is what a model was trained on, and converts it where that can be done."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.model.imagery import ChipSize, Imagery
from cropmap.scene import bands as vocabulary
from cropmap.scene.chips import side_on_ground
from cropmap.scene.grid import Grid, describe_length
from cropmap.scene.offsets import offset_error
from cropmap.scene.radiometry import Calibration
from cropmap.scene.scene import Scene

# Light and season change brightness by less than this; the closest usual scales, 32768 and 65535, differ by more.
_BRIGHTNESS_FACTOR = 1.8
_STATED_BRIGHTNESS_FACTOR = 10.0
# Sentinel-2 products since 2022 add this to every reflectance.
_OFFSET = 0.1
# Haze adds far less than this to every band.
_OFFSET_SHIFT = 0.07
# An image with that offset has nothing darker than this.
_DARKEST_WITH_OFFSET = 0.09
_SAME_STAGE_DAYS = 20
# Pixel sizes within this factor count as the same.
_SAME_PIXEL_SIZE = 1.1
_SAME_CHIP_SIZE = 1.5
_MOST_ENLARGEMENT = 2.05
_MOST_REDUCTION = 16.0
# A period is hidden where more than this share of its pixels were filled in.
_HIDDEN_SHARE = 0.5


def match_scene(scene: Scene, imagery: Imagery) -> Scene:
    """The scene with just the model's bands."""
    scene = scene.in_season(imagery.season)
    of_one_date = not (imagery.season or vocabulary.periods_of(imagery.bands))
    if scene.season and of_one_date and scene.options.composite is None:
        raise CropmapError(
            "The model was trained on one date, but these images have several. Choose one with `dates=`."
        )
    _check_bands(scene, imagery)
    passes = {raster.source.orbit for raster in scene.rasters} - {None}
    if imagery.orbit and passes and imagery.orbit not in passes:
        raise CropmapError(
            f"The model was trained on {imagery.orbit} radar passes, which see fields from the other side."
        )
    scene = replace(scene, bands=imagery.bands)
    bands = [band for band in scene.bands if vocabulary.is_reflective(band)]
    if not bands:
        return scene
    both_are_reflectance = imagery.is_reflectance and scene.is_reflectance
    has_metadata = all(layer.raster.source.reflectance for band in bands for layer in scene.layers(band))
    if not (both_are_reflectance and has_metadata):
        _check_scale(scene, imagery, bands)
    if both_are_reflectance and scene.options.offset is None:
        _check_offset(scene, imagery, bands)
    return scene


def notes_on_date(scene: Scene, imagery: Imagery) -> list[str]:
    """A season is matched period by period, but one date may be used on another at the user's risk."""
    if imagery.season or not (imagery.days and scene.days):
        return []
    gaps = [(new - old).days % 365 for new in scene.days for old in imagery.days]
    if min(min(gap, 365 - gap) for gap in gaps) <= _SAME_STAGE_DAYS:
        return []
    return [
        f"The model was trained on {imagery.days[0]:%d %B} and this image is of {scene.days[0]:%d %B}. Crops change "
        "with the season, so this map may be far off."
    ]


def is_mostly_hidden(scene: Scene, imagery: Imagery) -> bool:
    """Whether clouds hide most of a new scene's season, as far as it has been read."""
    shares = list(scene.filled_shares.values())
    return bool(shares and np.mean(shares) > _HIDDEN_SHARE) and scene.fingerprint not in imagery.places


def check_gaps(scene: Scene, imagery: Imagery) -> None:
    """For a scene that has been read whole."""
    if is_mostly_hidden(scene, imagery):
        hidden = [period for period, share in scene.filled_shares.items() if share > _HIDDEN_SHARE]
        raise CropmapError(
            f"Clouds or missing dates hide most of the season that the model needs, above all {listing(hidden)}. "
            "Add clear images of that time."
        )


def check_chip_size(grids: Sequence[Grid], imagery: Imagery, chips: ChipSize) -> None:
    """Resizing chips to the model's changes the size or the sharpness of what they show."""
    metres = side_on_ground(grids)
    if not (metres and imagery.pixel_size):
        return
    pixel = metres / np.median([grid.window.size for grid in grids]) ** 0.5
    trained_metres = imagery.pixel_size[0] * chips.side
    trained_pixel = trained_metres / chips.original
    factors = np.array([metres / trained_metres, pixel / trained_pixel])
    if np.abs(np.log(factors)).max() > np.log(_SAME_CHIP_SIZE):
        raise CropmapError(
            f"These chips are {describe_length(metres)} across in pixels of {describe_length(pixel)}, and the model's "
            f"were {describe_length(trained_metres)} in pixels of {describe_length(trained_pixel)}. "
            "Cut chips like the model's, or predict on the whole image."
        )


def working_grid(scene: Scene, imagery: Imagery, chips: ChipSize | None = None) -> tuple[Grid, list[str]]:
    """The scene's grid at the model's pixel size, and a note where that differs."""
    trained_size = imagery.pixel_size
    size = scene.grid.pixel_size
    if not (trained_size and size):
        if not chips or chips.original <= _SAME_PIXEL_SIZE * chips.side:
            return scene.grid, []
        factor = chips.original / chips.side
        return scene.grid.coarsened(factor, factor), [f"Like the chips, the image was reduced {factor:.3g} times."]
    factors = np.divide(trained_size, size)
    if np.abs(np.log(factors)).max() < np.log(_SAME_PIXEL_SIZE):
        return scene.grid, []
    sizes = f"pixels of {describe_length(max(size))}, and the model was trained on {describe_length(max(trained_size))}"
    if factors.min() < 1 / _MOST_ENLARGEMENT or factors.max() > _MOST_REDUCTION:
        raise CropmapError(f"The image has {sizes}: too different to convert. Train on imagery like this one.")
    return scene.grid.coarsened(*factors), [f"The image has {sizes}, so it was classified at that size."]


def _check_bands(scene: Scene, imagery: Imagery) -> None:
    absent = [band for band in imagery.bands if band not in scene.readable]
    missing = dict.fromkeys(vocabulary.ELEVATION if band in vocabulary.GRADIENTS else band for band in absent)
    if missing:
        noun = "band" if len(missing) == 1 else "bands"
        raise CropmapError(
            f"The model needs the {noun} {listing(missing)}, but the image has only {listing(scene.bands, 15)}. "
            "Add the missing file, or name the bands in order with `bands=`." + _reminder(imagery)
        )
    if "band1" in scene.bands and len(scene.bands) != imagery.band_count:
        raise CropmapError(
            f"The model was trained on {imagery.band_count} bands without names, and this image has "
            f"{len(scene.bands)}. Say which are which with `bands=`, such as band1,band2,skip,band3."
        )


def _ranges(ranges: dict[str, tuple[float, float, float]], bands: list[str]) -> Array:
    """The dark, median and bright values as rows."""
    return np.array([ranges[band] for band in bands]).T


def _measures_of_scale(ranges: Array) -> Array:
    """Another scale changes all three alike. An offset or haze leaves the last as it was."""
    dark, median, bright = ranges
    return np.array([median, bright, bright - dark])


def _applied(scene: Scene, bands: list[str]) -> Calibration:
    """A stated scale or offset replaces this one, and does not add to it."""
    layers = scene.layers(bands[0])
    return layers[0].calibration if layers else Calibration()


def _check_scale(scene: Scene, imagery: Imagery, bands: list[str]) -> None:
    then = _ranges(imagery.ranges, bands)
    now = _ranges(scene.ranges, bands)
    with np.errstate(all="ignore"):
        ratios = np.median(np.abs(_measures_of_scale(now) / _measures_of_scale(then)), axis=1)
    ratios = ratios[~np.isnan(ratios)]
    limit = _BRIGHTNESS_FACTOR if scene.options.scale is None else _STATED_BRIGHTNESS_FACTOR
    if now.any() and ratios.size and (ratios.min() > limit or ratios.max() < 1 / limit):
        raise CropmapError(
            f"The image's values run from about {now[0].min():.4g} to {now[2].max():.4g}, but the model was trained on "
            f"{then[0].min():.4g} to {then[2].max():.4g}. Give the factor that converts them with `scale=` "
            f"({_applied(scene, bands).scale:.6g} if the scene really is that different)." + _reminder(imagery)
        )


def _check_offset(scene: Scene, imagery: Imagery, bands: list[str]) -> None:
    now = _ranges(scene.ranges, bands)
    dark_now = now[0]
    dark_then = _ranges(imagery.ranges, bands)[0]
    if scene.unsure_of_offset and not imagery.unsure_of_offset and dark_then.min() < _DARKEST_WITH_OFFSET:
        raise offset_error(scene.unsure_of_offset, "it may not match the training image")
    is_brighter = dark_now.min() > dark_then.min()
    brighter, darker = (dark_now, dark_then) if is_brighter else (dark_then, dark_now)
    if not (now.any() and (brighter - darker).min() > _OFFSET_SHIFT and brighter.min() > _DARKEST_WITH_OFFSET):
        return
    applied = _applied(scene, bands).offset
    corrected = applied - _OFFSET if is_brighter else applied + _OFFSET
    raise CropmapError(
        f"The darkest reflectance is {dark_now.min():.2f} in this image and was {dark_then.min():.2f} in training. "
        f"Sentinel-2 products since 2022 add {_OFFSET} to every value: give `offset={corrected:.2g}` if that is the "
        f"cause, or `offset={applied:.2g}` if not." + _reminder(imagery)
    )


def _reminder(imagery: Imagery) -> str:
    keywords = [
        f"`{name}={value}`" if name in ("scale", "offset") else f'`{name}="{value}"`'
        for name, value in imagery.options.items()
    ]
    return f" The training image was read with {' '.join(keywords)}." if keywords else ""
