"""Gathers the evidence that a model's file and report carry beside its accuracy."""

from dataclasses import replace

import numpy as np

from cropmap.arrays import Array, rows_by_key
from cropmap.features.catalogue import Catalogue
from cropmap.features.feature_set import FeatureSet
from cropmap.learners.training_set import features_at
from cropmap.model.evidence import PERCENTILES, Evidence, ImportanceMeasure, Signatures
from cropmap.model.familiar import Familiarity
from cropmap.model.model import CrossValidation, Model
from cropmap.scene.bands import GRADIENTS
from cropmap.tiles.runner import Runner
from cropmap.training.dataset import Dataset
from cropmap.validation.metrics import Accuracy

_INDICES_SHOWN = ("ndvi", "ndre", "lswi", "ngrdi")


def gather_evidence(model: Model, dataset: Dataset, accuracy: Accuracy, quick: bool, runner: Runner) -> Evidence:
    """For a validated model."""
    assert model.validation
    scene = replace(dataset.scene, bands=model.imagery.bands)
    bands = [band for band in scene.bands if band not in GRADIENTS] or list(scene.bands)
    # With an offset in doubt, the map is sound but the indices' values are not.
    indices = [] if scene.unsure_of_offset else Catalogue(scene).available(_INDICES_SHOWN)
    indices = [index for index in indices if index not in bands]
    table = features_at(scene, FeatureSet.of_layers(scene.bands, bands + indices), dataset.samples, runner)
    percentiles = {
        name: np.percentile(table[:, rows], PERCENTILES, axis=1).tolist()
        for name, rows in zip(dataset.class_names, rows_by_key(dataset.samples.classes), strict=True)
    }
    band_positions = [scene.bands.index(band) for band in bands]
    importance, measure = _importance(model, model.validation)
    return Evidence(
        labels=dataset.labels.name,
        quick=quick,
        accuracy=accuracy,
        ranking=model.validation.scores if model.recipe.members[0].name else [],
        signatures=Signatures(bands=bands, indices=indices, classes=percentiles),
        importance=importance,
        importance_measure=measure,
        tuning=[curve for fitted in model.blend.members for curve in fitted.curves],
        notes=list(dataset.notes),
        familiarity=Familiarity.fit(table[: len(bands)], band_positions, _fold_or_field(dataset)),
    )


def _fold_or_field(dataset: Dataset) -> Array:
    """Each sample's fold. A field that is never held out counts as a fold of its own."""
    numbers = dataset.samples.fields + len(dataset.folds)
    rows, fold_of_row = dataset.held_out(len(dataset.folds))
    numbers[rows] = fold_of_row
    return numbers


def _importance(model: Model, validation: CrossValidation) -> tuple[dict[str, float], ImportanceMeasure]:
    """A single learner's own measure, or else the members' losses on held-out labels, by their weights."""
    first = model.blend.members[0]
    if not model.recipe.is_blend and first.classifier.findings.importance is not None:
        return dict(first.importance), "mean decrease in accuracy"
    folds_by_member = [
        folds for folds, weight in zip(validation.members, validation.finish.weights, strict=True) if weight
    ]
    losses: dict[str, float] = {}
    for final, folds, weight in zip(model.blend.members, folds_by_member, model.blend.finish.weights, strict=True):
        if folds and final.classifier.findings.importance is None:
            for source in dict.fromkeys(final.features.importance_units):
                loss = float(np.mean([fitted.importance.get(source, 0) for fitted in folds]))
                losses[source] = losses.get(source, 0) + weight * loss
    return losses, "held-out probability"
