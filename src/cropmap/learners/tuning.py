"""Tunes a learner's settings on fields that are set aside from its own training rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from cropmap.arrays import Array
from cropmap.learners.base import Classifier, Learner, Tick
from cropmap.learners.searching import SEARCHES
from cropmap.learners.selection import thinned
from cropmap.learners.space import Dimension
from cropmap.learners.subsets import fit_subset
from cropmap.learners.training_set import TrainingSet
from cropmap.settings import Settings
from cropmap.validation.curves import Curve
from cropmap.validation.folds import Fold
from cropmap.validation.metrics import confusion, macro_f1, macro_precision

_HEAD = "head."
_SET_ASIDE = 5
_OBJECTIVES = {"macro-f1": macro_f1, "macro-precision": macro_precision}
# A few hundred samples give many ties, which the probabilities can break.
_TIE_BREAK = 0.01


class Tuning(Settings):
    tuner: Literal["none", "marine-predators", "random"] = Field(
        default="none", description="none, marine-predators or random."
    )
    space: tuple[str, ...] = Field(
        default=(),
        max_length=50,
        description="The learner's settings to vary, such as 'trees: 20 to 300', 'c: 0.1 to 100 log', "
        "'optimiser: adam | sgd' or 'head.width: 500 | 2000'.",
    )
    evaluations: int = Field(default=30, ge=0, le=10**6, description="Most fits of the learner.")
    head_evaluations: int = Field(
        default=60, ge=0, le=10**6, description="Most fits of a network's head, on features computed once."
    )
    objective: Literal["macro-f1", "macro-precision"] = Field(
        default="macro-f1", description="macro-f1 or macro-precision, on a fifth of the training fields."
    )
    trial: dict[str, Any] = Field(default={}, description="Settings that make the learner's trials short.")

    def check(self, learner: Learner) -> None:
        """Raises ValueError unless the learner takes every corner of the space."""
        if self.tuner == "none":
            return
        if not self.space:
            raise ValueError("a tuner needs a space, such as 'trees: 20 to 300'")
        learner.changed(self.trial)
        for dimension in map(Dimension.parse, self.space):
            if not dimension.choices and type(learner.value_of(dimension.key)) not in (int, float):
                raise ValueError(f"{dimension.key} is not a number, so list its choices with |")
            for position in np.linspace(-1, 1, 2 * len(dimension.choices) + 2):
                if _at(learner, [dimension], [position]).halo > learner.halo:
                    raise ValueError(f"set {dimension.key} to the largest value of its space, which sets the view")

    def tune(
        self, learner: Learner, data: TrainingSet, rows: Array, seed: int, tick: Tick
    ) -> tuple[Learner, list[Curve]]:
        """The learner with the best settings, and the course of each search. Only these rows are looked at."""
        fold = Fold(*data.set_aside(rows, _SET_ASIDE, seed))
        if not len(fold.held_out):
            return learner, []
        dimensions = [Dimension.parse(text) for text in self.space]
        own = [entry for entry in dimensions if self.evaluations and not entry.key.startswith(_HEAD)]
        of_head = [entry for entry in dimensions if self.head_evaluations and entry.key.startswith(_HEAD)]

        def fit_trial(candidate: Learner) -> Classifier:
            short = candidate.changed(self.trial).without_head()
            return fit_subset(short, data, fold.training, seed, lambda _: tick(0))

        curves, best = [], None
        if own:
            learner, best, curve = self._search(learner, own, self.evaluations, fit_trial, data, fold, seed)
            curves.append(curve)
        if of_head:
            network = best or fit_trial(learner)
            parts = [thinned(data, own, renumber=False) for own in (fold.training, fold.held_out)]
            embedded = TrainingSet.joined([replace(part, table=network.embed_samples(part)) for part in parts])
            inner = Fold(*np.split(np.arange(len(embedded.samples)), [len(parts[0].samples)]))

            def fit_head(candidate: Learner) -> Classifier:
                return fit_subset(candidate.value_of("head"), embedded, inner.training, seed, lambda _: tick(0))

            learner, _, curve = self._search(learner, of_head, self.head_evaluations, fit_head, embedded, inner, seed)
            curves.append(curve)
        return learner, curves

    def _search(
        self,
        learner: Learner,
        dimensions: Sequence[Dimension],
        budget: int,
        fit: Callable[[Learner], Classifier],
        data: TrainingSet,
        fold: Fold,
        seed: int,
    ) -> tuple[Learner, Classifier, Curve]:
        tested = data.samples[fold.held_out]
        scores: list[float] = []
        known: dict[str, tuple[float, float]] = {}
        leader: dict[float, tuple[Learner, Classifier, int]] = {}

        def cost(point: Array) -> float:
            candidate = _at(learner, dimensions, point.tolist())
            if (key := candidate.model_dump_json()) not in known:
                classifier = fit(candidate)
                probabilities = classifier.predict_samples(data, fold.held_out)
                matrix = confusion(tested.classes, probabilities.argmax(axis=0), tested.weights, data.class_count)
                score = _OBJECTIVES[self.objective](matrix) or 0
                merit = score + _TIE_BREAK * float(probabilities[tested.classes, np.arange(len(tested))].mean())
                known[key] = score, merit
                if merit > max(leader, default=-1):
                    leader.clear()
                    leader[merit] = candidate, classifier, len(scores) + 1
            scores.append(known[key][0])
            return -known[key][1]

        # The recipe's own settings go first. The box is centred because the predators drift towards the origin.
        start = np.array([entry.position_of(learner.value_of(entry.key)) for entry in dimensions])
        edge = np.ones(len(dimensions))
        SEARCHES[self.tuner](cost, -edge, edge, budget, np.random.default_rng(seed), start)
        ((chosen, classifier, turn),) = leader.values()
        found = ", ".join(f"{entry.key} = {chosen.value_of(entry.key)}" for entry in dimensions)
        curve = Curve(
            x_title="Evaluations",
            y_title=f"Best {self.objective} so far",
            x=list(range(1, len(scores) + 1)),
            y=np.maximum.accumulate(scores).tolist(),
            marks=[turn],
            caption=f"The {self.tuner} search, scored on fields set aside from the training labels, chose {found}.",
        )
        return chosen, classifier, curve


def _at(learner: Learner, dimensions: Sequence[Dimension], point: Sequence[float]) -> Learner:
    return learner.changed(
        {
            entry.key: entry.value_at(position, whole=_is_whole(learner, entry.key))
            for entry, position in zip(dimensions, point, strict=True)
        }
    )


def _is_whole(learner: Learner, key: str) -> bool:
    table, _, name = key.rpartition(".")
    learner.value_of(key)
    holder: Settings = learner.value_of(table) if table else learner
    return type(holder).model_fields[name].annotation is int
