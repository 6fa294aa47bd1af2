"""What a member learns from in each fold. Samples, segments and features are made once, whoever asks."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.training_set import gather
from cropmap.model.blend import zones_of
from cropmap.model.scales import ChosenScale, levels_of
from cropmap.objects.feature_set import ObjectFeatures, choose_object_features
from cropmap.objects.zones import Zones
from cropmap.recipes.member import Member
from cropmap.tiles.runner import Runner
from cropmap.training.dataset import Dataset
from cropmap.training.scale_choice import best_levels, score_scales
from cropmap.units.choosing import unit_of
from cropmap.units.examples import Examples, Extractor
from cropmap.validation.folds import Fold, Split

if TYPE_CHECKING:
    from cropmap.objects.levels import Levels

FINAL = None
"""In place of a fold's number: the model that learns from all the labels."""
# The spectral and texture features on which scales are compared for a member that measures no objects itself.
_FEATURES_FOR_SCALES = "S3"


@dataclass(frozen=True)
class Lesson:
    member: Member
    fold: int | None
    examples: Examples
    rows: Fold
    """The rows of the examples to learn from, and those that are held out."""
    zones: Zones | None
    scale: ChosenScale | None


def prepare_lessons(
    dataset: Dataset, member: Member, folds: Sequence[int | None], runner: Runner, halo: int = 0
) -> list[Lesson]:
    """One for each of the `folds`. `halo` keeps more of the image than this member needs, for later ones."""
    scene = dataset.scene
    unit = unit_of(member)
    features = dataset.features_for(member)
    samples = _samples(dataset, member, runner)
    segmentation = unit.segmentation(scene)
    parcels = dataset.parcels.parcels if dataset.parcels else None

    def lesson(fold: int | None) -> Lesson:
        scale = None
        if segmentation:
            scale = _scale(dataset, levels_of(scene, segmentation, runner), features, samples, fold, runner)
        zones = zones_of(unit, scale, scene, runner, parcels)
        if isinstance(features, ObjectFeatures):
            assert zones
            # Parcels and chips are the same in every fold, though each gets new `Zones` of them.
            zones_key = zones if scale else member.unit
            examples = _object_examples(dataset, features, samples, zones, zones_key, runner)
        else:
            examples = _pixel_examples(dataset, features, samples, max(member.learner.halo, halo), runner)
            if zones:
                zone_of_sample = dataset.memo.once((samples, zones), lambda: zones.at(samples.rows, samples.cols))
                examples = replace(examples, zone_of_sample=zone_of_sample)
        rows = examples.rows_of(None if fold is FINAL else _folds(dataset, samples)[fold])
        return Lesson(member, fold, examples, rows, zones, scale)

    return [lesson(fold) for fold in folds]


def _samples(dataset: Dataset, member: Member, runner: Runner) -> Samples:
    """The member's own draw, where its unit can give a class."""
    draw = dataset.draw_for(member)
    drawn = dataset.memo.once(("samples", draw), lambda: dataset.redrawn(draw, runner))
    reached = unit_of(member).reaches(dataset.scene, drawn, dataset.parcels.parcels if dataset.parcels else None)
    if reached.all():
        return drawn
    samples = dataset.memo.once(("samples", draw, member.unit), lambda: drawn[reached])
    lost = [name for output, name in enumerate(dataset.class_names) if output not in samples.classes]
    if lost:
        raise CropmapError(
            f"The member '{member.name}' classifies parcels, but no label of {listing(lost)} lies in one. "
            "Label that class inside a parcel too, or leave the member out of the recipe."
        )
    return samples


def _folds(dataset: Dataset, samples: Samples) -> Sequence[Fold]:
    return dataset.memo.once(("folds", samples, dataset.split), lambda: dataset.folds_of(samples))


def _scale(
    dataset: Dataset, levels: "Levels", features: Extractor, samples: Samples, fold: int | None, runner: Runner
) -> ChosenScale:
    """Each fold chooses among the levels without its own labels."""
    if len(levels.segments) < 2 or len(dataset.folds) < 2:
        return ChosenScale.among(levels, levels.best_without_labels)

    def score() -> Array:
        measures = features
        if not isinstance(measures, ObjectFeatures):
            measures, _ = choose_object_features(dataset.scene, [_FEATURES_FOR_SCALES])
        by_level = [_object_examples(dataset, measures, samples, zones, zones, runner) for zones in levels.segments]
        return score_scales(by_level, samples, _folds(dataset, samples), dataset.seed, runner)

    # Members and variants share the scores, so that they are compared on the same objects.
    scores_by_split: dict[Split | None, Array] = dataset.memo.once(("scale scores", tuple(levels.segments)), dict)
    if dataset.fold_at:
        # A random split is made of the objects of the level that was chosen first, so its folds have no other.
        split = next(iter(scores_by_split), dataset.split)
        fold = FINAL
    else:
        split = dataset.split
    if split not in scores_by_split:
        scores_by_split[split] = score()
    scores = scores_by_split[split]
    row = 0 if fold is FINAL else 1 + fold
    return ChosenScale.among(levels, best_levels(scores)[row], scores[0].tolist())


def _pixel_examples(dataset: Dataset, features: FeatureSet, samples: Samples, halo: int, runner: Runner) -> Examples:
    """From any earlier request that holds all of these features."""
    earlier: list[tuple[FeatureSet, int, Examples]] = dataset.memo.once(("pixels", samples), list)
    for held_features, held_halo, examples in earlier:
        if held_halo >= halo and held_features.holds(features):
            data = examples.data if halo or not held_halo else replace(examples.data, surroundings=None)
            return replace(examples, data=data).narrowed(features)
    examples = Examples.of_pixels(features, gather(dataset.scene, features, samples, halo, runner))
    earlier.append((features, halo, examples))
    return examples


def _object_examples(
    dataset: Dataset, features: ObjectFeatures, samples: Samples, zones: Zones, zones_key: Hashable, runner: Runner
) -> Examples:
    """From any earlier request that holds all of these features, for the zones that `zones_key` stands for."""
    earlier: list[tuple[ObjectFeatures, Examples]] = dataset.memo.once(("objects", samples, zones_key), list)
    for held_features, examples in earlier:
        if held_features.holds(features):
            return examples.narrowed(features)
    examples = Examples.of_objects(dataset.scene, features, samples, zones, runner)
    earlier.append((features, examples))
    return examples
