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
_TOP_FEATURES = 20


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
        by_seed = self.figures[figure]
        return float(np.std(by_seed, ddof=1)) if len(by_seed) > 1 else None

    @property
    def verdict(self) -> str:
        if self.p_value is None:
            return "best"
        return "worse" if self.p_value < _SIGNIFICANT else "within noise"

    @property
    def top_features(self) -> list[str]:
        return sorted(self.importance, key=lambda name: -self.importance[name])[:_TOP_FEATURES]


def compare(plans: Sequence[Plan], runs: Sequence[Sequence[Run]]) -> list[VariantResult]:
    """For each plan's runs. The plans of each kind of split are compared with each other, and come together."""
    results = []
    for kind in dict.fromkeys(plan.split for plan in plans):
        numbers = [number for number, plan in enumerate(plans) if plan.split == kind]
        results += _compare_on_one_split([plans[number] for number in numbers], [runs[number] for number in numbers])
    return results


def _compare_on_one_split(plans: Sequence[Plan], runs: Sequence[Sequence[Run]]) -> list[VariantResult]:
    results = [_summary(plan, of_plan) for plan, of_plan in zip(plans, runs, strict=True)]
    best = max(range(len(results)), key=lambda number: results[number].mean("macro_f1"))
    others = [number for number in range(len(results)) if number != best]
    uncorrected = {other: _paired_test(plans[best], runs[best], plans[other], runs[other]) for other in others}
    # Holm's correction: among many variants, some gap is always large by chance.
    p_value = 0.0
    for rank, other in enumerate(sorted(others, key=uncorrected.__getitem__)):
        p_value = min(max(p_value, (len(others) - rank) * uncorrected[other]), 1)
        results[other] = replace(results[other], p_value=p_value)
    return results


def _summary(plan: Plan, runs: Sequence[Run]) -> VariantResult:
    tested = plan.dataset.samples[plan.tested_rows]
    names = plan.dataset.class_names
    unstated = Validation(method="none", description="")
    figures_by_seed = []
    f1_by_seed = []
    for run in runs:
        matrix = confusion(tested.classes, np.array(run.mapped), tested.weights, len(names))
        accuracy = summarise(matrix, names, [None] * len(names), [0] * len(names), unstated)
        figures_by_seed.append(dict(accuracy) | {"macro_precision": macro_precision(matrix)})
        f1_by_seed.append([measured.f1 for measured in accuracy.classes])
    class_f1 = {
        name: None if None in scores else float(np.mean(scores))
        for name, scores in zip(names, zip(*f1_by_seed, strict=True), strict=True)
    }
    parameters, operations = plan.size or (None, None)
    return VariantResult(
        name=plan.name,
        split=plan.split,
        figures={figure: tuple(of_seed[figure] or 0.0 for of_seed in figures_by_seed) for figure in FIGURES},
        class_f1=class_f1,
        seconds=float(np.mean([run.seconds for run in runs])),
        parameters=parameters,
        operations=operations,
        importance={name: float(np.mean([run.importance.get(name, 0) for run in runs])) for name in runs[0].importance},
    )


def _paired_test(best: Plan, best_runs: Sequence[Run], other: Plan, other_runs: Sequence[Run]) -> float:
    """On the samples that both were tested on."""
    rows, in_best, in_other = np.intersect1d(best.tested_rows, other.tested_rows, return_indices=True)
    dataset = best.dataset
    tested = dataset.samples[rows]
    best_answers = np.array([run.mapped for run in best_runs])[:, in_best]
    other_answers = np.array([run.mapped for run in other_runs])[:, in_other]
    answers = [best_answers, other_answers]
    return paired_p_value(tested.classes, tested.weights, dataset.groups[rows], answers, len(dataset.legend_positions))


def paired_p_value(reference: Array, weights: Array, groups: Array, answers: Sequence[Array], classes: int) -> float:
    """For the gap in macro F1 between two (seeds, samples) answers. Both the groups and the seeds are chance."""

    def scores(by_seed: Array) -> list[float]:
        return [macro_f1(confusion(reference, mapped, weights, classes)) or 0 for mapped in by_seed]

    def resampled_scores(by_seed: Array) -> Array:
        margins = [resampled_margins(reference, mapped, weights, groups, classes) for mapped in by_seed]
        return np.mean([resampled_figures(of_seed)["macro_f1"] for of_seed in margins], axis=0)

    first, second = answers
    gap = abs(np.mean(scores(first)) - np.mean(scores(second)))
    group_freedom = len(np.unique(groups)) - len(np.unique(reference))
    if not gap or group_freedom < 1:
        return 1.0
    # The same groups are drawn for both, so what makes a field hard for everyone cancels out.
    variances = [float(np.var(resampled_scores(first) - resampled_scores(second)))]
    freedoms = [group_freedom]
    for by_seed in answers:
        if len(by_seed) > 1:
            variances.append(float(np.var(scores(by_seed), ddof=1)) / len(by_seed))
            freedoms.append(len(by_seed) - 1)
    variance = sum(variances)
    if not variance:
        return 0.0
    # Welch and Satterthwaite: two seeds say little about their own spread.
    freedom = variance**2 / (np.square(variances) / freedoms).sum()
    return float(2 * scipy.special.stdtr(freedom, -gap / math.sqrt(variance)))
