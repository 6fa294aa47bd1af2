"""The features at the samples and, for networks, around them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.surroundings import Surroundings
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile, tile_side
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import deal


@dataclass(frozen=True)
class TrainingSet:
    samples: Samples
    """Their classes count from 0 with none missing."""
    table: Array
    """Float32 (features, samples)."""
    surroundings: Surroundings | None = None
    names: Sequence[str] = ()
    """Of the features, where there are surroundings."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """Work that a learner keeps between its fits to this very data."""

    @classmethod
    def joined(cls, parts: Sequence["TrainingSet"]) -> "TrainingSet":
        return cls(Samples.joined([part.samples for part in parts]), np.hstack([part.table for part in parts]))

    @property
    def class_count(self) -> int:
        return int(self.samples.classes.max()) + 1

    def set_aside(self, rows: Array, one_in: int, seed: int) -> tuple[Array, Array]:
        """The rows to train on, and those of a share of their fields to check on."""
        samples = self.samples[rows]
        aside = deal(samples.fields, samples.classes, one_in, np.random.default_rng(seed)) == 1
        return rows[~aside], rows[aside]

    def keeping(self, features: Array) -> "TrainingSet":
        around = self.surroundings and replace(
            self.surroundings, values=self.surroundings.values.take(features, axis=3)
        )
        names = [self.names[feature] for feature in features if self.names]
        return replace(self, table=self.table[features], surroundings=around, names=names, memo={})

    def scrambled(self, features: Array, rng: np.random.Generator) -> "TrainingSet":
        """With these features taken from other samples, to see how much a classifier needs them."""
        others = rng.permutation(len(self.samples))
        table = self.table.copy()
        table[features] = self.table[np.ix_(features, others)]
        around = self.surroundings and self.surroundings.scrambled(features, self.samples[others], rng)
        return replace(self, table=table, surroundings=around, memo={})


def gather(scene: Scene, features: FeatureSet, samples: Samples, halo: int, runner: Runner) -> TrainingSet:
    """Read the samples' features, and keep the image within `halo` of them where there is one."""
    if halo:
        around = Surroundings.read(scene, features, samples, halo, runner)
        return TrainingSet(
            samples,
            np.ascontiguousarray(around.crops(samples.rows, samples.cols, 1)[:, 0, 0].T),
            around,
            features.names,
        )
    return TrainingSet(samples, features_at(scene, features, samples, runner))


def features_at(scene: Scene, features: FeatureSet, samples: Samples, runner: Runner) -> Array:
    def read(own: Array) -> Array:
        rows, cols = samples.rows[own], samples.cols[own]
        window = Window.around(rows, cols)
        return features.read(scene, window)[0][:, rows - window.top, cols - window.left]

    table = np.empty((len(features), len(samples)), np.float32)
    tiles = pixels_by_tile(samples.rows, samples.cols, min(tile_side(len(features)), 256))
    for own, values in zip(tiles, runner.map("Computing features", read, tiles), strict=True):
        table[:, own] = values
    return table
