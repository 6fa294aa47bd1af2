"""A trained model: everything needed to map another image, and the evidence for how well it does."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from cropmap.arrays import Array
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.legend import MAX_CLASSES, Legend
from cropmap.learners.base import Classifier
from cropmap.mapping.familiar import Familiarity
from cropmap.mapping.finish import Finish
from cropmap.objects.feature_set import ObjectFeatures
from cropmap.objects.segmenter import Scale, Segmenter
from cropmap.recipes.blend import MAX_MEMBERS, Blend
from cropmap.recipes.recipe import Part, Recipe
from cropmap.scene.seasons import Season
from cropmap.validation.curves import Curve
from cropmap.validation.metrics import Accuracy

FORMAT = 1

Measure = Literal["held-out probability", "mean decrease in accuracy"]


class Imagery(BaseModel):
    """What the training image was like, to check another against."""

    model_config = ConfigDict(allow_inf_nan=False)

    files: list[str]
    options: dict[str, str]
    """How the user asked for it to be read."""
    is_reflectance: bool
    unsure_of_offset: bool
    ranges: dict[str, tuple[float, float, float]]
    pixel_size: tuple[PositiveFloat, PositiveFloat] | None
    band_count: int
    places: dict[str, tuple[float, float, float, float, float, float]] = Field(min_length=1)
    """By each training image's fingerprint, the transform that finds its labels again."""
    days: tuple[date, ...]
    season: Season | None
    orbit: str | None = None
    """Where all its radar is of one kind of pass."""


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


class MemberTried(BaseModel):
    name: str
    description: str
    macro_f1: float | None
    weight: float


class Evidence(BaseModel):
    labels: str
    accuracy: Accuracy
    ranking: list[MemberTried]
    signatures: Signatures
    importance: dict[str, float]
    importance_measure: Measure
    tuning: list[Curve]
    notes: list[str]


class ScaleTried(BaseModel):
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
    candidates: list[ScaleTried]
    curves: list[Curve]


class MemberInfo(BaseModel):
    recipe: Part
    """With the settings that a tuner chose."""
    features: FeatureSet | ObjectFeatures = Field(discriminator="kind")

    @property
    def depends_on_pixel_size(self) -> bool:
        if isinstance(self.features, ObjectFeatures):
            return bool(self.recipe.segments or self.features.greys or self.features.geometry)
        return bool(self.recipe.segments or self.features.halo or self.recipe.learner.halo)


class ChipSize(BaseModel):
    side: int = Field(ge=1, le=255)
    original: float = Field(ge=1, le=1e5)
    """Of a usual chip, before it was resized."""


class Manifest(BaseModel):
    format: Literal[1] = 1
    recipe: Recipe | Blend
    seed: int
    quick: bool
    members: list[MemberInfo] = Field(min_length=1, max_length=MAX_MEMBERS)
    finish: Finish
    feature_definitions: int
    objects: Objects | None
    chips: ChipSize | None = None
    imagery: Imagery
    legend: Legend = Field(max_length=MAX_CLASSES)
    trained: list[int] = Field(min_length=2, max_length=MAX_CLASSES)
    """The legend position of each of the classifiers' outputs. A class with no usable label is not among them."""
    evidence: Evidence
    versions: dict[str, str]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        finish, bands = self.finish, set(self.bands)
        if not set(self.trained) <= set(range(len(self.legend))):
            raise ValueError("its classes are not in its legend")
        if (len(finish.weights), len(finish.biases)) != (len(self.members), len(self.trained)) or not all(
            finish.weights
        ):
            raise ValueError("its blend does not fit its members and classes")
        if len(finish.trust) != len(finish.biases):
            raise ValueError("its corrections do not fit its classes")
        for member in self.members:
            own = member.features
            if (member.recipe.unit == "pixel") != (own.kind == "pixels") or (
                own.kind == "pixels" and own.bands != self.bands
            ):
                raise ValueError("its features are not those of its recipe")
        if any(member.recipe.segments for member in self.members) != bool(self.objects):
            raise ValueError("its objects are not those of its recipe")
        used = {*finish.edges, *(self.objects.segmenter.bands if self.objects else ())}
        if (
            not bands
            or not used.union(*(m.features.bands for m in self.members)) <= bands
            or bool(finish.edge_radius) != bool(finish.edges)
        ):
            raise ValueError("it does not describe all of its bands")
        return self

    @property
    def bands(self) -> tuple[str, ...]:
        return tuple(self.imagery.ranges)

    @property
    def depends_on_pixel_size(self) -> bool:
        return bool(self.chips or self.finish.edge_radius) or any(own.depends_on_pixel_size for own in self.members)


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    classifiers: Sequence[Classifier]
    anchors: Array
    """Row, column and class of one pixel in each training label."""
    familiarity: Familiarity
