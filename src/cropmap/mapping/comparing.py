"""Compares the feature selectors by the curve of kappa against subset size."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.selection import Selection, thinned
from cropmap.learners.selectors import SELECTORS, best_count, kappas, subset_confusions
from cropmap.mapping.examples import Examples
from cropmap.tiles.runner import Runner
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
    def features(self) -> tuple[str, ...]:
        return self.ranking[: self.count]


def compare_selectors(
    examples: Examples, names: Sequence[str], folds: Sequence[Fold], settings: Selection, seed: int, runner: Runner
) -> list[SelectorResult]:
    """The best comes first. Each fold ranks anew without its own labels, so that the curves owe nothing to them."""
    everything = Fold(np.arange(len(examples.of_sample)), np.arange(0))

    def trial(job: tuple[str, Fold]) -> Array:
        name, fold = job
        rows, own = examples.rows_of(fold), settings if fold is everything else settings.for_validation()
        order = SELECTORS[name](None, own.selector_trees, seed).rank(thinned(examples.data, rows.training))
        return order if fold is everything else subset_confusions(examples.data, rows, order, seed)

    # The slowest first, so that no core waits for it at the end.
    selectors = list(reversed(SELECTORS))
    found = list(runner.map("Comparing selectors", trial, list(itertools.product(selectors, [everything, *folds]))))
    results = []
    for number, name in enumerate(selectors):
        order, *matrices = found[number * (1 + len(folds)) : (number + 1) * (1 + len(folds))]
        curve, spreads = kappas(np.sum(matrices, axis=0)), np.std([kappas(own) for own in matrices], axis=0)
        ranking = tuple(names[column] for column in order)
        results.append(SelectorResult(name, ranking, tuple(curve.tolist()), tuple(spreads.tolist()), best_count(curve)))
    return sorted(results, key=lambda result: (-round(result.kappa, 3), result.count))
