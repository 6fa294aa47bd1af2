"""A trained model: everything needed to map another image, and the evidence for how well it does."""

from dataclasses import dataclass
from datetime import date
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, model_validator

from cropmap.arrays import Array
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.legend import Legend
from cropmap.learners.base import Classifier
from cropmap.objects.feature_set import ObjectFeatures
from cropmap.objects.segmenter import Scale, Segmenter
from cropmap.recipes.recipe import Recipe
from cropmap.scene.seasons import Season
from cropmap.validation.curves import Curve
from cropmap.validation.metrics import Accuracy

FORMAT = 1


class Imagery(BaseModel):
    """What the training image was like, to check another against."""

    files: list[str]
    options: dict[str, str]
    """How the user asked for it to be read."""
    is_reflectance: bool
    unsure_of_offset: bool
    ranges: dict[str, tuple[float, float, float]]
    pixel_size: tuple[PositiveFloat, PositiveFloat] | None
    band_count: int
    transform: tuple[float, float, float, float, float, float]
    fingerprint: str
    """With the transform, enough to find the labels again on the very same image."""
    days: tuple[date, ...]
    season: Season | None


class Signatures(BaseModel):
    bands: list[str]
    indices: list[str]
    classes: dict[str, list[list[float]]] = Field(min_length=1)
    """Each class's percentiles 5, 25, 50, 75 and 95, each over the bands and then the indices."""

    @model_validator(mode="after")
    def _is_rectangular(self) -> Self:
        if any(np.shape(rows) != (5, len(self.bands) + len(self.indices)) for rows in self.classes.values()):
            raise ValueError("its signatures do not fit its bands")
        return self


class Evidence(BaseModel):
    labels: str
    accuracy: Accuracy
    signatures: Signatures
    importance: dict[str, float]
    importance_measure: Literal["held-out probability", "mean decrease in accuracy"]
    tuning: list[Curve]
    notes: list[str]


class Candidate(BaseModel):
    scale: float
    objects: int
    mean_size: float
    johnson_score: float | None
    macro_f1: float | None


class Objects(BaseModel):
    """How to segment an image for this model, and how the scale was chosen."""

    segmenter: Segmenter
    scale: Scale
    ceiling: Scale
    """The scale up to which the hierarchy was merged before it was cut."""
    candidates: list[Candidate]
    curves: list[Curve]


class Manifest(BaseModel):
    format: Literal[1] = 1
    recipe: Recipe
    seed: int
    quick: bool
    features: FeatureSet | ObjectFeatures = Field(discriminator="kind")
    feature_definitions: int
    objects: Objects | None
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
        if (self.recipe.unit == "pixel", self.recipe.segments) != (self.features.kind == "pixels", bool(self.objects)):
            raise ValueError("its features or objects are not those of its recipe")
        if self.objects and not set(self.objects.segmenter.bands) <= set(self.features.bands):
            raise ValueError("it segments bands that it does not read")
        return self

    @property
    def depends_on_pixel_size(self) -> bool:
        if isinstance(self.features, ObjectFeatures):
            return bool(self.objects or self.features.greys or self.features.geometry)
        return bool(self.objects or self.features.halo or self.recipe.learner.halo)


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    classifier: Classifier
    anchors: Array
    """Row, column and class of one pixel in each training label."""
