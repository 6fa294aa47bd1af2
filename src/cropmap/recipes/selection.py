"""The settings of feature selection."""

from typing import Literal, Self

from pydantic import Field

from cropmap.settings import Settings

# Every fold repeats the selection, so the folds rank with smaller forests.
_VALIDATION_TREES = 30


class Selection(Settings):
    """Which selector ranks the features, and how many of them are kept."""

    selector: Literal["none", "oob", "cfs", "mi", "rf-rfe"] = Field(
        default="none", description="Ranks the features: oob, cfs, mi or rf-rfe."
    )
    count: int = Field(
        default=0, ge=0, description="How many to keep; 0 takes the number, up to 35, with the best kappa."
    )
    selector_trees: int = Field(default=100, ge=1, le=10_000, description="Trees in the forests of oob and rf-rfe.")

    def for_validation(self) -> Self:
        """The selection that the folds run: the same, or a cheaper one."""
        return self.model_copy(update={"selector_trees": min(self.selector_trees, _VALIDATION_TREES)})
