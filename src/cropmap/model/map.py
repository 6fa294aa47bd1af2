"""A blend on a scene. Nothing is classified until it is asked for, and a window costs that window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cropmap.arrays import Array
from cropmap.cache import Cache
from cropmap.labels.legend import Legend
from cropmap.labels.parcels import Parcels
from cropmap.model.areas import ClassArea, class_areas, tally
from cropmap.model.blend import Blend
from cropmap.model.finish import FinishedMapper
from cropmap.model.imagery import Imagery
from cropmap.model.matching import check_gaps, is_mostly_hidden
from cropmap.scene.grid import Grid, Window, apply
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.units.mapper import Excerpt, Mapper
from cropmap.units.probabilities import NO_CLASS, most_probable

NO_VALUE = 0
NO_CONFIDENCE = 255


@dataclass(frozen=True, eq=False)
class Map:
    scene: Scene
    working_scene: Scene
    """The same at the model's pixel size."""
    blend: Blend
    legend: Legend
    legend_positions: Sequence[int]
    """The legend position of each of the classifiers' outputs."""
    imagery: Imagery
    """What the model was trained on."""
    parcels: Parcels | None
    """On the working scene, for the members that classify them."""
    notes: tuple[str, ...]
    runner: Runner

    @cached_property
    def working_mapper(self) -> FinishedMapper:
        """Segments and class proportions belong to the whole scene, so the first window pays for them."""
        return self.blend.mapper(self.working_scene, self.runner, self.parcels)

    @property
    def mapper(self) -> Mapper:
        if self.working_scene.grid == self.scene.grid:
            return self.working_mapper
        return ResizingMapper(self.working_mapper, self.working_scene, self.scene.grid)

    def scene_for(self, window: Window) -> Scene:
        """A pass over more features than the cache holds would only empty it, and so goes around it."""
        feature_count = sum(len(fitted.features) for fitted in self.blend.members)
        # Four bytes each, kept as cells and once more as tiles.
        if 8 * feature_count * window.size <= self.scene.cache.limit:
            return self.scene
        return replace(self.scene, cache=Cache())

    def read(self, window: Window, step: int = 1) -> tuple[Array, Array]:
        """Class values and confidence in percent, for every `step`th pixel of a window inside the scene."""
        shape = [len(range(0, length, step)) for length in window.shape]
        values = np.full(shape, NO_VALUE, value_type(self.legend))
        confidence = np.full(shape, NO_CONFIDENCE, np.uint8)
        for tile, tile_values, tile_confidence in self._tiles(window):
            place = tile.shifted(-window.top, -window.left)
            values[thinned_place(place, step)] = thinned(tile_values, place, step)
            confidence[thinned_place(place, step)] = thinned(tile_confidence, place, step)
        return values, confidence

    def areas(self) -> tuple[ClassArea, ...]:
        grid = self.scene.grid
        totals = np.zeros((2, len(self.legend)))
        for tile, values, _ in self._tiles(grid.window):
            totals += tally_values(grid, tile, values, self.legend)
        if not totals.any():
            raise self.scene.no_data_error()
        return class_areas(self.legend, totals, grid)

    def _tiles(self, window: Window) -> Iterator[tuple[Window, Array, Array]]:
        """Each tile of the window with its class values and confidence."""
        mapper = self.mapper
        scene = self.scene_for(window)
        cache = self.scene.cache

        def classify(tile: Window) -> tuple[Array, Array]:
            layers = cache.get((self._key, tile))
            if layers is None:
                _, valid, probabilities = mapper.read_and_predict(scene, tile) or _without_data(tile)
                layers = paint(valid, probabilities, self.legend, self.legend_positions)
                cache.put((self._key, tile), layers, sum(layer.nbytes for layer in layers))
            return layers

        # The largest first, so that no core is left alone with one at the end.
        tiles = sorted(window.cut(mapper.tile_side), key=lambda tile: -tile.size)
        for tile, layers in zip(tiles, self.runner.map("Mapping", classify, tiles), strict=True):
            yield tile, *layers
        if is_mostly_hidden(self.scene, self.imagery):
            # The clouds may lie over this window alone.
            all_tiles = scene.grid.window.cut(mapper.tile_side)
            list(self.runner.map("Measuring clouds", lambda tile: scene.read(tile).size, all_tiles))
            check_gaps(self.scene, self.imagery)

    @cached_property
    def _key(self) -> object:
        """Stands for this map in the scene's cache, without keeping its classifiers alive."""
        return object()


@dataclass(frozen=True)
class ResizingMapper(Mapper):
    """Runs a mapper at another pixel size. Each pixel takes the probabilities of the one that holds its centre."""

    inner: Mapper
    inner_scene: Scene
    grid: Grid

    @property
    def tile_side(self) -> int:
        is_enlarged = self.inner_scene.grid.width > 1.2 * self.grid.width
        return self.inner.tile_side // 2 if is_enlarged else self.inner.tile_side

    def predict(self, excerpt: Excerpt, window: Window, wanted: Array) -> Array:
        rows, cols = np.nonzero(wanted)
        to_inner = ~self.inner_scene.grid.transform @ self.grid.transform
        inner_cols, inner_rows = apply(to_inner, cols + window.left + 0.5, rows + window.top + 0.5)
        return self.inner.read_and_predict_at(self.inner_scene, inner_rows.astype(int), inner_cols.astype(int))


def paint(valid: Array, probabilities: Array, legend: Legend, legend_positions: Sequence[int]) -> tuple[Array, Array]:
    """A tile's class values and confidence in percent, given the probabilities of its valid pixels."""
    outputs, best = most_probable(probabilities)
    # NO_CLASS counts from the end, and so finds NO_VALUE.
    value_of_output = np.array(
        [*(legend[position].value for position in legend_positions), NO_VALUE], value_type(legend)
    )
    values = np.full(valid.shape, NO_VALUE, value_of_output.dtype)
    values[valid] = value_of_output[outputs]
    confidence = np.full(valid.shape, NO_CONFIDENCE, np.uint8)
    confidence[valid] = np.where(outputs == NO_CLASS, NO_CONFIDENCE, np.rint(100 * best))
    return values, confidence


def value_type(legend: Legend) -> np.dtype:
    return np.min_scalar_type(max(map_class.value for map_class in legend))


def positions_of(values: Array, legend: Legend) -> Array:
    """The legend position of each class value; -1 for NO_VALUE."""
    legend_values = [map_class.value for map_class in legend]
    position_of_value = np.full(max(legend_values) + 1, -1, np.int16)
    position_of_value[legend_values] = np.arange(len(legend))
    return position_of_value[values]


def tally_values(grid: Grid, tile: Window, values: Array, legend: Legend) -> Array:
    classified = values != NO_VALUE
    return tally(grid, tile, classified, positions_of(values[classified], legend), len(legend))


def thinned(layers: Array, tile: Window, step: int) -> Array:
    """The pixels of a tile whose row and column are multiples of `step`."""
    return layers[..., -tile.top % step :: step, -tile.left % step :: step]


def thinned_place(tile: Window, step: int) -> tuple[slice, slice]:
    """Where those pixels lie in the picture of every `step`th pixel."""
    top, left, bottom, right = ((edge + step - 1) // step for edge in tile)
    return slice(top, bottom), slice(left, right)


def _without_data(tile: Window) -> tuple[None, Array, Array]:
    return None, np.zeros(tile.shape, bool), np.zeros((1, 0), np.float32)
