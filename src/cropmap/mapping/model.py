"""A trained model: everything needed to map another image, and the evidence for how well it does."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, Field, PositiveFloat, model_validator

from cropmap.features.feature_set import FeatureSet
from cropmap.labels.legend import Legend
from cropmap.learners.base import Classifier
from cropmap.recipes.recipe import Recipe
from cropmap.validation.metrics import Accuracy

FORMAT = 1


class Imagery(BaseModel):
    """What the training image was like, to check another against."""

    files: list[str]
    options: dict[str, str]
    """How the user asked for it to be read."""
    is_reflectance: bool
    ranges: dict[str, tuple[float, float, float]]
    pixel_size: tuple[PositiveFloat, PositiveFloat] | None


class Signature(BaseModel):
    """A class's quartiles in each of the model's bands."""

    low: list[float]
    median: list[float]
    high: list[float]


class Evidence(BaseModel):
    labels: str
    accuracy: Accuracy
    signatures: dict[str, Signature]
    importance: dict[str, float]
    """Held-out probability of the right class that is lost when a band or index is scrambled."""
    notes: list[str]


class Manifest(BaseModel):
    format: Literal[1] = 1
    recipe: Recipe
    seed: int
    quick: bool
    features: FeatureSet
    feature_definitions: int
    imagery: Imagery
    legend: Legend
    trained: list[int] = Field(min_length=2)
    """The legend position of each of the classifier's outputs. A class with no usable label is not among them."""
    evidence: Evidence
    versions: dict[str, str]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not set(self.trained) <= set(range(len(self.legend))):
            raise ValueError("its classes are not in its legend")
        if not set(self.features.bands) <= set(self.imagery.ranges):
            raise ValueError("it does not describe all of its bands")
        return self


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    classifier: Classifier
