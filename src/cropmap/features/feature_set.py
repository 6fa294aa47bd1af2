"""A list of features and the code that computes them, for training and prediction alike."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from cropmap.arrays import Array
from cropmap.features.context import local_moments
from cropmap.features.indices import INDICES, check_computable
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels

# Raise this when a feature's values change, since saved models were fitted to the old ones.
DEFINITIONS_VERSION = 1
MAX_RADIUS = 128
_MOST_BAND_RANGES = 16


class Feature(BaseModel):
    model_config = ConfigDict(frozen=True)

    source: str
    """A band or an index."""
    statistic: Literal["mean", "sd"] | None = None
    radius: int = Field(default=0, ge=0, le=MAX_RADIUS)

    @property
    def name(self) -> str:
        return f"{self.source}_{self.statistic}_{self.radius}" if self.statistic else self.source


class FeatureSet(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["pixels"] = "pixels"
    bands: tuple[str, ...] = Field(min_length=1)
    """The bands to read."""
    features: tuple[Feature, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_computable(self) -> Self:
        check_computable((feature.source for feature in self.features), self.bands)
        return self

    def __len__(self) -> int:
        return len(self.features)

    @property
    def halo(self) -> int:
        return max(feature.radius for feature in self.features)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def importance_units(self) -> list[str]:
        """Each feature's source. Many narrow bands form ranges, since a neighbour can stand in for any one of them."""
        names: dict[str, str] = {}
        for run in np.array_split(np.array(self.bands), min(len(self.bands), _MOST_BAND_RANGES)):
            names |= dict.fromkeys(run.tolist(), str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}")
        return [names.get(feature.source, feature.source) for feature in self.features]

    def read(self, scene: Scene, window: Window) -> tuple[Array, Array]:
        return self.compute(scene.read(window.padded(self.halo), self.bands))

    def compute(self, padded: Array) -> tuple[Array, Array]:
        """From bands with their halo to (features, rows, columns), NaN where invalid, and the validity mask."""
        halo = self.halo
        valid = valid_pixels(padded)
        core = slice(halo, valid.shape[0] - halo), slice(halo, valid.shape[1] - halo)
        bands = dict(zip(self.bands, padded, strict=True))
        layers = dict(bands)
        values = np.empty((len(self), *valid[core].shape), np.float32)
        moments: dict[tuple[str, int], dict[str, Array]] = {}
        for feature, into in zip(self.features, values, strict=True):
            if feature.source not in layers:
                layers[feature.source] = INDICES[feature.source].compute(bands)
            if feature.statistic:
                moments.setdefault((feature.source, feature.radius), {})[feature.statistic] = into
            else:
                into[:] = layers[feature.source][core]
        unwanted = np.empty_like(values[0])
        for (source, radius), wanted in moments.items():
            local_moments(layers[source], valid, halo, radius, wanted.get("mean", unwanted), wanted.get("sd", unwanted))
        if not valid[core].all():
            np.copyto(values, np.nan, where=~valid[core])
        return values, valid[core]
