"""A mapper gives class probabilities for the pixels of a scene. The map and every accuracy figure come through one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from cropmap.arrays import Array, rows_by_key
from cropmap.features.cached import features_in
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.plan import pixels_by_tile, tile_keys, tile_side
from cropmap.tiles.runner import Runner

# Samples this near to each other are classified together, with the pixels between them.
_CLUSTER_SIDE = 128


class Excerpt:
    """A window of a scene, read once for all the mappers that look at it."""

    def __init__(self, scene: Scene, window: Window) -> None:
        self.scene = scene
        self._window = window
        self._bands = scene.read(window)
        self._last_request: tuple[Window, FeatureSet] | None = None
        self._last_features: tuple[Array, Array] | None = None

    def bands_in(self, window: Window) -> Array:
        return self._bands[:, *window.within(self._window)]

    def valid_in(self, window: Window) -> Array:
        return valid_pixels(self.bands_in(window))

    def features_in(self, features: FeatureSet, window: Window) -> tuple[Array, Array]:
        """The features and their mask. Members in a row that have the same features compute them once."""
        if self._last_features is None or self._last_request != (window, features):
            # Freed first, so that two sets never take memory together.
            self._last_features = None
            self._last_request = window, features
            self._last_features = self._compute(features, window)
        return self._last_features

    def _compute(self, features: FeatureSet, window: Window) -> tuple[Array, Array]:
        if self.scene.cache.limit:
            return features_in(self.scene, features, window)
        return features.compute(np.ascontiguousarray(self.bands_in(window.padded(features.halo))))


class Mapper(ABC):
    @property
    def tile_side(self) -> int:
        return tile_side(1)

    def window_to_read(self, window: Window) -> Window:
        return window

    @abstractmethod
    def predict(self, excerpt: Excerpt, window: Window, wanted: Array) -> Array:
        """(classes, pixels) for the `wanted` pixels of `window`, which have data; all 0 where it gives no class.

        The excerpt holds at least `window_to_read`.
        """

    def read_and_predict(self, scene: Scene, tile: Window) -> tuple[Array, Array, Array] | None:
        """The tile's bands, which of its pixels have data, and their probabilities; None where none has."""
        excerpt = Excerpt(scene, self.window_to_read(tile))
        valid = excerpt.valid_in(tile)
        if not valid.any():
            return None
        return excerpt.bands_in(tile), valid, self.predict(excerpt, tile, valid)

    def read_and_predict_at(self, scene: Scene, rows: Array, cols: Array) -> Array:
        excerpt = Excerpt(scene, self.window_to_read(Window.around(rows, cols)))
        return self.predict_at(excerpt, rows, cols)

    def predict_at(self, excerpt: Excerpt, rows: Array, cols: Array) -> Array:
        """For pixels in any order, with or without data."""
        window = Window.around(rows, cols)
        places = rows - window.top, cols - window.left
        wanted = np.zeros(window.shape, bool)
        wanted[places] = True
        wanted &= excerpt.valid_in(window)
        if not wanted.any():
            return np.zeros((1, len(rows)), np.float32)
        probabilities = self.predict(excerpt, window, wanted)
        return probabilities[:, columns_of(wanted)[places]] * wanted[places]


class WrappingMapper(Mapper):
    """A mapper that works on the answers of another one, and by default reads what that reads."""

    inner: Mapper

    @property
    def tile_side(self) -> int:
        return self.inner.tile_side

    def window_to_read(self, window: Window) -> Window:
        return self.inner.window_to_read(window)


def columns_of(wanted: Array) -> Array:
    """For each wanted pixel of a window, its column in what `predict` returns."""
    return wanted.cumsum().reshape(wanted.shape) - 1


def probabilities_at(
    scene: Scene,
    mappers: Sequence[Mapper],
    samples: Samples,
    layers: int,
    runner: Runner,
    mapper_of_sample: Array | None = None,
) -> Array:
    """(layers, samples), each from the mapper whose number is given for it, or else from the first."""
    rows, cols = samples.rows, samples.cols
    probabilities = np.empty((layers, len(samples)), np.float32)
    if not len(samples):
        return probabilities
    numbers = np.zeros(len(samples), int) if mapper_of_sample is None else mapper_of_sample
    if scene.chips:
        side = cluster_side = scene.chips.batch_rows(len(scene.bands))
    else:
        side, cluster_side = mappers[0].tile_side, _CLUSTER_SIDE

    def classify(in_tile: Array) -> Array:
        window = Window.around(rows[in_tile], cols[in_tile])
        excerpt = Excerpt(scene, Window.hull(mapper.window_to_read(window) for mapper in mappers))
        answers = np.empty((layers, len(in_tile)), np.float32)
        clusters = tile_keys(rows[in_tile], cols[in_tile], cluster_side) * len(mappers) + numbers[in_tile]
        for cluster in rows_by_key(clusters):
            pixels = in_tile[cluster]
            answers[:, cluster] = mappers[numbers[pixels[0]]].predict_at(excerpt, rows[pixels], cols[pixels])
        return answers

    tiles = pixels_by_tile(rows, cols, side)
    for in_tile, answers in zip(tiles, runner.map("Classifying samples", classify, tiles), strict=True):
        probabilities[:, in_tile] = answers
    return probabilities
