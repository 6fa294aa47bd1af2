"""Mappers give class probabilities for the pixels of a scene. The map and every accuracy figure come through them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array, rows_by_key
from cropmap.features.context import window_sums
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.base import Classifier
from cropmap.recipes.recipe import Part
from cropmap.scene.grid import Grid, Window, apply
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.plan import pixels_by_tile, tile_keys, tile_side
from cropmap.tiles.runner import Runner

_CLUSTER_SIDE = 128


class Mapper(ABC):
    @property
    def tile_side(self) -> int:
        return tile_side(1)

    def window_to_read(self, window: Window) -> Window:
        return window

    @abstractmethod
    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        """(classes, pixels) for the `wanted` pixels of `window`, which have data; all 0 where it gives no class.

        The bands span `covered`, which holds at least `window_to_read`.
        """

    def read_and_predict(self, scene: Scene, tile: Window) -> tuple[Array, Array, Array] | None:
        """The tile's bands, which of its pixels have data, and their probabilities; None where none has."""
        covered = self.window_to_read(tile)
        bands = scene.read(covered)
        valid = valid_pixels(core := bands[:, *tile.within(covered)])
        return (core, valid, self.predict(bands, covered, tile, valid)) if valid.any() else None

    def read_and_predict_at(self, scene: Scene, rows: Array, cols: Array) -> Array:
        needed = self.window_to_read(Window.around(rows, cols))
        return self.predict_at(scene.read(needed), needed, rows, cols)

    def predict_at(self, bands: Array, covered: Window, rows: Array, cols: Array) -> Array:
        """The same for pixels in any order, with or without data."""
        window = Window.around(rows, cols)
        at = rows - window.top, cols - window.left
        wanted = np.zeros(window.shape, bool)
        wanted[at] = True
        wanted &= valid_pixels(bands[:, *window.within(covered)])
        if not wanted.any():
            return np.zeros((1, len(rows)), np.float32)
        position = wanted.cumsum().reshape(window.shape) - 1
        return self.predict(bands, covered, window, wanted)[:, position[at]] * wanted[at]


@dataclass(frozen=True)
class PixelMapper(Mapper):
    recipe: Part
    features: FeatureSet
    classifier: Classifier

    @property
    def tile_side(self) -> int:
        return tile_side(len(self.features.bands) + len(self.features) + self.recipe.learner.working_layers)

    def window_to_read(self, window: Window) -> Window:
        learner = self.recipe.learner
        return window.padded(self.recipe.smoothing).snapped(learner.stride).padded(learner.halo + self.features.halo)

    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        # At the edge of a flight most of a tile may be empty.
        box = Window.of_mask(wanted).shifted(window.top, window.left)
        needed = self.window_to_read(box)
        values, valid = self.features.compute(np.ascontiguousarray(bands[:, *needed.within(covered)]))
        computed = needed.padded(-self.features.halo)
        mask = np.zeros(valid.shape, bool)
        mask[box.within(computed)] = wanted[box.within(window)]
        if not (radius := self.recipe.smoothing):
            return self.classifier.predict_image(values, mask)
        around = valid & (window_sums(mask[None].astype(np.float32), radius)[0] > 0)
        raw = self.classifier.predict_image(values, around)
        image = np.zeros((len(raw), *valid.shape), np.float32)
        for layer, probabilities in zip(image, raw, strict=True):
            layer[around] = probabilities
        sums = window_sums(image, radius).reshape(len(raw), -1).compress(mask.ravel(), axis=1)
        return sums / sums.sum(axis=0)


@dataclass(frozen=True)
class ResizingMapper(Mapper):
    """Runs a mapper at another pixel size. Each pixel takes the probabilities of the one that holds its centre."""

    inner: Mapper
    inner_scene: Scene
    grid: Grid

    @property
    def tile_side(self) -> int:
        return self.inner.tile_side // (2 if self.inner_scene.grid.width > 1.2 * self.grid.width else 1)

    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        rows, cols = np.nonzero(wanted)
        to_inner = ~self.inner_scene.grid.transform @ self.grid.transform
        cols, rows = (axis.astype(int) for axis in apply(to_inner, cols + window.left + 0.5, rows + window.top + 0.5))
        return self.inner.read_and_predict_at(self.inner_scene, rows, cols)


@dataclass(frozen=True)
class LatticeMapper(Mapper):
    """Classifies every `step`th pixel each way. The others take the probabilities of the nearest of those."""

    inner: Mapper
    step: int

    @property
    def tile_side(self) -> int:
        return self.inner.tile_side

    def window_to_read(self, window: Window) -> Window:
        return self.inner.window_to_read(self._nodes_around(window))

    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        outer, (rows, cols) = self._nodes_around(window), np.nonzero(wanted)
        at = self._nearest(rows + window.top) - outer.top, self._nearest(cols + window.left) - outer.left
        nodes = np.zeros(outer.shape, bool)
        nodes[at] = True
        return self.inner.predict(bands, covered, outer, nodes)[:, nodes.cumsum().reshape(outer.shape)[at] - 1]

    def _nodes_around(self, window: Window) -> Window:
        rows, cols = self._nearest(np.array([[window.top, window.bottom - 1], [window.left, window.right - 1]]))
        return Window.hull([window, Window.around(rows, cols)])

    def _nearest(self, places: Array) -> Array:
        return (places + self.step // 2) // self.step * self.step


def probabilities_at(
    scene: Scene,
    mappers: Sequence[Mapper],
    chosen: Array,
    samples: Samples,
    layers: int,
    runner: Runner,
    side: int | None = None,
) -> Array:
    """(layers, samples), each from the mapper `chosen` for it. `side` sets how many rows are classified at once."""
    rows, cols = samples.rows, samples.cols

    def classify(own: Array) -> Array:
        covered = Window.hull(mapper.window_to_read(Window.around(rows[own], cols[own])) for mapper in mappers)
        bands, found = scene.read(covered), np.empty((layers, len(own)), np.float32)
        for near in rows_by_key(tile_keys(rows[own], cols[own], side or _CLUSTER_SIDE) * len(mappers) + chosen[own]):
            pixels = own[near]
            found[:, near] = mappers[chosen[pixels[0]]].predict_at(bands, covered, rows[pixels], cols[pixels])
        return found

    probabilities = np.empty((layers, len(rows)), np.float32)
    tiles = pixels_by_tile(rows, cols, side or mappers[0].tile_side) if len(rows) else []
    for own, found in zip(tiles, runner.map("Classifying samples", classify, tiles), strict=True):
        probabilities[:, own] = found
    return probabilities


def favouring(probabilities: Array, outputs: Array) -> Array:
    """With any likelier class cut to just below the given one, which so keeps its own probability and wins."""
    own = np.take_along_axis(probabilities, outputs[None], axis=0)
    cut = np.minimum(probabilities, own * np.float32(0.999))
    np.put_along_axis(cut, outputs[None], own, axis=0)
    return cut


def most_probable(probabilities: Array) -> tuple[Array, Array]:
    """argmax and max along the first axis, several times faster than NumPy's strided argmax; -1 where all are 0."""
    best = probabilities.max(axis=0)
    outputs = np.zeros(len(best), np.intp)
    for output in range(len(probabilities) - 1, -1, -1):
        np.putmask(outputs, probabilities[output] == best, output)
    np.putmask(outputs, best == 0, -1)
    return outputs, best
