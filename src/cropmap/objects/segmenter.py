"""What a recipe says about segmentation, and the same settled for one image."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat

from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.features.greys import quantise, usual_range
from cropmap.objects.merging import Criterion
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.settings import Settings

MAX_LEVELS = 16
_STEPS_PER_LEVEL = 4
# Glint may lie far outside the usual range. It stands out just as well from here.
_LOWEST, _HIGHEST = -255 * _STEPS_PER_LEVEL, 3 * 255 * _STEPS_PER_LEVEL

Scale = Annotated[float, Field(gt=0, le=1e6, allow_inf_nan=False)]
BandWeight = Annotated[str, Field(pattern=r"^.+: *\d+(\.\d+)?$")]


class Segmentation(Settings):
    scale: tuple[Scale, ...] = Field(
        default=(), max_length=MAX_LEVELS, description="Larger gives larger objects. None: choose. Several: levels."
    )
    object_size: int = Field(default=0, ge=0, description="Find the scale for this mean size in pixels; 0 does not.")
    shape: float = Field(default=0.1, ge=0, le=0.9, description="Weight of shape against colour.")
    compactness: float = Field(default=0.5, ge=0, le=1, description="Weight of compactness against smoothness.")
    band_weights: tuple[BandWeight, ...] = Field(
        default=(), description="Such as nir:2 or blue:0. Bands that are not named count 1."
    )


class BandStretch(BaseModel):
    """The values that count as 0 and 255, and the band's share of the colour."""

    dark: float = Field(allow_inf_nan=False)
    span: PositiveFloat
    weight: PositiveFloat


class Segmenter(BaseModel):
    """Everything but the scale that it takes to segment another image in the same way."""

    bands: dict[str, BandStretch] = Field(min_length=1)
    shape: float = Field(ge=0, le=1)
    compactness: float = Field(ge=0, le=1)

    @classmethod
    def for_scene(cls, scene: Scene, settings: Segmentation) -> "Segmenter":
        weights = dict.fromkeys(scene.bands, 1.0)
        for name, _, weight in (entry.rpartition(":") for entry in settings.band_weights):
            name = vocabulary.normalise(name) or name.strip().casefold()
            if not (named := [band for band in scene.bands if name in (band, vocabulary.split(band)[0])]):
                raise CropmapError(f"band_weights names '{name}', but the bands are {listing(scene.bands, 15)}.")
            weights |= dict.fromkeys(named, float(weight))
        if not (total := sum(weights.values())):
            raise CropmapError("band_weights gives every band the weight 0. Leave at least one above it.")
        bands = {}
        for band in filter(weights.get, scene.bands):
            dark, span = usual_range(scene, band)
            bands[band] = BandStretch(dark=dark, span=span, weight=weights[band] / total)
        return cls(bands=bands, shape=settings.shape, compactness=settings.compactness)

    def criterion(self, scale: float) -> Criterion:
        weights = np.array([band.weight / _STEPS_PER_LEVEL for band in self.bands.values()])
        return Criterion(weights, float(self.shape), float(self.compactness), float(scale) ** 2)

    def read(self, scene: Scene, window: Window) -> tuple[Array, Array]:
        """Whole numbers, so that ties stay ties whatever the image's value range; and the validity mask."""
        values = scene.read(window)
        levels = np.empty((len(self.bands), *window.shape), np.int16)
        for into, (name, band) in zip(levels, self.bands.items(), strict=True):
            layer = values[scene.bands.index(name)]
            into[:] = quantise(layer, band.dark, band.span / (255 * _STEPS_PER_LEVEL), _LOWEST, _HIGHEST)
        return levels, valid_pixels(values)
