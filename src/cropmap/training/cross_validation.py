"""Gives each held-out pixel the answer of members that owe nothing to its label, and chooses the finish on those."""

from collections.abc import Sequence

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.model.blend import Blend, FittedMember
from cropmap.model.edges import EdgeMapper, measure_edges
from cropmap.model.evidence import MemberScore
from cropmap.model.mixing import MixingMapper, mixed
from cropmap.model.model import CrossValidation
from cropmap.recipes.recipe import Recipe
from cropmap.tiles.runner import Runner
from cropmap.training.dataset import Dataset
from cropmap.training.finish_choice import choose_finish, score
from cropmap.training.lessons import Lesson
from cropmap.units.mapper import Mapper, probabilities_at
from cropmap.units.zone_mapper import ZoneMapper


def cross_validate(
    dataset: Dataset,
    recipe: Recipe,
    lessons: Sequence[Sequence[Lesson]],
    fits: Sequence[Sequence[FittedMember]],
    runner: Runner,
) -> CrossValidation:
    """For each member's lessons and fits in the dataset's first folds, of which there may be none."""
    fold_count = len(fits[0])
    rows, fold_of_row = dataset.held_out(fold_count)
    tested = dataset.samples[rows]
    radii = recipe.edge_radii
    edges = measure_edges(dataset.scene) if any(radii) else {}

    mappers = []
    for fold in range(fold_count):
        # Smoothing also needs the zones around the held-out pixels.
        only_at = None if edges else tested[fold_of_row == fold]
        members = [
            _member_mapper(dataset, of_member[fold], fitted[fold], only_at, runner)
            for of_member, fitted in zip(lessons, fits, strict=True)
        ]
        mappers.append(EdgeMapper(MixingMapper(members), edges, radii) if edges else MixingMapper(members))
    shape = len(radii), len(recipe.members), len(dataset.legend_positions)
    layers = probabilities_at(dataset.scene, mappers, tested, int(np.prod(shape)), runner, fold_of_row)
    layers = layers.reshape(*shape, len(rows))

    blends = []
    smoothed = []
    for fold in range(fold_count):
        others = np.flatnonzero(fold_of_row != fold)
        blind = choose_finish(dataset, recipe, edges, rows[others], layers[..., others])
        blends.append(Blend.of([fitted[fold] for fitted in fits], blind))
        smoothed.append(mixed(layers[radii.index(blind.edge_radius)][..., fold_of_row == fold], blind.weights))
    finish = choose_finish(dataset, recipe, edges, rows, layers)
    scores = _scores(recipe, finish.weights, layers[radii.index(finish.edge_radius)], tested)
    return CrossValidation(rows=rows, blends=blends, smoothed=smoothed, finish=finish, scores=scores, members=fits)


def _member_mapper(
    dataset: Dataset, lesson: Lesson, fitted: FittedMember, only_at: Samples | None, runner: Runner
) -> Mapper:
    scene = dataset.scene
    zones = lesson.zones
    if not zones:
        return fitted.unit.mapper(scene, fitted.features, fitted.classifier, None, runner)
    ids = None if only_at is None else np.unique(zones.at(only_at.rows, only_at.cols))
    by_zone = ZoneMapper(zones, ids, len(dataset.legend_positions))
    assert lesson.examples.zone_of_sample is not None
    if np.isin(by_zone.ids, lesson.examples.zone_of_sample).all():
        examples = lesson.examples.narrowed(fitted.features)
        return fitted.unit.labelled_mapper(scene, examples, fitted.classifier, by_zone, runner)
    return fitted.unit.mapper(scene, fitted.features, fitted.classifier, by_zone, runner)


def _scores(recipe: Recipe, weights: Sequence[float], by_member: Array, tested: Samples) -> list[MemberScore]:
    """The best member first."""
    scores = [
        MemberScore(
            name=member.name,
            description=member.description,
            weight=weight,
            macro_f1=score(probabilities, tested) if len(tested) else None,
        )
        for member, weight, probabilities in zip(recipe.members, weights, by_member, strict=True)
    ]
    return sorted(scores, key=lambda member_score: -(member_score.macro_f1 or 0))
