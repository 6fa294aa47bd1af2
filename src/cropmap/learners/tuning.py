"""Tunes a learner's settings on fields that are set aside from its training rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.base import DEFAULT_WORKPLACE, Classifier, Tick, Workplace, ignore_progress
from cropmap.learners.fitting import fit_classifier
from cropmap.learners.searching import SEARCHES
from cropmap.learners.selection import thinned
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.learners import Learner
from cropmap.recipes.space import Dimension, learner_at
from cropmap.recipes.tuning import Tuning
from cropmap.validation.curves import Curve
from cropmap.validation.folds import Fold
from cropmap.validation.metrics import confusion, macro_f1, macro_precision

_HEAD = "head."
# One field in this many scores the candidates.
_SET_ASIDE = 5
_OBJECTIVES = {"macro-f1": macro_f1, "macro-precision": macro_precision}
# A few hundred samples give many ties, which the probabilities can break.
_TIE_BREAK = 0.01


def tune(
    tuning: Tuning,
    learner: Learner,
    data: TrainingSet,
    rows: Array,
    seed: int,
    tick: Tick = ignore_progress,
    workplace: Workplace = DEFAULT_WORKPLACE,
) -> tuple[Learner, list[Curve]]:
    """The learner with the best settings, and the course of each search. Only these rows are looked at."""
    fold = Fold(*data.set_aside(rows, _SET_ASIDE, seed))
    if not len(fold.held_out):
        return learner, []
    dimensions = [Dimension.parse(text) for text in tuning.space]
    body_dimensions = [dimension for dimension in dimensions if not dimension.key.startswith(_HEAD)]
    head_dimensions = [dimension for dimension in dimensions if dimension.key.startswith(_HEAD)]

    def stay_at_start(share: float) -> None:
        """Trials show no progress, but still tick, because a tick is where a fit can be cancelled."""
        tick(0)

    def fit_body(candidate: Learner) -> Classifier:
        shortened = candidate.changed(tuning.trial).without_head()
        return fit_classifier(shortened, data, fold.training, seed, stay_at_start, workplace)

    curves = []
    body = None
    if body_dimensions and tuning.evaluations:
        learner, body, curve = _search(
            tuning, learner, body_dimensions, budget=tuning.evaluations, fit=fit_body, data=data, fold=fold, seed=seed
        )
        curves.append(curve)
    if head_dimensions and tuning.head_evaluations:
        embedded, head_fold = _embedded(body or fit_body(learner), data, fold)

        def fit_head(candidate: Learner) -> Classifier:
            head = candidate.value_of("head")
            return fit_classifier(head, embedded, head_fold.training, seed, stay_at_start, workplace)

        learner, _, curve = _search(
            tuning,
            learner,
            head_dimensions,
            budget=tuning.head_evaluations,
            fit=fit_head,
            data=embedded,
            fold=head_fold,
            seed=seed,
        )
        curves.append(curve)
    return learner, curves


def _embedded(network: Classifier, data: TrainingSet, fold: Fold) -> tuple[TrainingSet, Fold]:
    """What a head sees of both sides of the fold, and the same fold in the rows of that table."""
    sides = []
    for rows in (fold.training, fold.held_out):
        side = thinned(data, rows, renumber=False)
        sides.append(replace(side, table=network.embed_samples(side)))
    embedded = TrainingSet.joined(sides)
    embedded_rows = np.arange(len(embedded.samples))
    training_count = len(sides[0].samples)
    return embedded, Fold(embedded_rows[:training_count], embedded_rows[training_count:])


def _search(
    tuning: Tuning,
    learner: Learner,
    dimensions: Sequence[Dimension],
    *,
    budget: int,
    fit: Callable[[Learner], Classifier],
    data: TrainingSet,
    fold: Fold,
    seed: int,
) -> tuple[Learner, Classifier, Curve]:
    """The best candidate, its classifier, and the course of the search."""
    scores: list[float] = []
    # Nearby points round to the same settings, which are fitted only once.
    ratings: dict[str, tuple[float, float]] = {}
    best_merit = -1.0
    best: tuple[Learner, Classifier, int] | None = None

    def cost(point: Array) -> float:
        nonlocal best, best_merit
        candidate = learner_at(learner, dimensions, point.tolist())
        settings = ", ".join(f"{dimension.key} = {candidate.value_of(dimension.key)!r}" for dimension in dimensions)
        if settings not in ratings:
            classifier = fit(candidate)
            score, merit = _rate(classifier, data, fold.held_out, tuning.objective)
            ratings[settings] = score, merit
            if merit > best_merit:
                best_merit = merit
                best = candidate, classifier, len(scores) + 1
        score, merit = ratings[settings]
        scores.append(score)
        return -merit

    # The recipe's settings go first. The box is centred because the predators drift towards the origin.
    start = np.array([dimension.position_of(learner.value_of(dimension.key)) for dimension in dimensions])
    corner = np.ones(len(dimensions))
    search = SEARCHES[tuning.tuner]
    search(cost, low=-corner, high=corner, evaluations=budget, rng=np.random.default_rng(seed), start=start)
    assert best is not None
    chosen, classifier, evaluation = best
    choice = ", ".join(f"{dimension.key} = {chosen.value_of(dimension.key)}" for dimension in dimensions)
    curve = Curve(
        x_title="Evaluations",
        y_title=f"Best {tuning.objective} so far",
        x=list(range(1, len(scores) + 1)),
        y=np.maximum.accumulate(scores).tolist(),
        marks=[evaluation],
        caption=f"The {tuning.tuner} search, scored on fields set aside from the training labels, chose {choice}.",
    )
    return chosen, classifier, curve


def _rate(classifier: Classifier, data: TrainingSet, rows: Array, objective: str) -> tuple[float, float]:
    """The objective's score on these rows, and a merit, which is the score with its ties broken."""
    samples = data.samples[rows]
    probabilities = classifier.predict_samples(data, rows)
    matrix = confusion(samples.classes, probabilities.argmax(axis=0), samples.weights, data.class_count)
    score = _OBJECTIVES[objective](matrix) or 0
    of_true_class = probabilities[samples.classes, np.arange(len(samples))]
    return score, score + _TIE_BREAK * float(of_true_class.mean())
