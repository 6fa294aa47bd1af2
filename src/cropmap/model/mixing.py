"""Runs several members' mappers as one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.scene.grid import Window
from cropmap.units.mapper import Excerpt, Mapper


@dataclass(frozen=True)
class MixingMapper(Mapper):
    """The members' weighted mean, or without weights each member's classes in turn."""

    mappers: Sequence[Mapper]
    weights: Sequence[float] | None = None

    @property
    def tile_side(self) -> int:
        return min(mapper.tile_side for mapper in self.mappers)

    def window_to_read(self, window: Window) -> Window:
        return Window.hull(mapper.window_to_read(window) for mapper in self.mappers)

    def predict(self, excerpt: Excerpt, window: Window, wanted: Array) -> Array:
        by_member = [mapper.predict(excerpt, window, wanted) for mapper in self.mappers]
        if len(by_member) == 1:
            return by_member[0]
        return np.concatenate(by_member) if self.weights is None else mixed(by_member, self.weights)


def mixed(by_member: Sequence[Array] | Array, weights: Sequence[float]) -> Array:
    """Where a member gives no class, as outside its parcels, the others share its weight."""
    total = np.zeros_like(by_member[0])
    silent_weight = np.zeros_like(total[0])
    # Not a matrix product, whose rounding would depend on where in a tile a pixel lies.
    for probabilities, weight in zip(by_member, weights, strict=True):
        total += probabilities * np.float32(weight)
        silent_weight += (probabilities.max(axis=0) == 0) * np.float32(weight)
    if silent_weight.any():
        total /= np.maximum(1 - silent_weight, np.float32(1e-6))
    return total
