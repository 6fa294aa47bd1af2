"""Chooses the weights, the smoothing and the calibration on held-out labels. Few fields sway it little."""

import numpy as np
import scipy

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.model.finish import Finish
from cropmap.model.mixing import mixed
from cropmap.recipes.recipe import Recipe
from cropmap.training.dataset import Dataset
from cropmap.validation.calibration import fit_calibration
from cropmap.validation.metrics import class_f1, confusion, macro_f1

# A typical class has few fields up to the first number, and many from the second.
_FEW_FIELDS = 3
_MANY_FIELDS = 12
# The pull of the weights towards the members' trust, divided by the number of held-out groups.
_PULL_WITH_MANY_FIELDS = 15
# Holding out one of few fields also skews the test against learners that weigh classes by size.
_PULL_WITH_FEW_FIELDS = 60
# The lead in macro F1 that another radius needs over the usual one, divided by the root of the held-out groups.
_LEAD = 0.1
# Points say nothing about the size of fields, so smoothing is taken to reach at least this far.
_LEAST_USUAL_RADIUS = 3
# A class with this many fields counts half as much as one with very many.
_HALF_WEIGHT_FIELDS = 10
# A lighter member is not worth its time.
_LIGHTEST = 0.1
# A class's share is corrected from the first of these skills of the map beyond chance, and fully from the second.
_SKILLS = (0.5, 0.7)
# The same for the class's own F1.
_CLASS_SCORES = (0.75, 0.9)
# How much more the weights' sum of 1 counts than the rest of the fit.
_SUM_WEIGHT = 100


def untested_finish(dataset: Dataset, recipe: Recipe, edges: dict[str, float]) -> Finish:
    """The choice before any label is held out."""
    class_count = len(dataset.legend_positions)
    plenty = _plenty(dataset)
    trust = np.array([member.trust for member in recipe.members]) @ [1 - plenty, plenty] + 1e-9
    label_sizes = np.bincount(dataset.samples.fields, dataset.samples.weights)
    half_a_label = max(np.median(label_sizes[label_sizes > 0]) ** 0.5 / 2, _LEAST_USUAL_RADIUS)
    radius = min(recipe.edge_radii, key=lambda radius: abs(radius - half_a_label))
    return Finish(
        weights=(trust / trust.sum()).tolist(),
        edge_radius=radius,
        edges=edges if radius else {},
        temperature=1,
        biases=[0] * class_count,
        corrections=[0] * class_count,
        rarest=1 / class_count,
    )


def choose_finish(dataset: Dataset, recipe: Recipe, edges: dict[str, float], rows: Array, layers: Array) -> Finish:
    """`layers` are the (radii, members, classes, samples) probabilities of these held-out rows of the dataset."""
    tested = dataset.samples[rows]
    untested = untested_finish(dataset, recipe, edges)
    rarest = 1 / (len(np.unique(tested.fields)) + len(dataset.legend_positions))
    if len(np.unique(tested.classes)) < 2:
        return untested.model_copy(update={"rarest": rarest})
    plenty = _plenty(dataset)
    group_count = len(np.unique(dataset.groups[rows]))
    layers_by_radius = dict(zip(recipe.edge_radii, layers, strict=True))

    weights = untested.weights
    if recipe.is_blend:
        pull = float(np.interp(plenty, (0, 1), (_PULL_WITH_FEW_FIELDS, _PULL_WITH_MANY_FIELDS))) / group_count
        weights = _best_weights(layers_by_radius[untested.edge_radius], tested, np.array(weights), pull).tolist()

    mixes = {radius: mixed(by_member, weights) for radius, by_member in layers_by_radius.items()}
    scores = {radius: score(probabilities, tested) for radius, probabilities in mixes.items()}
    scores[untested.edge_radius] += _LEAD / group_count**0.5
    radius = max(scores, key=scores.__getitem__)

    corrections = np.zeros(len(dataset.legend_positions))
    if recipe.proportions:
        corrections = plenty * _distinctness(mixes[radius], tested)
    temperature, biases = 1.0, np.zeros(len(dataset.legend_positions))
    if recipe.calibrate or corrections.any():
        temperature, biases = fit_calibration(mixes[radius], tested.classes, tested.fields, bool(corrections.any()))
    return Finish(
        weights=weights,
        edge_radius=radius,
        edges=edges if radius else {},
        temperature=temperature,
        biases=biases.tolist(),
        corrections=corrections.tolist(),
        rarest=rarest,
    )


def score(probabilities: Array, tested: Samples) -> float:
    return macro_f1(_confusion(probabilities, tested)) or 0


def _confusion(probabilities: Array, tested: Samples) -> Array:
    return confusion(tested.classes, probabilities.argmax(axis=0), tested.weights, len(probabilities))


def _plenty(dataset: Dataset) -> float:
    """From 0 where a typical class has few fields to 1 where it has many."""
    typical = np.median([count.fields for count in dataset.census.classes if count.fields])
    return float(np.clip(np.log(typical / _FEW_FIELDS) / np.log(_MANY_FIELDS / _FEW_FIELDS), 0, 1))


def _distinctness(probabilities: Array, tested: Samples) -> Array:
    """From 0 for a class that is much confused with others to 1 for one that stands apart."""
    matrix = _confusion(probabilities, tested)
    scores = class_f1(matrix)
    present = matrix.any(axis=1)
    chance = 1 / present.sum()
    skill = (scores[present].mean() - chance) / (1 - chance)
    return np.maximum(np.interp(skill, _SKILLS, (0, 1)), np.interp(scores, _CLASS_SCORES, (0, 1)))


def _best_weights(by_member: Array, tested: Samples, prior: Array, pull: float) -> Array:
    """The least squared error over all the classes, which is far steadier than a count of hits."""
    member_count, class_count, _ = by_member.shape
    fields = tested.fields_per_class(class_count)
    class_weights = fields / (fields + _HALF_WEIGHT_FIELDS)
    sample_weights = class_weights[tested.classes] / np.bincount(tested.classes)[tested.classes]
    truth = np.eye(class_count)[tested.classes].T
    errors = ((by_member - truth) * np.sqrt(sample_weights / sample_weights.sum())).reshape(member_count, -1)
    # A square matrix that gives any weights the same squared error as all the samples do.
    squares, axes = np.linalg.eigh(errors @ errors.T)
    equations = np.vstack(
        [np.sqrt(squares.clip(0))[:, None] * axes.T, pull**0.5 * np.eye(member_count), [_SUM_WEIGHT] * member_count]
    )
    targets = np.concatenate([np.zeros(member_count), pull**0.5 * prior, [_SUM_WEIGHT]])
    weights, _ = scipy.optimize.nnls(equations, targets)
    weights[weights < min(_LIGHTEST, weights.max())] = 0
    return weights / weights.sum()
