"""Chooses among segmentation scales by how well their objects are classified, on training labels only."""

import itertools
from collections.abc import Sequence

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.learners.fitting import fit_classifier
from cropmap.recipes.learners import Forest
from cropmap.tiles.runner import Runner
from cropmap.units.examples import Examples
from cropmap.validation.folds import Fold
from cropmap.validation.metrics import confusion, macro_f1

_MOST_FOLDS_TESTED = 5
# Labels are drawn inside fields and so cannot show objects that spill over a border. A near tie goes to the finer.
_TIE = 0.01

FoldPair = tuple[int, int]
"""The fold that chooses, whose labels play no part, and the fold that it tests on."""


def score_scales(
    levels: Sequence[Examples], samples: Samples, folds: Sequence[Fold], seed: int, runner: Runner
) -> Array:
    """Macro F1 by area, (1 + folds, levels): for the final model, and for each fold without any of its own labels."""
    scout = Forest(trees=12, thresholds="random", features_per_split=0.2, max_bag=2000)
    class_count = samples.classes.max() + 1
    pairs_by_row = _fold_pairs(len(folds))
    # One forest that leaves out two folds serves each of them as a test on the other.
    left_out_pairs = sorted({(min(pair), max(pair)) for pairs in pairs_by_row for pair in pairs})

    def test(job: tuple[int, FoldPair]) -> dict[tuple[int, FoldPair], Array]:
        level, (first, second) = job
        examples = levels[level]
        training = np.intersect1d(folds[first].training, folds[second].training)
        held_out = np.union1d(folds[first].held_out, folds[second].held_out)
        classifier = fit_classifier(scout, examples.data, examples.rows_of(Fold(training, held_out)).training, seed)
        class_of_row = classifier.predict_samples(examples.data, np.arange(len(examples.usable))).argmax(axis=0)
        matrices = {}
        for choosing, tested in ((first, second), (second, first)):
            rows = folds[tested].held_out
            mapped = class_of_row[examples.row_of_sample[rows]]
            matrices[level, (choosing, tested)] = confusion(
                samples.classes[rows], mapped, samples.weights[rows], class_count
            )
        return matrices

    matrices: dict[tuple[int, FoldPair], Array] = {}
    for of_job in runner.map("Comparing scales", test, list(itertools.product(range(len(levels)), left_out_pairs))):
        matrices |= of_job
    scores = np.zeros((len(pairs_by_row), len(levels)))
    for (row, pairs), level in itertools.product(enumerate(pairs_by_row), range(len(levels))):
        scores[row, level] = macro_f1(np.sum([matrices[level, pair] for pair in pairs], axis=0)) or 0
    return scores


def best_levels(scores: Array) -> list[int]:
    return (scores >= scores.max(axis=1, keepdims=True) - _TIE).argmax(axis=1).tolist()


def _fold_pairs(count: int) -> list[list[FoldPair]]:
    """For the final model, which leaves out only the fold that is tested, and then for each fold."""
    tested_count = min(count, _MOST_FOLDS_TESTED)
    for_final = [(fold, fold) for fold in range(tested_count)]
    for_folds = [[(fold, (fold + step) % count) for step in range(1, tested_count)] for fold in range(count)]
    return [for_final, *for_folds]
