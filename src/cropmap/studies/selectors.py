"""Compares the feature selectors by the curve of kappa against subset size."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.selection import thinned
from cropmap.learners.selectors import SELECTORS, best_count, kappas, subset_confusions
from cropmap.recipes.selection import Selection
from cropmap.tiles.runner import Runner
from cropmap.units.examples import Examples
from cropmap.validation.folds import Fold


@dataclass(frozen=True)
class SelectorResult:
    name: str
    ranking: tuple[str, ...]
    """From best to worst, on all the labels."""
    kappas: tuple[float, ...]
    """On held-out labels, for the first feature, the first two, and so on."""
    spreads: tuple[float, ...]
    """Their standard deviations over the folds."""
    count: int

    @property
    def kappa(self) -> float:
        return self.kappas[self.count - 1]

    @property
    def spread(self) -> float:
        return self.spreads[self.count - 1]

    @property
    def features(self) -> tuple[str, ...]:
        return self.ranking[: self.count]


def compare_selectors(
    examples: Examples, folds: Sequence[Fold], selection: Selection, seed: int, runner: Runner
) -> list[SelectorResult]:
    """The best comes first. Each fold ranks anew without its own labels, so that the curves owe nothing to them."""

    def run(job: tuple[str, Fold | None]) -> Array:
        """The order of the features on all the labels, or a fold's confusion matrices."""
        name, fold = job
        rows = examples.rows_of(fold)
        trees = (selection.for_validation() if fold else selection).selector_trees
        order = SELECTORS[name](None, trees, seed).rank(thinned(examples.data, rows.training))
        return subset_confusions(examples.data, rows, order, seed) if fold else order

    # The slowest first, so that no core waits for it at the end.
    selector_names = list(reversed(SELECTORS))
    jobs = list(itertools.product(selector_names, [None, *folds]))
    answers = iter(list(runner.map("Comparing selectors", run, jobs)))
    feature_names = examples.features.names
    results = []
    for name in selector_names:
        order = next(answers)
        matrices_by_fold = [next(answers) for _ in folds]
        curve = kappas(np.sum(matrices_by_fold, axis=0))
        spreads = np.std([kappas(matrices) for matrices in matrices_by_fold], axis=0)
        ranking = tuple(feature_names[position] for position in order)
        results.append(SelectorResult(name, ranking, tuple(curve.tolist()), tuple(spreads.tolist()), best_count(curve)))
    return sorted(results, key=lambda result: (-round(result.kappa, 3), result.count))
