"""Feature selection as a step of a recipe."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from cropmap.arrays import Array, rows_by_key
from cropmap.learners.training_set import TrainingSet
from cropmap.settings import Settings

_MOST_SAMPLES = 5000
_VALIDATION_TREES = 30


class Selection(Settings):
    selector: Literal["none", "oob", "cfs", "mi", "rf-rfe"] = Field(
        default="none", description="Ranks the features: oob, cfs, mi or rf-rfe."
    )
    count: int = Field(
        default=0, ge=0, description="How many to keep; 0 takes the number, up to 35, with the best kappa."
    )
    selector_trees: int = Field(default=100, ge=1, le=10_000, description="Trees in the forests of oob and rf-rfe.")

    def for_validation(self) -> "Selection":
        return self.model_copy(update={"selector_trees": min(self.selector_trees, _VALIDATION_TREES)})

    def select(self, data: TrainingSet, rows: Array, seed: int) -> Array:
        """The columns to keep, judged on these rows only, from best to worst."""
        from cropmap.learners.selectors import SELECTORS

        selector = SELECTORS[self.selector](self.count, self.selector_trees, seed)
        selector.fit_training_set(thinned(data, rows))
        return selector.order_[: selector.count_]


def thinned(data: TrainingSet, rows: Array, renumber: bool = True) -> TrainingSet:
    """Enough of these rows to rank features or fit a head by, with every class that they have."""
    classes = rows_by_key(data.samples.classes[rows])
    steps = [-(-len(own) * len(classes) // _MOST_SAMPLES) if len(rows) > _MOST_SAMPLES else 1 for own in classes]
    kept = rows[np.concatenate([own[::step] for own, step in zip(classes, steps, strict=True)])]
    samples = data.samples[kept]
    places = np.unique(samples.classes, return_inverse=True)[1]
    samples = replace(
        samples, classes=places if renumber else samples.classes, weights=samples.weights * np.array(steps)[places]
    )
    return TrainingSet(samples, data.table.take(kept, axis=1), data.surroundings)
