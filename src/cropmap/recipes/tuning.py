"""The settings of a search for a learner's best settings."""

from typing import Any, Literal

from pydantic import Field

from cropmap.recipes.learners import Learner
from cropmap.recipes.space import Dimension, learner_at
from cropmap.settings import Settings


class Tuning(Settings):
    """Which of a learner's settings are varied, by which search, and for how long."""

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
        """Raise ValueError unless the learner takes every corner of the space."""
        if self.tuner == "none":
            return
        if not self.space:
            raise ValueError("a tuner needs a space, such as 'trees: 20 to 300'")
        learner.changed(self.trial)
        for text in self.space:
            _check_dimension(learner, Dimension.parse(text))


def _check_dimension(learner: Learner, dimension: Dimension) -> None:
    if not dimension.choices and type(learner.value_of(dimension.key)) not in (int, float):
        raise ValueError(f"{dimension.key} is not a number, so list its choices with |")
    # Enough positions to meet both ends of a range, or every choice.
    intervals = 2 * len(dimension.choices) + 1
    for step in range(intervals + 1):
        position = 2 * step / intervals - 1
        if learner_at(learner, [dimension], [position]).halo > learner.halo:
            raise ValueError(f"set {dimension.key} to the largest value of its space, which sets the view")
