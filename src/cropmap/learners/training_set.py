"""The features at the samples and, for networks, around them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.features.cached import features_of_pixels
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.surroundings import Surroundings
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile, tile_side
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import deal

_TILE_OF_SAMPLES = 256


@dataclass(frozen=True)
class TrainingSet:
    """Samples with their features: what a learner is fitted to."""

    samples: Samples
    """Their classes count from 0 with none missing."""
    table: Array
    """Float32 (features, samples)."""
    surroundings: Surroundings | None = None
    names: Sequence[str] = ()
    """The names of the features. They are given only with the surroundings."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """Work that a learner keeps between its fits to this very data."""

    @classmethod
    def joined(cls, parts: Sequence["TrainingSet"]) -> "TrainingSet":
        samples = Samples.joined([part.samples for part in parts])
        return cls(samples, np.hstack([part.table for part in parts]))

    @property
    def class_count(self) -> int:
        return int(self.samples.classes.max()) + 1

    def set_aside(self, rows: Array, one_in: int, seed: int) -> tuple[Array, Array]:
        """The rows to train on, and those of a share of their fields to check on."""
        samples = self.samples[rows]
        aside = deal(samples.fields, samples.classes, one_in, np.random.default_rng(seed)) == 1
        return rows[~aside], rows[aside]

    def keeping(self, features: Array) -> "TrainingSet":
        """The same samples with only these features."""
        surroundings = self.surroundings.keeping(features) if self.surroundings else None
        names = [self.names[feature] for feature in features] if self.names else []
        return replace(self, table=self.table[features], surroundings=surroundings, names=names, memo={})

    def scrambled(self, features: Array, rng: np.random.Generator) -> "TrainingSet":
        """A copy with these features taken from other samples, to see how much a classifier needs them."""
        donors = rng.permutation(len(self.samples))
        table = self.table.copy()
        table[features] = self.table[np.ix_(features, donors)]
        surroundings = self.surroundings.scrambled(features, self.samples[donors], rng) if self.surroundings else None
        return replace(self, table=table, surroundings=surroundings, memo={})


def gather(scene: Scene, features: FeatureSet, samples: Samples, halo: int, runner: Runner) -> TrainingSet:
    """Read the samples' features. If there is a halo, also keep the image within that distance of them."""
    if not halo:
        return TrainingSet(samples, features_at(scene, features, samples, runner))
    surroundings = Surroundings.read(scene, features, samples, halo, runner)
    pixels = surroundings.crops(samples.rows, samples.cols, side=1)[:, 0, 0]
    return TrainingSet(samples, np.ascontiguousarray(pixels.T), surroundings, features.names)


def features_at(scene: Scene, features: FeatureSet, samples: Samples, runner: Runner) -> Array:
    def read(tile_samples: Array) -> Array:
        return features_of_pixels(scene, features, samples.rows[tile_samples], samples.cols[tile_samples])

    table = np.empty((len(features), len(samples)), np.float32)
    side = tile_side(len(features))
    if not scene.cache.limit:
        # Without the cache's cells, all the ground between a tile's samples is computed too.
        side = min(side, _TILE_OF_SAMPLES)
    tiles = pixels_by_tile(samples.rows, samples.cols, side)
    for tile_samples, values in zip(tiles, runner.map("Computing features", read, tiles), strict=True):
        table[:, tile_samples] = values
    return table
