"""A recipe's segmentation, settled for one image."""

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat

from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.features.greys import quantise, usual_range
from cropmap.objects.criterion import Criterion
from cropmap.recipes.segmentation import Segmentation
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels

# A band's usual range counts as 255 levels, as in an 8-bit image. Each level has this many whole steps.
_STEPS_PER_LEVEL = 4
_STEPS_IN_RANGE = 255 * _STEPS_PER_LEVEL
# A value far below the usual range stands out just as well from here.
_LOWEST = -_STEPS_IN_RANGE
# So does glint, which may lie far above it.
_HIGHEST = 3 * _STEPS_IN_RANGE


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
        for band_weight in settings.band_weights:
            name, _, weight = band_weight.rpartition(":")
            name = vocabulary.normalise(name) or name.strip().casefold()
            named = [band for band in scene.bands if name in (band, vocabulary.split(band)[0])]
            if not named:
                raise CropmapError(f"band_weights names '{name}', but the bands are {listing(scene.bands, 15)}.")
            weights |= dict.fromkeys(named, float(weight))
        total = sum(weights.values())
        if not total:
            raise CropmapError("band_weights gives every band the weight 0. Leave at least one above it.")
        bands = {}
        for band, band_share in weights.items():
            if band_share:
                dark, span = usual_range(scene, band)
                bands[band] = BandStretch(dark=dark, span=span, weight=band_share / total)
        return cls(bands=bands, shape=settings.shape, compactness=settings.compactness)

    def criterion(self, scale: float) -> Criterion:
        weights = np.array([band.weight / _STEPS_PER_LEVEL for band in self.bands.values()])
        return Criterion(
            band_weights=weights, shape=float(self.shape), compactness=float(self.compactness), limit=float(scale) ** 2
        )

    def read(self, scene: Scene, window: Window) -> tuple[Array, Array]:
        """The bands as whole numbers, so that ties stay ties whatever their value range, and the validity mask."""
        values = scene.read(window)
        levels = np.empty((len(self.bands), *window.shape), np.int16)
        for plane, (name, stretch) in zip(levels, self.bands.items(), strict=True):
            layer = values[scene.bands.index(name)]
            plane[:] = quantise(layer, stretch.dark, stretch.span / _STEPS_IN_RANGE, _LOWEST, _HIGHEST)
        return levels, valid_pixels(values)
