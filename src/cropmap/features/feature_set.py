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
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels

# Raise this when a feature's values change, since saved models were fitted to the old ones.
DEFINITIONS_VERSION = 1
MAX_RADIUS = 128
MOMENTS = ("mean", "sd")
SPECTRAL = ("relative", "brightness")
_MOST_BAND_RANGES = 16


class Feature(BaseModel):
    model_config = ConfigDict(frozen=True)

    source: str
    """A layer: a band or an index."""
    statistic: str | None = None
    radius: int = Field(default=0, ge=0, le=MAX_RADIUS)

    @property
    def name(self) -> str:
        source, period = vocabulary.split(self.source)
        if self.statistic == "relative":
            return vocabulary.dated(f"{source}_relative", period)
        name = f"{source}_{self.statistic}_{self.radius}" if self.statistic in MOMENTS else self.statistic or source
        return vocabulary.dated(name, period)


class FeatureSet(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kind: Literal["pixels"] = "pixels"
    bands: tuple[str, ...] = Field(min_length=1)
    """The bands to read."""
    features: tuple[Feature, ...] = Field(min_length=1)
    formulas: dict[str, str] = {}
    greys: dict[str, tuple[float, PositiveFloat]] = {}
    """For each layer with texture, the value of grey level 0 and the step to the next."""
    grey_levels: int = Field(default=2, ge=2, le=texture.MAX_LEVELS)
    spectrum: tuple[str, ...] = ()
    """The bands whose mean is the brightness."""

    @model_validator(mode="after")
    def _is_computable(self) -> Self:
        self.layers.behind({*self.spectrum, *(feature.source for feature in self.features)})
        for feature in self.features:
            textured = feature.statistic in texture.STATISTICS and feature.source in self.greys
            spectral = feature.statistic in SPECTRAL and self.spectrum and not feature.radius
            plain = feature.statistic is None and not feature.radius
            if not (
                plain
                or spectral
                or feature.statistic in MOMENTS
                or (textured and 1 <= feature.radius <= texture.MAX_RADIUS)
            ):
                raise ValueError(f"'{feature.name}' is not a known feature")
        return self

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
        names = {"grey": "texture"}
        for run in np.array_split(np.array(bands), _MOST_BAND_RANGES) if len(bands) > 2 * _MOST_BAND_RANGES else ():
            names |= dict.fromkeys(run.tolist(), f"{run[0]} to {run[-1]}")
        sources = (
            "brightness" if feature.statistic == "brightness" else vocabulary.split(feature.source)[0]
            for feature in self.features
        )
        return [names.get(source, source) for source in sources]

    def keeping(self, names: Collection[str]) -> Self:
        """Only these features, in their present order, and still from the same bands."""
        return self.model_copy(
            update={"features": tuple(feature for feature in self.features if feature.name in names)}
        )

    def holds(self, other: "FeatureSet") -> bool:
        """Whether computing these also gives all of the other's."""
        alike = other.formulas.items() <= self.formulas.items() and other.spectrum in ((), self.spectrum)
        textured = other.greys.items() <= self.greys.items() and (
            not other.greys or self.grey_levels == other.grey_levels
        )
        return alike and textured and set(other.features) <= set(self.features)

    def with_fewest_bands(self) -> Self:
        spectrum = self.spectrum if any(feature.statistic in SPECTRAL for feature in self.features) else ()
        needed = self.layers.behind({*spectrum, *(feature.source for feature in self.features)})
        return self.model_copy(update={"bands": needed, "spectrum": spectrum})

    def read(self, scene: Scene, window: Window) -> tuple[Array, Array]:
        return self.compute(scene.read(window.padded(self.halo), self.bands))

    def compute(self, padded: Array) -> tuple[Array, Array]:
        """From bands with their halo to (features, rows, columns), NaN where invalid, and the validity mask."""
        halo, valid = self.halo, valid_pixels(padded)
        whole = Window(0, 0, *valid.shape)
        core = whole.padded(-halo).within(whole)
        bands = dict(zip(self.bands, padded, strict=True))
        values = np.empty((len(self), *valid[core].shape), np.float32)
        unwanted = np.empty_like(values[0])
        by_source: dict[str, dict[tuple[int, bool], dict[str, Array]]] = defaultdict(lambda: defaultdict(dict))
        for feature, into in zip(self.features, values, strict=True):
            by_source[feature.source][feature.radius, feature.statistic in MOMENTS][feature.statistic or ""] = into
        brightness = np.zeros_like(unwanted)
        for band in self.spectrum:
            brightness += np.abs(self.layers.compute(band, bands)[core]) / np.float32(len(self.spectrum))
        for source, windows in by_source.items():
            layer = self.layers.compute(source, bands)
            for (radius, moments), wanted in windows.items():
                if moments:
                    local_moments(layer, valid, halo, radius, wanted.get("mean", unwanted), wanted.get("sd", unwanted))
                elif radius:
                    greys = np.where(valid, quantise(layer, *self.greys[source], 0, self.grey_levels - 1), -1)
                    found = texture.window_texture(
                        greys[whole.padded(radius - halo).within(whole)], radius, self.grey_levels
                    )
                    for statistic, into in wanted.items():
                        into[:] = found[texture.STATISTICS.index(statistic)]
                else:
                    for statistic, into in wanted.items():
                        into[:] = brightness if statistic == "brightness" else layer[core]
                        if statistic == "relative":
                            into /= np.maximum(brightness, np.float32(1e-20))
        if not valid[core].all():
            np.copyto(values, np.nan, where=~valid[core])
        return values, valid[core]
