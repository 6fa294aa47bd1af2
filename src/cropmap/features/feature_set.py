"""A list of features and the code that computes them, for training and prediction alike."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from cropmap.arrays import Array
from cropmap.features import texture
from cropmap.features.context import local_moments
from cropmap.features.greys import quantise
from cropmap.features.layers import Layers
from cropmap.recipes.limits import MAX_CONTEXT_RADIUS, MAX_GREY_LEVELS, MAX_TEXTURE_RADIUS
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels

# Raise this when a feature's values change, since saved models were fitted to the old ones.
DEFINITIONS_VERSION = 1
MOMENTS = ("mean", "sd")
SPECTRAL = ("relative", "brightness")
# As many as a chart of importances can show.
_MOST_BAND_RANGES = 16

# The arrays to fill, by their statistic.
_Outputs = dict[str | None, Array]


class Feature(BaseModel):
    """One number for each pixel: a layer's value, or a statistic of it."""

    model_config = ConfigDict(frozen=True)

    source: str
    """A layer: a band or an index."""
    statistic: str | None = None
    radius: int = Field(default=0, ge=0, le=MAX_CONTEXT_RADIUS)

    @property
    def name(self) -> str:
        source, period = vocabulary.split(self.source)
        if self.statistic == "relative":
            return vocabulary.dated(f"{source}_relative", period)
        if self.statistic in MOMENTS:
            return vocabulary.dated(f"{source}_{self.statistic}_{self.radius}", period)
        return vocabulary.dated(self.statistic or source, period)


class FeatureSet(BaseModel):
    """The features of pixels, with all that it takes to compute them in the same way on another scene."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kind: Literal["pixels"] = "pixels"
    bands: tuple[str, ...] = Field(min_length=1)
    """The bands to read."""
    features: tuple[Feature, ...] = Field(min_length=1)
    formulas: dict[str, str] = {}
    greys: dict[str, tuple[float, PositiveFloat]] = {}
    """For each layer with texture, the value of grey level 0 and the step to the next."""
    grey_levels: int = Field(default=2, ge=2, le=MAX_GREY_LEVELS)
    spectrum: tuple[str, ...] = ()
    """The bands whose mean is the brightness."""

    @model_validator(mode="after")
    def _is_computable(self) -> Self:
        self.layers.behind({*self.spectrum, *(feature.source for feature in self.features)})
        for feature in self.features:
            if not self._is_known(feature):
                raise ValueError(f"'{feature.name}' is not a known feature")
        return self

    def _is_known(self, feature: Feature) -> bool:
        if feature.statistic is None:
            return not feature.radius
        if feature.statistic in SPECTRAL:
            return bool(self.spectrum) and not feature.radius
        if feature.statistic in texture.STATISTICS:
            return feature.source in self.greys and 1 <= feature.radius <= MAX_TEXTURE_RADIUS
        return feature.statistic in MOMENTS

    @classmethod
    def of_layers(cls, bands: Sequence[str], layers: Sequence[str]) -> Self:
        """Each pixel's own values, with no window around it."""
        return cls(bands=tuple(bands), features=tuple(Feature(source=layer) for layer in layers))

    def __len__(self) -> int:
        return len(self.features)

    @property
    def layers(self) -> Layers:
        return Layers(self.bands, self.formulas)

    @property
    def halo(self) -> int:
        return max(feature.radius for feature in self.features)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def importance_units(self) -> list[str]:
        """Each feature's source, over all periods. Many narrow bands form ranges, since neighbours stand in for one."""
        bands = list(dict.fromkeys(vocabulary.split(band)[0] for band in self.bands))
        unit_of_source = {"grey": "texture"}
        if len(bands) > 2 * _MOST_BAND_RANGES:
            for band_range in np.array_split(np.array(bands), _MOST_BAND_RANGES):
                unit_of_source |= dict.fromkeys(band_range.tolist(), f"{band_range[0]} to {band_range[-1]}")
        units = []
        for feature in self.features:
            source = "brightness" if feature.statistic == "brightness" else vocabulary.split(feature.source)[0]
            units.append(unit_of_source.get(source, source))
        return units

    def keeping(self, names: Collection[str]) -> Self:
        """Only these features, in their present order, and still from the same bands."""
        kept = tuple(feature for feature in self.features if feature.name in names)
        return self.model_copy(update={"features": kept})

    def holds(self, other: "FeatureSet") -> bool:
        """Whether computing these also gives all of the other's."""
        same_formulas = other.formulas.items() <= self.formulas.items()
        same_spectrum = not other.spectrum or other.spectrum == self.spectrum
        same_greys = other.greys.items() <= self.greys.items()
        same_levels = not other.greys or self.grey_levels == other.grey_levels
        same_definitions = same_formulas and same_spectrum and same_greys and same_levels
        return same_definitions and set(other.features) <= set(self.features)

    def with_fewest_bands(self) -> Self:
        """The same features, reading only the bands that they need."""
        spectrum = self.spectrum if any(feature.statistic in SPECTRAL for feature in self.features) else ()
        needed = self.layers.behind({*spectrum, *(feature.source for feature in self.features)})
        return self.model_copy(update={"bands": needed, "spectrum": spectrum})

    def read(self, scene: Scene, window: Window) -> tuple[Array, Array]:
        """The features of a window of the scene, and the validity mask."""
        return self.compute(scene.read(window.padded(self.halo), self.bands))

    def compute(self, padded: Array) -> tuple[Array, Array]:
        """From bands with their halo to (features, rows, columns), NaN where invalid, and the validity mask."""
        halo = self.halo
        layers = self.layers
        bands = dict(zip(self.bands, padded, strict=True))
        valid = valid_pixels(padded)
        core = _without_margin(valid, halo)
        values = np.empty((len(self), *valid[core].shape), np.float32)
        # The kernel gives both moments, so one that is not a feature goes here.
        discarded = np.empty_like(values[0])

        brightness = np.zeros_like(values[0])
        for band in self.spectrum:
            brightness += np.abs(layers.compute(band, bands)[core]) / np.float32(len(self.spectrum))

        for source, passes in self._outputs_by_pass(values).items():
            layer = layers.compute(source, bands)
            for (radius, is_context), outputs in passes.items():
                if is_context:
                    mean = outputs.get("mean", discarded)
                    deviation = outputs.get("sd", discarded)
                    local_moments(layer, valid, halo, radius, mean, deviation)
                elif radius:
                    reach = _without_margin(valid, halo - radius)
                    self._fill_texture(outputs, source, layer[reach], valid[reach], radius)
                else:
                    _fill_pixel_values(outputs, layer[core], brightness)
        if not valid[core].all():
            np.copyto(values, np.nan, where=~valid[core])
        return values, valid[core]

    def _outputs_by_pass(self, values: Array) -> dict[str, dict[tuple[int, bool], _Outputs]]:
        """The planes of `values` that one pass fills together: by source, then by radius and being context."""
        grouped: dict[str, dict[tuple[int, bool], _Outputs]] = defaultdict(lambda: defaultdict(dict))
        for feature, plane in zip(self.features, values, strict=True):
            is_context = feature.statistic in MOMENTS
            grouped[feature.source][feature.radius, is_context][feature.statistic] = plane
        return grouped

    def _fill_texture(self, outputs: _Outputs, source: str, layer: Array, valid: Array, radius: int) -> None:
        start, step = self.greys[source]
        greys = np.where(valid, quantise(layer, start, step, lowest=0, highest=self.grey_levels - 1), -1)
        statistics = texture.window_texture(greys, radius, self.grey_levels)
        for statistic, plane in outputs.items():
            plane[:] = statistics[texture.STATISTICS.index(statistic)]


def _fill_pixel_values(outputs: _Outputs, layer: Array, brightness: Array) -> None:
    for statistic, plane in outputs.items():
        plane[:] = brightness if statistic == "brightness" else layer
        if statistic == "relative":
            plane /= np.maximum(brightness, np.float32(1e-20))


def _without_margin(image: Array, margin: int) -> tuple[slice, slice]:
    height, width = image.shape
    return slice(margin, height - margin), slice(margin, width - margin)
