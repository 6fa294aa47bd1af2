"""Sums the map inside each of the user's parcels, and writes them back with the results."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from cropmap.arrays import Array
from cropmap.errors import counted
from cropmap.labels.legend import MapClass
from cropmap.labels.parcels import Parcels
from cropmap.labels.vectors import Shapes
from cropmap.mapping.mappers import Mapper, most_probable
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.vector_writer import Columns, VectorWriter, unused_name

FROM_MAP, WITHHELD = -1, -2
_GROUND, _PROBABILITY = range(2)


@dataclass(frozen=True)
class ParcelJob:
    parcels: Parcels
    sources: Array
    """For each parcel: FROM_MAP, WITHHELD, or which of the mappers never saw its label."""
    mappers: Sequence[Mapper]
    scene: Scene
    """With the mappers' bands."""

    def sum_tile(self, tile: Window, valid: Array, probabilities: Array) -> tuple[Array, Array]:
        """The parcels in a tile and their (parcels, 2, classes) sums, given the map's probabilities where `valid`."""
        positions, owners = self.parcels.pixels(tile)
        has_data = valid.ravel()[positions]
        positions, owners = positions[has_data], owners[has_data]
        own = probabilities.take(valid.cumsum()[positions] - 1, axis=1)
        for number, mapper in enumerate(self.mappers):
            if (held_out := self.sources[owners] == number).any():
                rows, cols = np.divmod(positions[held_out], tile.shape[1])
                own[:, held_out] = mapper.read_and_predict_at(self.scene, rows + tile.top, cols + tile.left)
        grid = self.scene.grid
        outputs, _ = most_probable(own)
        ground = (grid.pixel_areas(tile).ravel()[positions] / 1e4 if grid.crs else 1.0) * (outputs >= 0)
        present, index = np.unique(owners, return_inverse=True)
        sums = np.empty((len(present), 2, len(own)))
        sums[:, _GROUND] = np.bincount(index * len(own) + outputs.clip(0), ground, sums[:, 0].size).reshape(
            -1, len(own)
        )
        sums[:, _PROBABILITY] = np.array([np.bincount(index, ground * row) for row in own]).T
        return present, sums

    def notes(self) -> list[str]:
        notes = []
        if held_out := int((self.sources >= 0).sum()):
            notes.append(
                f"Training labels lie on {counted(held_out, 'parcel')}. In parcels.gpkg each of those has the result "
                "of a model that never saw its label, which can differ from the map."
            )
        if withheld := int((self.sources == WITHHELD).sum()):
            notes.append(
                f"No result is given for {counted(withheld, 'parcel')} whose label the model learnt, since it would "
                "only repeat the label. `classify --parcels` tests such parcels where their class has other fields."
            )
        return notes

    def write(self, path: Path, sums: Array, classes: Sequence[MapClass], georeferenced: bool) -> None:
        shapes, ground = self.parcels.shapes, sums[:, _GROUND]
        total, main = ground.sum(axis=1), ground.argmax(axis=1)
        withheld = self.sources == WITHHELD
        unknown = withheld | (total == 0)
        confidence = 100 * sums[np.arange(len(sums)), _PROBABILITY, main] / np.where(unknown, 1, total)
        basis = np.select([total == 0, withheld, self.sources >= 0], ["no data", "training label", "held out"], "map")
        unit = "ha" if georeferenced else "pixels"
        results = {
            "main_class": np.ma.array(np.array([entry.name for entry in classes], object)[main], mask=unknown),
            "confidence": np.ma.array(confidence.round(1), mask=unknown),
            "basis": basis.astype(object),
            f"mapped_{unit}": total,
            **{f"{unit}_{entry.name}": np.ma.array(ground[:, n], mask=withheld) for n, entry in enumerate(classes)},
        }
        columns: Columns = {}
        for name, values in [*((name, _typed(shapes, name)) for name in shapes.columns), *results.items()]:
            columns[unused_name(name, columns)] = values
        id_column = None
        if shapes.ids is not None:
            columns[id_column := unused_name(shapes.ids[0], columns)] = shapes.ids[1]
        polygonal = np.isin(shapely.get_type_id(shapes.geometries), (-1, 3, 6)).all()
        zoned = [name for name, stored in shapes.types.items() if stored.startswith("datetime") and "," in stored]
        writer = VectorWriter(path, "parcels", shapes.crs, "MultiPolygon" if polygonal else "Unknown", id_column, zoned)
        writer.add(shapes.geometries, columns)
        writer.flush()


def _typed(shapes: Shapes, name: str) -> Array:
    """A column in the type that the user's file gave it."""
    values, stored = shapes.columns[name], shapes.types.get(name, "")
    missing = np.array([value is None or value != value for value in values], bool)
    if stored.lower().startswith(("int", "uint", "float", "bool", "datetime64")) and values.dtype.kind != "M":
        kind = stored.lower().removesuffix("ean")
        if stored.startswith("datetime"):
            kind = stored if stored.endswith("[D]") else "datetime64[ms]"
        # NumPy warns as it turns a time with a zone into UTC.
        with warnings.catch_warnings(action="ignore"):
            values = np.where(missing, 0, values).astype(kind)
    return np.ma.array(values, mask=missing)
