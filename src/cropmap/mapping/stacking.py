"""Runs several members' mappers as one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.base import TableClassifier
from cropmap.mapping.mappers import Mapper, PixelMapper
from cropmap.scene.grid import Window


@dataclass(frozen=True)
class StackMapper(Mapper):
    """The members' weighted mean, or without weights each one's classes in turn."""

    mappers: Sequence[Mapper]
    weights: Sequence[float] | None

    @classmethod
    def of(cls, mappers: Sequence[Mapper], weights: Sequence[float] | None = None) -> Mapper:
        """Neighbours in the list that have the same features compute them once."""
        if len(mappers) == 1:
            return mappers[0]
        joined: list[Mapper] = []
        for mapper in mappers:
            first, second = (_plain_table(own) for own in (joined[-1] if joined else None, mapper))
            if first and second and first[0].features == second[0].features:
                joined[-1] = replace(first[0], classifier=_Both(first[1], second[1]))
            else:
                joined.append(mapper)
        return cls(joined, weights)

    @property
    def tile_side(self) -> int:
        return min(mapper.tile_side for mapper in self.mappers)

    def window_to_read(self, window: Window) -> Window:
        return Window.hull(mapper.window_to_read(window) for mapper in self.mappers)

    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        layers = np.concatenate([mapper.predict(bands, covered, window, wanted) for mapper in self.mappers])
        return (
            layers
            if self.weights is None
            else mixed(layers.reshape(len(self.weights), -1, layers.shape[1]), self.weights)
        )


def mixed(members: Array, weights: Sequence[float]) -> Array:
    """Not a matrix product, whose rounding would depend on where in a tile a pixel lies."""
    total = members[0] * np.float32(weights[0])
    for own, weight in zip(members[1:], weights[1:], strict=True):
        total += own * np.float32(weight)
    return total


def _plain_table(mapper: Mapper | None) -> tuple[PixelMapper, TableClassifier] | None:
    if isinstance(mapper, PixelMapper) and isinstance(mapper.classifier, TableClassifier):
        return None if mapper.recipe.smoothing else (mapper, mapper.classifier)
    return None


@dataclass
class _Both(TableClassifier):
    first: TableClassifier
    second: TableClassifier

    def predict(self, table: Array) -> Array:
        return np.concatenate([self.first.predict(table), self.second.predict(table)])
