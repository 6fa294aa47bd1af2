"""The mapper for zones, such as segments or parcels, which are classified before any tile is mapped."""

import numpy as np

from cropmap.arrays import Array
from cropmap.objects.zones import Zones
from cropmap.scene.grid import Window
from cropmap.units.mapper import Excerpt, Mapper


class ZoneMapper(Mapper):
    """Gives every pixel the probabilities of its zone. `add` the votes of each zone, and then `normalise`."""

    def __init__(self, zones: Zones, ids: Array | None, class_count: int) -> None:
        """For the zones with these rising ids, or for all."""
        self.zones = zones
        self.ids = np.arange(1, zones.count + 1) if ids is None else ids[ids > 0]
        # Column 0 stays empty, for the zones that were not asked for.
        self._column_of_id = np.zeros(zones.count + 1, np.uint32)
        self._column_of_id[self.ids] = np.arange(1, len(self.ids) + 1)
        self._table = np.zeros((class_count, len(self.ids) + 1), np.float32)

    def add(self, ids: Array, votes: Array) -> None:
        self._table[:, self._column_of_id[ids]] += votes

    def normalise(self) -> None:
        self._table /= np.maximum(self._table.sum(axis=0), 1e-12)

    def predict(self, excerpt: Excerpt, window: Window, wanted: Array) -> Array:
        ids = self.zones.read(window)[wanted]
        return self._table.take(self._column_of_id[ids], axis=1)
