"""Mappers give class probabilities for the pixels of a scene. The map and every accuracy figure come through them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array, rows_by_key
from cropmap.features.context import window_sums
from cropmap.features.feature_set import FeatureSet
from cropmap.learners.base import Classifier
from cropmap.recipes.recipe import Recipe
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
    recipe: Recipe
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


def classes_at(
    scene: Scene, mappers: Sequence[Mapper], chosen: Array, rows: Array, cols: Array, runner: Runner
) -> Array:
    """What each pixel would be mapped as by the mapper `chosen` for it; -1 where that gives no class."""

    def classify(own: Array) -> Array:
        covered = Window.hull(mapper.window_to_read(Window.around(rows[own], cols[own])) for mapper in mappers)
        bands = scene.read(covered)
        found = np.empty(len(own), int)
        for near in rows_by_key(tile_keys(rows[own], cols[own], _CLUSTER_SIDE) * len(mappers) + chosen[own]):
            pixels = own[near]
            probabilities = mappers[chosen[pixels[0]]].predict_at(bands, covered, rows[pixels], cols[pixels])
            found[near] = most_probable(probabilities)[0]
        return found

    outputs = np.empty(len(rows), int)
    tiles = pixels_by_tile(rows, cols, mappers[0].tile_side)
    for own, found in zip(tiles, runner.map("Testing", classify, tiles), strict=True):
        outputs[own] = found
    return outputs


def most_probable(probabilities: Array) -> tuple[Array, Array]:
    """argmax and max along the first axis, several times faster than NumPy's strided argmax; -1 where all are 0."""
    best = probabilities.max(axis=0)
    outputs = np.zeros(len(best), np.intp)
    for output in range(len(probabilities) - 1, -1, -1):
        np.putmask(outputs, probabilities[output] == best, output)
    np.putmask(outputs, best == 0, -1)
    return outputs, best
