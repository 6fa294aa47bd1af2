"""From a dataset and a recipe to a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.model.blend import Blend
from cropmap.model.edges import measure_edges
from cropmap.model.model import CrossValidation, Model
from cropmap.recipes.recipe import Recipe
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.training.cross_validation import cross_validate
from cropmap.training.dataset import Dataset
from cropmap.training.extractors import bands_needed, on_bands
from cropmap.training.finish_choice import untested_finish
from cropmap.training.lessons import FINAL, Lesson, prepare_lessons
from cropmap.training.member_fits import fit_members


def fit(dataset: Dataset, recipe: Recipe, runner: Runner, validate: bool = False) -> Model:
    """The folds are fitted too if the recipe chooses its finish on them, or if `validate` asks for them now.

    Side by side with the final members, they take less time than `validated` would later.
    """
    validate = validate or recipe.chooses
    folds = dataset.tested_folds(recipe) if validate else ()
    lessons = _lessons(dataset, recipe, [FINAL, *folds], runner)
    fits = fit_members(lessons, dataset.seed, runner)
    final_members = [final for final, *_ in fits]
    validation = None
    if validate:
        fold_lessons = [in_folds for _, *in_folds in lessons]
        fold_fits = [in_folds for _, *in_folds in fits]
        validation = cross_validate(dataset, recipe, fold_lessons, fold_fits, runner)
        finish = validation.finish
    else:
        finish = untested_finish(dataset, recipe, measure_edges(dataset.scene) if any(recipe.edge_radii) else {})
    bands, blend = _with_fewest_bands(dataset.scene, Blend.of(final_members, finish))
    return Model(
        recipe=recipe,
        seed=dataset.seed,
        blend=blend,
        legend=dataset.labels.legend,
        legend_positions=dataset.legend_positions.tolist(),
        imagery=dataset.imagery(bands),
        anchors=_anchors(dataset.samples),
        chips=dataset.chip_size,
        validation=validation,
    )


def validated(model: Model, dataset: Dataset, runner: Runner) -> Model:
    """The model with its folds, and with its confidence calibrated on them. No pixel changes its class."""
    validation = fit_folds(dataset, model.recipe, runner)
    return replace(model, blend=replace(model.blend, finish=validation.finish), validation=validation)


def fit_folds(dataset: Dataset, recipe: Recipe, runner: Runner) -> CrossValidation:
    lessons = _lessons(dataset, recipe, dataset.tested_folds(recipe), runner)
    return cross_validate(dataset, recipe, lessons, fit_members(lessons, dataset.seed, runner), runner)


def _lessons(dataset: Dataset, recipe: Recipe, folds: Sequence[int | None], runner: Runner) -> list[list[Lesson]]:
    return [prepare_lessons(dataset, member, folds, runner) for member in recipe.members]


def _with_fewest_bands(scene: Scene, blend: Blend) -> tuple[tuple[str, ...], Blend]:
    """A selection may leave bands that nothing needs, and a later image need not have those."""
    if blend.finish.edge_radius or any(fitted.scale for fitted in blend.members):
        return scene.bands, blend
    bands = bands_needed(scene, [fitted.features.with_fewest_bands() for fitted in blend.members])
    members = tuple(replace(fitted, features=on_bands(fitted.features, bands)) for fitted in blend.members)
    return bands, replace(blend, members=members)


def _anchors(samples: Samples) -> Array:
    """Row, column and class of one pixel in each label: enough to know the labelled parcels again."""
    by_label = np.argsort(samples.fields, kind="stable")
    _, starts, sizes = np.unique(samples.fields[by_label], return_index=True, return_counts=True)
    middles = samples[by_label[starts + sizes // 2]]
    return np.column_stack([middles.rows, middles.cols, middles.classes]).astype(np.int32)
