"""Mappers that classify pixels by their own features."""

from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.features.context import window_sums
from cropmap.features.feature_set import FeatureSet
from cropmap.learners.base import Classifier
from cropmap.recipes.member import Member
from cropmap.scene.grid import Window
from cropmap.tiles.plan import tile_side
from cropmap.units.mapper import Excerpt, Mapper, WrappingMapper, columns_of


@dataclass(frozen=True)
class PixelMapper(Mapper):
    member: Member
    features: FeatureSet
    classifier: Classifier

    @property
    def tile_side(self) -> int:
        return tile_side(len(self.features.bands) + len(self.features) + self.member.learner.working_layers)

    def window_to_read(self, window: Window) -> Window:
        return self._seen_from(window).padded(self.features.halo)

    def predict(self, excerpt: Excerpt, window: Window, wanted: Array) -> Array:
        # At the edge of a flight most of a tile may be empty.
        box = Window.of_mask(wanted).shifted(window.top, window.left)
        seen = self._seen_from(box)
        values, valid = excerpt.features_in(self.features, seen)
        wanted_in_seen = np.zeros(seen.shape, bool)
        wanted_in_seen[box.within(seen)] = wanted[box.within(window)]
        if self.member.smoothing:
            return self._smoothed(values, valid, wanted_in_seen)
        return self.classifier.predict_image(values, wanted_in_seen)

    def _seen_from(self, window: Window) -> Window:
        """The pixels whose features decide those of the window."""
        learner = self.member.learner
        return window.padded(self.member.smoothing).snapped(learner.stride).padded(learner.halo)

    def _smoothed(self, values: Array, valid: Array, wanted: Array) -> Array:
        radius = self.member.smoothing
        near_wanted = valid & (window_sums(wanted[None].astype(np.float32), radius)[0] > 0)
        unsmoothed = self.classifier.predict_image(values, near_wanted)
        image = np.zeros((len(unsmoothed), *valid.shape), np.float32)
        for layer, probabilities in zip(image, unsmoothed, strict=True):
            layer[near_wanted] = probabilities
        sums = window_sums(image, radius).reshape(len(image), -1).compress(wanted.ravel(), axis=1)
        return sums / sums.sum(axis=0)


@dataclass(frozen=True)
class LatticeMapper(WrappingMapper):
    """Classifies every `step`th pixel each way. The others take the probabilities of the nearest of those."""

    inner: Mapper
    step: int

    def window_to_read(self, window: Window) -> Window:
        return self.inner.window_to_read(self._with_nodes(window))

    def predict(self, excerpt: Excerpt, window: Window, wanted: Array) -> Array:
        outer = self._with_nodes(window)
        rows, cols = np.nonzero(wanted)
        node_rows = self._nearest_node(rows + window.top) - outer.top
        node_cols = self._nearest_node(cols + window.left) - outer.left
        nodes = np.zeros(outer.shape, bool)
        nodes[node_rows, node_cols] = True
        return self.inner.predict(excerpt, outer, nodes)[:, columns_of(nodes)[node_rows, node_cols]]

    def _with_nodes(self, window: Window) -> Window:
        """Grown to hold the nearest node of each of its pixels."""
        rows = self._nearest_node(np.array([window.top, window.bottom - 1]))
        cols = self._nearest_node(np.array([window.left, window.right - 1]))
        return Window.hull([window, Window.around(rows, cols)])

    def _nearest_node(self, places: Array) -> Array:
        return (places + self.step // 2) // self.step * self.step
