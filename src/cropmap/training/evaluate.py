"""Measures a model on what it has not seen: held-out folds, or the user's test labels."""

from dataclasses import replace

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.legend import positions_in
from cropmap.labels.samples import Samples
from cropmap.model.map import Map
from cropmap.model.model import CrossValidation, Model
from cropmap.objects.zones import Zones
from cropmap.training.dataset import Dataset
from cropmap.training.split_wording import describe_split
from cropmap.training.test_set import TestSet
from cropmap.units.mapper import Mapper, probabilities_at
from cropmap.units.probabilities import NO_CLASS, most_probable
from cropmap.validation.metrics import Validation
from cropmap.validation.proportions import Proportions
from cropmap.validation.scoring import Evaluation, accuracy_of, with_unknown_last

_BY_THE_MAP = "Each class counts by its share of the map, whatever its share of the labels."
BY_THE_CHIP = "Every chip counts once."


def evaluate(model: Model, dataset: Dataset, training_map: Map) -> Evaluation:
    """For a validated model. `training_map` is its map of the dataset's scene, whose work is so shared."""
    assert model.validation
    if dataset.test:
        evaluation = _on_test_set(dataset, dataset.test, training_map)
    else:
        evaluation = _on_folds(dataset, model.validation, mapped_proportions(model, training_map))
    if model.chips:
        evaluation.accuracy.weighting = BY_THE_CHIP
    return evaluation


def evaluate_chips(model: Model, reference: Samples, probabilities: Array, validation: Validation) -> Evaluation:
    """For chips whose classes are positions in the model's legend."""
    mapped = np.array(model.legend_positions)[probabilities.argmax(axis=0)]
    accuracy = accuracy_of(reference, mapped, reference.fields, model.legend, validation)
    accuracy.weighting = BY_THE_CHIP
    return Evaluation(accuracy, reference, probabilities)


def evaluate_training_chips(model: Model, dataset: Dataset, training_map: Map) -> Evaluation:
    samples = dataset.samples
    probabilities = _classify(training_map, training_map.working_mapper, samples)
    validation = Validation(method="training data", description="The model on the very chips that it learnt from.")
    return evaluate_chips(
        model, replace(samples, classes=dataset.legend_positions[samples.classes]), probabilities, validation
    )


def mapped_proportions(model: Model, training_map: Map) -> Proportions | None:
    """The classes' shares of the scene, where the recipe asks for them, even if they correct nothing."""
    if not model.recipe.proportions:
        return None
    mapper = training_map.working_mapper
    return mapper.proportions or mapper.finish.survey(training_map.working_scene, mapper.inner, training_map.runner)


def _classify(training_map: Map, mapper: Mapper, samples: Samples) -> Array:
    scene = training_map.working_scene
    return probabilities_at(scene, [mapper], samples, len(training_map.legend_positions), training_map.runner)


def _on_folds(dataset: Dataset, cross_validation: CrossValidation, proportions: Proportions | None) -> Evaluation:
    probabilities = cross_validation.probabilities(proportions)
    outputs, _ = most_probable(probabilities)
    classified = outputs != NO_CLASS
    rows = cross_validation.rows[classified]
    tested = dataset.samples[rows]
    reference = replace(tested, classes=dataset.legend_positions[tested.classes])
    mapped = dataset.legend_positions[outputs[classified]]
    groups = dataset.groups[rows]
    legend = dataset.labels.legend
    validation = describe_split(dataset, len(cross_validation.blends))
    accuracy = accuracy_of(reference, mapped, groups, legend, validation)
    if proportions and len(rows):
        weighted = replace(reference, weights=_weights_by_the_map(tested, proportions.shares))
        by_the_map = accuracy_of(weighted, mapped, groups, legend, validation)
        accuracy = by_the_map.model_copy(update={"as_labelled": accuracy, "weighting": _BY_THE_MAP})
    return Evaluation(accuracy, reference, probabilities[:, classified])


def _weights_by_the_map(tested: Samples, shares: Array) -> Array:
    """Weights with the same sum, under which each class has its share of the map."""
    labelled = np.bincount(tested.classes, tested.weights, len(shares))
    factors = shares / np.maximum(labelled, 1e-9) * labelled.sum() / shares[labelled > 0].sum()
    return tested.weights * factors[tested.classes]


def _on_test_set(dataset: Dataset, test: TestSet, training_map: Map) -> Evaluation:
    def tested_zones(zones: Zones) -> Array:
        return np.unique(zones.at(test.samples.rows, test.samples.cols))

    blend = training_map.blend
    if blend.finish.looks_around:
        mapper = training_map.working_mapper
    else:
        mapper = blend.mapper(training_map.working_scene, training_map.runner, training_map.parcels, tested_zones)
    probabilities = _classify(training_map, mapper, test.samples)
    outputs, _ = most_probable(probabilities)
    classified = outputs != NO_CLASS
    samples = test.samples[classified]
    if not len(samples):
        raise CropmapError(f"No label of {test.labels.name} lies in a parcel, so it cannot test anything.")

    legend = dataset.labels.legend
    names = [map_class.name for map_class in test.labels.legend]
    positions, unknown_classes = with_unknown_last(positions_in(legend, names), names, legend)
    cautions = []
    if unknown_classes:
        cautions.append(f"No training label has the class {listing(unknown_classes)}, so it counts as wrong.")
    unclassified_labels = len(np.setdiff1d(test.samples.fields, samples.fields))
    if unclassified_labels:
        cautions.append(f"Left out {counted(unclassified_labels, 'label')} of {test.labels.name} outside the parcels.")
    validation = Validation(
        method="test labels",
        description=f"Measured once on {test.labels.name}, which played no part in training.",
        caution=" ".join(cautions) or None,
    )
    reference = replace(samples, classes=positions[samples.classes])
    mapped = dataset.legend_positions[outputs[classified]]
    accuracy = accuracy_of(reference, mapped, samples.fields, legend, validation, unknown_classes)
    return Evaluation(accuracy, reference, probabilities[:, classified])
