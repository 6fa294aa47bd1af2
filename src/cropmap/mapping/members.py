"""A fitted classifier with its features, applied to a scene by pixel, by object, or by pixel and then pooled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.base import Classifier
from cropmap.mapping.finish import Finish, FinishedMapper
from cropmap.mapping.mappers import LatticeMapper, Mapper, PixelMapper
from cropmap.mapping.model import Model
from cropmap.mapping.sampled_objects import sample_objects
from cropmap.mapping.sharpening import SharpenedMapper
from cropmap.objects.feature_set import ObjectFeatures
from cropmap.objects.hierarchy import Segments
from cropmap.objects.measuring import Batch, measure, plan_batches
from cropmap.objects.zones import Zones
from cropmap.recipes.recipe import Part
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.runner import Runner


class ObjectMapper(Mapper):
    """Gives every pixel the probabilities of its object."""

    def __init__(self, zones: Zones, ids: Array, classes: int) -> None:
        self.zones = zones
        # Column 0 stays empty, for the objects that were not asked for.
        self._columns = np.zeros(zones.count + 1, np.uint32)
        self._columns[ids] = np.arange(1, len(ids) + 1)
        self._table = np.zeros((classes, len(ids) + 1), np.float32)

    def covers(self, ids: Array) -> Array:
        return self._columns[ids] > 0

    def add(self, ids: Array, evidence: Array) -> None:
        self._table[:, self._columns[ids]] += evidence

    def normalise(self) -> None:
        self._table /= np.maximum(self._table.sum(axis=0), 1e-12)

    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        return self._table.take(self._columns[self.zones.read(window)[wanted]], axis=1)


@dataclass(frozen=True)
class Member:
    recipe: Part
    features: FeatureSet | ObjectFeatures
    classifier: Classifier
    classes: int
    zones: Zones | None
    measured: tuple[Array, Array] | None = None
    """The ids and features of the labelled objects, which need not be measured again."""

    def mapper(self, scene: Scene, runner: Runner, wanted: Array | None = None) -> Mapper:
        """Where there are objects, this classifies them: all, or the `wanted` ids, which must rise."""
        if not self.zones:
            assert isinstance(self.features, FeatureSet)
            pixels = PixelMapper(self.recipe, self.features, self.classifier)
            return LatticeMapper(pixels, self.recipe.step) if self.recipe.step > 1 else pixels
        ids = np.arange(1, self.zones.count + 1) if wanted is None else wanted[wanted > 0]
        mapper, answers = ObjectMapper(self.zones, ids, self.classes), None
        if isinstance(self.features, ObjectFeatures):
            if self.measured and np.isin(ids, self.measured[0]).all():
                table = self.measured[1].take(np.searchsorted(self.measured[0], ids), axis=1)
                mapper.add(ids, self.classifier.predict_image(table[:, None], np.ones((1, len(ids)), bool)))
            else:
                _classify(scene, self.features, self.classifier, ids, mapper, runner)
        elif self.recipe.learner.pixel_budget is None:
            _pool(scene, PixelMapper(self.recipe, self.features, self.classifier), mapper, runner)
        else:
            answers = _sample(scene, PixelMapper(self.recipe, self.features, self.classifier), ids, mapper, runner)
        mapper.normalise()
        return mapper if answers is None or self.recipe.pool else SharpenedMapper.learn(mapper, scene, answers, runner)


def members_of(model: Model, zones: Zones | None) -> list[Member]:
    """`zones` go to the member that has a use for them."""
    return [
        Member(
            own.recipe, own.features, classifier, len(model.manifest.trained), zones if own.recipe.uses_zones else None
        )
        for own, classifier in zip(model.manifest.members, model.classifiers, strict=True)
    ]


def finished_mapper(
    members: Sequence[Member], finish: Finish, scene: Scene, runner: Runner, only_at: Samples | None = None
) -> FinishedMapper:
    """`only_at` spares classifying the objects that hold none of those samples."""
    mappers = [
        member.mapper(
            scene, runner, np.unique(member.zones.at(only_at.rows, only_at.cols)) if member.zones and only_at else None
        )
        for member in members
    ]
    blended = finish.blended(mappers, scene.bands)
    return FinishedMapper(
        blended, finish, finish.survey(scene, blended, runner) if finish.corrects_proportions else None
    )


def _classify(
    scene: Scene, features: ObjectFeatures, classifier: Classifier, ids: Array, into: ObjectMapper, runner: Runner
) -> None:
    zones = into.zones

    def classify(batch: Batch) -> dict[str, Array]:
        measured = measure(scene, zones, features, batch)
        everything = np.ones((1, len(measured.ids)), bool)
        return (
            {"ids": measured.ids, "evidence": classifier.predict_image(measured.table[:, None], everything)}
            if everything.size
            else {}
        )

    for found in filter(None, runner.over_tiles("Classifying objects", classify, plan_batches(scene, zones, ids))):
        into.add(**found)


def _sample(scene: Scene, pixels: PixelMapper, ids: Array, into: ObjectMapper, runner: Runner) -> Array:
    assert isinstance(into.zones, Segments)
    batches = plan_batches(scene, into.zones, ids)
    zones, answers = into.zones, []

    def sample(batch: Batch) -> dict[str, Array]:
        return dict(zip(("sums", "asked"), sample_objects(scene, pixels, zones, zones.mean_size, batch), strict=True))

    for batch, found in zip(batches, runner.over_tiles("Classifying objects", sample, batches), strict=True):
        into.add(batch.ids, found["sums"])
        answers.append(found["asked"])
    return np.concatenate(answers, axis=1)


def _pool(scene: Scene, pixels: PixelMapper, into: ObjectMapper, runner: Runner) -> None:
    zones, covered_ids = into.zones, into.covers(np.arange(into.zones.count + 1))

    def add_up(tile: Window) -> dict[str, Array]:
        ids = zones.read(tile)
        if not (wanted := covered_ids[ids]).any():
            return {}
        covered = pixels.window_to_read(tile)
        bands = scene.read(covered)
        if not (wanted := wanted & valid_pixels(bands[:, *tile.within(covered)])).any():
            return {}
        present, owners = np.unique(ids[wanted], return_inverse=True)
        sums = [np.bincount(owners, row) for row in pixels.predict(bands, covered, tile, wanted)]
        return {"ids": present, "evidence": np.array(sums)}

    for found in filter(None, runner.over_tiles("Pooling", add_up, scene.grid.window.cut(pixels.tile_side))):
        into.add(**found)
