"""Each variant's figures over the seeds, and whether its gap to the best one is more than noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from cropmap.arrays import Array
from cropmap.recipes.study import SplitKind
from cropmap.studies.planning import Plan
from cropmap.studies.running import Run
from cropmap.validation.intervals import resampled_figures, resampled_margins
from cropmap.validation.metrics import Validation, confusion, macro_f1, macro_precision, summarise

FIGURES = ("macro_f1", "overall_accuracy", "balanced_accuracy", "kappa", "macro_precision", "mean_one_vs_rest_accuracy")
_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class VariantResult:
    name: str
    split: SplitKind
    figures: dict[str, tuple[float, ...]]
    """Each figure, for each seed."""
    class_f1: dict[str, float | None]
    seconds: float
    """For one seed, on one core."""
    parameters: int | None
    operations: int | None
    importance: dict[str, float]
    p_value: float | None = None
    """Of its gap to the best variant, allowing for the number of variants; None for the best."""

    def mean(self, figure: str) -> float:
        return float(np.mean(self.figures[figure]))

    def spread(self, figure: str) -> float | None:
        return float(np.std(own, ddof=1)) if len(own := self.figures[figure]) > 1 else None

    @property
    def verdict(self) -> str:
        return "best" if self.p_value is None else "worse" if self.p_value < _SIGNIFICANT else "within noise"


def compare(plans: Sequence[Plan], runs: Sequence[Sequence[Run]]) -> list[VariantResult]:
    """For the plans of one kind of split, in their order."""
    results = [_summary(plan, own) for plan, own in zip(plans, runs, strict=True)]
    best = max(range(len(results)), key=lambda number: results[number].mean("macro_f1"))
    alone = {n: _paired_test(plans[best], runs[best], plans[n], runs[n]) for n in range(len(results)) if n != best}
    # Holm's correction: among many variants, some gap is always large by chance.
    floor = 0.0
    for rank, number in enumerate(sorted(alone, key=alone.__getitem__)):
        floor = min(max(floor, (len(alone) - rank) * alone[number]), 1)
        results[number] = replace(results[number], p_value=floor)
    return results


def _summary(plan: Plan, runs: Sequence[Run]) -> VariantResult:
    tested, names = plan.trial.samples[plan.trial.tested(plan.tested_folds)[0]], plan.trial.names
    matrices = [confusion(tested.classes, np.array(run.mapped), tested.weights, len(names)) for run in runs]
    how, count = Validation(method="none", description=""), len(names)
    found = [summarise(matrix, names, [None] * count, [0] * count, how) for matrix in matrices]
    rows = [
        dict(own) | {"macro_precision": macro_precision(matrix)} for own, matrix in zip(found, matrices, strict=True)
    ]
    scores = [[accuracy.classes[n].f1 for accuracy in found] for n in range(count)]
    return VariantResult(
        plan.name,
        plan.split,
        {figure: tuple(row[figure] or 0.0 for row in rows) for figure in FIGURES},
        {name: None if None in own else float(np.mean(np.array(own))) for name, own in zip(names, scores, strict=True)},
        float(np.mean([run.seconds for run in runs])),
        plan.size[0] if plan.size else None,
        plan.size[1] if plan.size else None,
        {name: float(np.mean([run.importance.get(name, 0) for run in runs])) for name in runs[0].importance},
    )


def _paired_test(best: Plan, best_runs: Sequence[Run], other: Plan, other_runs: Sequence[Run]) -> float:
    first, second = (plan.trial.tested(plan.tested_folds)[0] for plan in (best, other))
    rows, *places = np.intersect1d(first, second, return_indices=True)
    tested = best.trial.samples[rows]
    answers = [
        np.array([run.mapped for run in runs])[:, own]
        for runs, own in zip((best_runs, other_runs), places, strict=True)
    ]
    return paired_p_value(tested.classes, tested.weights, best.trial.groups[rows], answers, len(best.trial.trained))


def paired_p_value(reference: Array, weights: Array, groups: Array, answers: Sequence[Array], classes: int) -> float:
    """For the gap in macro F1 between two (seeds, samples) answers. Both the groups and the seeds are chance."""

    by_seed = [[macro_f1(confusion(reference, own, weights, classes)) or 0 for own in seeds] for seeds in answers]
    # The same groups are drawn for both, so what makes a field hard for everyone cancels out.
    first, second = (
        np.mean(
            [
                resampled_figures(resampled_margins(reference, own, weights, groups, classes))["macro_f1"]
                for own in seeds
            ],
            axis=0,
        )
        for seeds in answers
    )
    parts = [(float(np.var(first - second)), len(np.unique(groups)) - len(np.unique(reference)))]
    parts += [(float(np.var(own, ddof=1)) / len(own), len(own) - 1) for own in by_seed if len(own) > 1]
    variance, gap = sum(own for own, _ in parts), abs(np.mean(by_seed[0]) - np.mean(by_seed[1]))
    if not gap or parts[0][1] < 1:
        return 1.0
    if not variance:
        return 0.0
    # Welch and Satterthwaite: two seeds say little about their own spread.
    freedom = variance**2 / sum(own**2 / count for own, count in parts)
    return float(2 * scipy.special.stdtr(freedom, -gap / math.sqrt(variance)))
