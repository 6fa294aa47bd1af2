"""A member: one classifier of a recipe, with its unit and its features."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from cropmap.recipes.limits import MAX_CONTEXT_RADIUS, MAX_GREY_LEVELS, MAX_TEXTURE_RADIUS
from cropmap.recipes.networks import AnyLearner
from cropmap.recipes.segmentation import Segmentation
from cropmap.recipes.selection import Selection
from cropmap.recipes.tuning import Tuning
from cropmap.settings import Named

CONDITIONS = ("coarsest_pixel", "largest_scene", "fewest_fields", "fewest_pixels")
"""The settings that say on which scenes and labels a member is tried."""


class Member(Named):
    name: str = ""
    """Empty for the one member of a recipe that lists none."""
    unit: Literal["pixel", "object", "parcel", "chip"] = Field(
        default="pixel", description="What is classified: each pixel, segmented object, parcel or chip."
    )
    features: tuple[str, ...] = Field(
        default=("bands",),
        min_length=1,
        description="Bands, indices, NAME=FORMULA or sets. For pixels: bands, spectrum, indices, differences, "
        "context, terrain, texture, multisource. For objects: S1 to S8, spectral, indices, texture, "
        "texture-directions, geometry.",
    )
    keep: tuple[str, ...] = Field(default=(), description="Of the features above, use only these; none uses all.")
    radii: tuple[Annotated[int, Field(ge=1, le=MAX_CONTEXT_RADIUS)], ...] = Field(
        default=(1, 3, 7), min_length=1, description="Radii of the context features' windows, in pixels."
    )
    texture_radius: int = Field(
        default=1, ge=1, le=MAX_TEXTURE_RADIUS, description="Radius of the texture window, in pixels."
    )
    grey_levels: int = Field(default=101, ge=2, le=MAX_GREY_LEVELS, description="Grey levels of the window texture.")
    samples_per_class: int = Field(
        default=3000, ge=1, description="About how many labelled pixels of a class to train on."
    )
    smoothing: int = Field(
        default=0, ge=0, le=32, description="Radius over which probabilities are averaged, in pixels."
    )
    pool: bool = Field(default=False, description="Average the pixels' probabilities inside segmented objects.")
    step: int = Field(
        default=1, ge=1, le=256, description="Classify one pixel in this many each way, for those around it."
    )
    learner: AnyLearner
    selection: Selection = Field(default_factory=Selection, description="Feature selection, repeated inside each fold.")
    tuning: Tuning = Field(
        default_factory=Tuning, description="A search of the learner's settings, repeated inside each fold."
    )
    segmentation: Segmentation = Field(
        default_factory=Segmentation, description="For unit = 'object', and for pool = true."
    )
    trust: tuple[NonNegativeFloat, NonNegativeFloat] = Field(
        default=(1, 1),
        description="Its weight before any test, with few fields of a class and with many; 0, 0 leaves it out.",
    )
    coarsest_pixel: float = Field(
        default=0, ge=0, description="Tried only on pixels finer than this many metres; 0 on any."
    )
    largest_scene: int = Field(default=0, ge=0, description="Tried only on scenes of up to this many pixels; 0 on any.")
    fewest_fields: int = Field(default=0, ge=0, description="Tried only with at least this many labels.")
    fewest_pixels: int = Field(default=0, ge=0, description="Tried only with at least this many labelled pixels.")

    @model_validator(mode="after")
    def _settings_fit_together(self) -> Self:
        if self.unit != "pixel" and self.pool:
            raise ValueError("pool needs unit = 'pixel'")
        if self.unit != "pixel" and self.learner.halo:
            raise ValueError(f"{self.learner.kind} needs unit = 'pixel'")
        if self.step > 1 and self.smoothing:
            raise ValueError("step and smoothing exclude each other")
        return self

    @property
    def uses_segmentation(self) -> bool:
        return self.unit == "object" or self.pool or self.learner.pixel_budget is not None
