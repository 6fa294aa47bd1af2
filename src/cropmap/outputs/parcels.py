"""Sums the map inside each of the user's parcels.

A register must not confirm itself, so a parcel that is a training label is classified by a fold that never saw it.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from cropmap.arrays import Array
from cropmap.errors import counted
from cropmap.labels.legend import Legend
from cropmap.labels.parcels import Parcels
from cropmap.labels.vectors import Shapes
from cropmap.model.areas import SQUARE_METRES_PER_HECTARE
from cropmap.model.finish import FinishedMapper
from cropmap.model.map import Map
from cropmap.model.model import CrossValidation, Model
from cropmap.objects.zones import Zones
from cropmap.outputs.folder import PARCELS
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.tiles.vector_writer import Columns, VectorWriter, unused_name
from cropmap.training.dataset import Dataset
from cropmap.units.mapper import Mapper, columns_of
from cropmap.units.probabilities import NO_CLASS, most_probable, summed_by
from cropmap.validation.folds import NEVER_HELD_OUT
from cropmap.validation.proportions import Proportions

# Where a parcel's result comes from, if not from a fold.
_FROM_MAP = -1
_WITHHELD = -2
# The two sums of each parcel and class: the ground mapped as it, and the ground times its probability.
_GROUND = 0
_PROBABILITY = 1
_POLYGONAL_TYPES = (shapely.GeometryType.MISSING, shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


@dataclass(frozen=True)
class ParcelCounter:
    parcels: Parcels
    classes: Legend
    """Of the model's outputs."""
    scene: Scene
    """With the bands of the folds."""
    sources: Array
    """For each parcel: _FROM_MAP, _WITHHELD, or the fold that never saw its label."""
    fold_mappers: Sequence[Mapper] = ()

    @classmethod
    def without_folds(cls, parcels: Parcels, model: Model, scene: Scene) -> "ParcelCounter":
        """A saved model has no folds left, so about its own labels it can only keep silent."""
        sources = np.full(len(parcels), _FROM_MAP)
        labels = model.labels_on(scene)
        if len(labels):
            labelled, _ = parcels.labelled_by(labels, model.anchors[:, 2])
            sources[labelled] = _WITHHELD
        return cls(parcels, model.classes, scene, sources)

    @classmethod
    def with_folds(
        cls, dataset: Dataset, validation: CrossValidation, proportions: Proportions | None, runner: Runner
    ) -> "ParcelCounter":
        """For a dataset that was split around the parcels. `proportions` are those of the final map."""
        assert dataset.parcels
        parcels = dataset.parcels.parcels
        folds = dataset.fold_of_field(len(validation.blends))[dataset.parcels.fields]
        sources = np.full(len(parcels), _FROM_MAP)
        sources[dataset.parcels.numbers] = np.where(folds == NEVER_HELD_OUT, _WITHHELD, folds)

        def mapper_of(fold: int) -> Mapper:
            blend = validation.blends[fold]
            shapes = parcels.geometries[sources == fold]
            smoothed = blend.smoothed_mapper(dataset.scene, runner, parcels, lambda zones: _zones_near(zones, shapes))
            return FinishedMapper(smoothed, blend.finish, proportions)

        classes = tuple(dataset.labels.legend[position] for position in dataset.legend_positions)
        return cls(
            parcels, classes, dataset.scene, sources, [mapper_of(fold) for fold in range(len(validation.blends))]
        )

    def no_sums(self) -> Array:
        return np.zeros((len(self.parcels), 2, len(self.classes)))

    def sum_map(self, scene_map: Map) -> Array:
        """The sums of a map that is not being written, from the tiles that have parcels."""
        mapper = scene_map.mapper
        scene = scene_map.scene_for(scene_map.scene.grid.window)
        tiles = scene.grid.window.cut(mapper.tile_side)
        outlines = [shapely.box(tile.left, tile.top, tile.right, tile.bottom) for tile in tiles]
        reached = np.unique(shapely.STRtree(self.parcels.geometries).query(outlines)[0])

        def sum_tile(tile: Window) -> dict[str, Array]:
            predicted = mapper.read_and_predict(scene, tile)
            return self.sum_tile(tile, *predicted[1:]) if predicted else {}

        sums = self.no_sums()
        for result in scene_map.runner.map("Mapping parcels", sum_tile, [tiles[number] for number in reached]):
            if result:
                sums[result["parcels"]] += result["parcel_sums"]
        return sums

    def sum_tile(self, tile: Window, valid: Array, map_probabilities: Array) -> dict[str, Array]:
        """The parcels in a tile and their (parcels, 2, classes) sums, given the map's probabilities where `valid`."""
        pixels, owners = self.parcels.pixels(tile)
        has_data = valid.ravel()[pixels]
        pixels, owners = pixels[has_data], owners[has_data]
        probabilities = map_probabilities.take(columns_of(valid).ravel()[pixels], axis=1)
        for fold, mapper in enumerate(self.fold_mappers):
            held_out = self.sources[owners] == fold
            if held_out.any():
                rows, cols = np.divmod(pixels[held_out], tile.shape[1])
                probabilities[:, held_out] = mapper.read_and_predict_at(self.scene, rows + tile.top, cols + tile.left)
        outputs, _ = most_probable(probabilities)
        ground = (outputs != NO_CLASS).astype(float)
        if self.scene.grid.crs:
            ground *= self.scene.grid.pixel_areas(tile).ravel()[pixels] / SQUARE_METRES_PER_HECTARE
        present, owners = np.unique(owners, return_inverse=True)
        class_count = len(self.classes)
        ground_by_pair = np.bincount(owners * class_count + outputs.clip(0), ground, len(present) * class_count)
        sums = np.empty((len(present), 2, class_count))
        sums[:, _GROUND] = ground_by_pair.reshape(-1, class_count)
        sums[:, _PROBABILITY] = summed_by(owners, ground * probabilities).T
        return {"parcels": present, "parcel_sums": sums}

    @property
    def notes(self) -> list[str]:
        notes = []
        if held_out := int((self.sources >= 0).sum()):
            notes.append(
                f"Training labels lie on {counted(held_out, 'parcel')}. In {PARCELS} each of those has the result "
                "of a model that never saw its label, which can differ from the map."
            )
        if withheld := int((self.sources == _WITHHELD).sum()):
            notes.append(
                f"No result is given for {counted(withheld, 'parcel')} whose label the model learnt, since it would "
                "only repeat the label. `classify` with `parcels=` tests such parcels where their class has other "
                "fields."
            )
        return notes

    def columns(self, sums: Array) -> Columns:
        """The parcels' own columns, and then the results."""
        shapes = self.parcels.shapes
        columns: Columns = {}
        for name in shapes.columns:
            columns[unused_name(name, columns)] = _typed(shapes, name)
        for name, values in self._results(sums).items():
            columns[unused_name(name, columns)] = values
        return columns

    def write(self, path: Path, sums: Array) -> None:
        shapes = self.parcels.shapes
        columns = self.columns(sums)
        id_column = None
        if shapes.ids is not None:
            id_name, ids = shapes.ids
            id_column = unused_name(id_name, columns)
            columns[id_column] = ids
        is_polygonal = np.isin(shapely.get_type_id(shapes.geometries), _POLYGONAL_TYPES).all()
        zoned_times = [name for name, kind in shapes.types.items() if kind.startswith("datetime") and "," in kind]
        geometry_type = "MultiPolygon" if is_polygonal else "Unknown"
        writer = VectorWriter(path, "parcels", shapes.crs, geometry_type, id_column, zoned_times)
        writer.add(shapes.geometries, columns)
        writer.flush()

    def _results(self, sums: Array) -> Columns:
        ground = sums[:, _GROUND]
        total = ground.sum(axis=1)
        main = ground.argmax(axis=1)
        withheld = self.sources == _WITHHELD
        unknown = withheld | (total == 0)
        confidence = 100 * sums[np.arange(len(sums)), _PROBABILITY, main] / np.where(unknown, 1, total)
        basis = np.select([total == 0, withheld, self.sources >= 0], ["no data", "training label", "held out"], "map")
        names = np.array([map_class.name for map_class in self.classes], object)
        unit = "ha" if self.scene.grid.crs else "pixels"
        results = {
            "main_class": np.ma.array(names[main], mask=unknown),
            "confidence": np.ma.array(confidence.round(1), mask=unknown),
            "basis": basis.astype(object),
            f"mapped_{unit}": total,
        }
        for output, name in enumerate(names):
            results[f"{unit}_{name}"] = np.ma.array(ground[:, output], mask=withheld)
        return results


def _zones_near(zones: Zones, geometries: Array) -> Array:
    """The ids of at least all the zones that reach these shapes."""
    ids = np.flatnonzero(zones.boxes[:, 2])
    top, left, bottom, right = zones.boxes[ids].T
    near, _ = shapely.STRtree(geometries).query(shapely.box(left, top, right, bottom))
    return ids[np.unique(near)]


def _typed(shapes: Shapes, name: str) -> Array:
    """A column in the type that the user's file gave it."""
    values = shapes.columns[name]
    stored = shapes.types.get(name, "")
    missing = np.array([value is None or value != value for value in values], bool)
    if values.dtype.kind == "M" or not stored.lower().startswith(("int", "uint", "float", "bool", "datetime64")):
        return np.ma.array(values, mask=missing)
    dtype = stored.lower().replace("boolean", "bool")
    if stored.startswith("datetime"):
        dtype = stored if stored.endswith("[D]") else "datetime64[ms]"
    # NumPy warns as it turns a time with a zone into UTC.
    with warnings.catch_warnings(action="ignore"):
        return np.ma.array(np.where(missing, 0, values).astype(dtype), mask=missing)
