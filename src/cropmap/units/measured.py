"""The units that are measured as a whole: segments, the user's parcels, and chips."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.features.catalogue import check_kept
from cropmap.labels.parcels import Parcels
from cropmap.labels.samples import Samples
from cropmap.learners.base import Classifier
from cropmap.objects.feature_set import ObjectFeatures, choose_object_features
from cropmap.objects.zones import ParcelZones, Squares, Zones
from cropmap.recipes.segmentation import Segmentation
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.units.examples import Examples, Extractor
from cropmap.units.mapper import Mapper
from cropmap.units.unit import Unit
from cropmap.units.zone_mapper import ZoneMapper

if TYPE_CHECKING:
    from cropmap.objects.measuring import Batch


class MeasuredUnit(Unit):
    extractor_type = ObjectFeatures

    def choose_features(self, scene: Scene) -> tuple[Extractor, list[str]]:
        features, notes = choose_object_features(scene, self.member.features)
        if not self.member.keep:
            return features, notes
        check_kept(self.member.keep, features.names)
        return features.keeping(self.member.keep), []

    def view(self, features: Extractor) -> int:
        return 0

    def depends_on_pixel_size(self, features: Extractor) -> bool:
        assert isinstance(features, ObjectFeatures)
        return bool(self.member.uses_segmentation or features.greys or features.geometry)

    def mapper(
        self, scene: Scene, features: Extractor, classifier: Classifier, by_zone: ZoneMapper | None, runner: Runner
    ) -> Mapper:
        from cropmap.objects.measuring import measure, plan_batches

        assert isinstance(features, ObjectFeatures)
        assert by_zone
        zones = by_zone.zones

        def classify(batch: "Batch") -> dict[str, Array]:
            measured = measure(scene, zones, features, batch)
            if not len(measured.ids):
                return {}
            return {"ids": measured.ids, "votes": _classified(measured.table, classifier)}

        for answers in runner.over_tiles("Classifying objects", classify, plan_batches(scene, zones, by_zone.ids)):
            if answers:
                by_zone.add(**answers)
        by_zone.normalise()
        return by_zone

    def labelled_mapper(
        self, scene: Scene, examples: Examples, classifier: Classifier, by_zone: ZoneMapper | None, runner: Runner
    ) -> Mapper:
        """The examples have been measured already."""
        assert by_zone
        assert examples.zone_of_sample is not None
        ids, first_samples = np.unique(examples.zone_of_sample, return_index=True)
        wanted = np.isin(ids, by_zone.ids)
        if wanted.any():
            rows = examples.row_of_sample[first_samples[wanted]]
            by_zone.add(ids[wanted], _classified(examples.data.table.take(rows, axis=1), classifier))
        by_zone.normalise()
        return by_zone


class SegmentUnit(MeasuredUnit):
    def segmentation(self, scene: Scene) -> Segmentation:
        return self.member.segmentation

    def zones(self, scene: Scene, segments: Callable[[], Zones], parcels: Parcels | None) -> Zones:
        return segments()


class ParcelUnit(MeasuredUnit):
    """It gives no class outside the parcels."""

    needs_parcels = True

    def zones(self, scene: Scene, segments: Callable[[], Zones], parcels: Parcels | None) -> Zones:
        return self._zones(scene, parcels)

    def reaches(self, scene: Scene, samples: Samples, parcels: Parcels | None) -> Array:
        return self._zones(scene, parcels).at(samples.rows, samples.cols) > 0

    def _zones(self, scene: Scene, parcels: Parcels | None) -> Zones:
        if not parcels:
            raise CropmapError("The method classifies parcels. Give their outlines with `parcels=`.")
        return ParcelZones(scene.grid, parcels)


class ChipUnit(MeasuredUnit):
    def zones(self, scene: Scene, segments: Callable[[], Zones], parcels: Parcels | None) -> Zones:
        if not scene.chips:
            raise CropmapError('The method classifies chips. Train it on a folder of chips, or set unit = "object".')
        return Squares(scene.grid, scene.chips.side, scene.chips.pitch, scene.chips.margin)


def _classified(table: Array, classifier: Classifier) -> Array:
    """For (features, objects), which the classifier takes as an image of one row."""
    return classifier.predict_image(table[:, None], np.ones((1, table.shape[1]), bool))
