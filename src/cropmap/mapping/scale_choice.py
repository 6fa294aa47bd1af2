"""Chooses among segmentation scales by how well their objects are classified, on training labels only."""

import itertools
from collections.abc import Sequence

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.learners.forest import Forest
from cropmap.learners.subsets import fit_subset
from cropmap.mapping.examples import Examples
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Fold
from cropmap.validation.metrics import confusion, macro_f1

_SCOUT = Forest(trees=12, thresholds="random", features_per_split=0.2, max_bag=2000)
_MOST_FOLDS_ASKED = 5
# Labels are drawn inside fields and so cannot show objects that spill over a border. A near tie goes to the finer.
_TIE = 0.01


def score_scales(
    levels: Sequence[Examples], samples: Samples, folds: Sequence[Fold], seed: int, runner: Runner
) -> Array:
    """Macro F1 by area, (1 + folds, levels): for the final model, and for each fold without any of its own labels."""
    count, classes = len(folds), samples.classes.max() + 1
    # A model that leaves out two folds is tested on each of them for the other. Row 0 leaves out none besides.
    asked = [[(fold, fold) for fold in range(min(count, _MOST_FOLDS_ASKED))]]
    asked += [[(own, (own + step) % count) for step in range(1, min(count, _MOST_FOLDS_ASKED))] for own in range(count)]
    pairs = sorted({(min(pair), max(pair)) for row in asked for pair in row})

    def test(trial: tuple[int, tuple[int, int]]) -> dict[tuple[int, int, int], Array]:
        level, (first, second) = trial
        examples, one, other = levels[level], folds[first], folds[second]
        both = Fold(np.intersect1d(one.training, other.training), np.union1d(one.held_out, other.held_out))
        classifier = fit_subset(_SCOUT, examples.data, examples.rows_of(both).training, seed, lambda _: None)
        mapped = classifier.predict_samples(examples.data, np.arange(len(examples.usable))).argmax(axis=0)
        return {
            (level, own, tested): confusion(
                samples.classes[rows], mapped[examples.of_sample[rows]], samples.weights[rows], classes
            )
            for own, tested in {(first, second), (second, first)}
            for rows in [folds[tested].held_out]
        }

    matrices: dict[tuple[int, int, int], Array] = {}
    for found in runner.map("Comparing scales", test, list(itertools.product(range(len(levels)), pairs))):
        matrices |= found
    return np.array(
        [
            [macro_f1(np.sum([matrices[level, *pair] for pair in row], axis=0)) or 0 for level in range(len(levels))]
            for row in asked
        ]
    )


def best_levels(scores: Array) -> list[int]:
    return (scores >= scores.max(axis=1, keepdims=True) - _TIE).argmax(axis=1).tolist()
