"""The evidence for a model: how well it does, where that holds, and what it looks at."""

from typing import Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from cropmap.model.familiar import Familiarity
from cropmap.settings import Settings
from cropmap.validation.curves import Curve
from cropmap.validation.metrics import Accuracy

PERCENTILES = (5, 25, 50, 75, 95)

ImportanceMeasure = Literal["held-out probability", "mean decrease in accuracy"]


class Signatures(Settings):
    bands: list[str]
    indices: list[str]
    classes: dict[str, list[list[float]]] = Field(min_length=1)
    """Each class's PERCENTILES, each over the bands and then the indices."""

    @model_validator(mode="after")
    def _is_rectangular(self) -> Self:
        shape = len(PERCENTILES), len(self.bands) + len(self.indices)
        if any(np.shape(rows) != shape for rows in self.classes.values()):
            raise ValueError("its signatures do not fit its bands")
        return self


class MemberScore(Settings):
    name: str
    description: str
    macro_f1: float | None
    weight: float


class Evidence(Settings):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    labels: str
    quick: bool
    """Whether the model was fitted with the smaller effort of a first look."""
    accuracy: Accuracy
    ranking: list[MemberScore]
    signatures: Signatures
    importance: dict[str, float]
    importance_measure: ImportanceMeasure
    tuning: list[Curve]
    notes: list[str]
    familiarity: Familiarity = Field(exclude=True)
    """Saved among the arrays."""
