"""What a recipe may say."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cropmap.features import texture
from cropmap.features.catalogue import check_kept
from cropmap.features.choosing import choose_features
from cropmap.features.feature_set import MAX_RADIUS, FeatureSet
from cropmap.learners import AnyLearner
from cropmap.learners.selection import Selection
from cropmap.learners.tuning import Tuning
from cropmap.objects.feature_set import ObjectFeatures, choose_object_features
from cropmap.objects.segmenter import Segmentation
from cropmap.recipes.printing import as_toml
from cropmap.scene.scene import Scene
from cropmap.settings import Settings

Features = FeatureSet | ObjectFeatures
EdgeRadius = Annotated[int, Field(ge=0, le=32)]


class Named(Settings):
    name: str
    description: str = ""
    quick: dict[str, Any] = Field({}, description="The settings that --quick changes.")


class Part(Named):
    """One classifier with its features: a whole method, or one member of a blend."""

    unit: Literal["pixel", "object", "parcel"] = Field(
        "pixel", description="What is classified: each pixel, each segmented object, or each of the --parcels."
    )
    features: tuple[str, ...] = Field(
        ("bands",),
        min_length=1,
        description="Bands, indices, NAME=FORMULA or sets. For pixels: bands, spectrum, indices, differences, "
        "context, terrain, texture, multisource. For objects: S1 to S8, spectral, indices, texture, "
        "texture-directions, geometry.",
    )
    keep: tuple[str, ...] = Field((), description="Of the features above, use only these; none uses all.")
    radii: tuple[Annotated[int, Field(ge=1, le=MAX_RADIUS)], ...] = Field(
        (1, 3, 7), min_length=1, description="Radii of the context features' windows, in pixels."
    )
    texture_radius: int = Field(1, ge=1, le=texture.MAX_RADIUS, description="Radius of the texture window, in pixels.")
    grey_levels: int = Field(101, ge=2, le=texture.MAX_LEVELS, description="Grey levels of the window texture.")
    samples_per_class: int = Field(3000, ge=1, description="About how many labelled pixels of a class to train on.")
    smoothing: int = Field(0, ge=0, le=32, description="Radius over which probabilities are averaged, in pixels.")
    pool: bool = Field(False, description="Average the pixels' probabilities inside segmented objects.")
    step: int = Field(1, ge=1, le=256, description="Classify one pixel in this many each way, for those around it.")
    learner: AnyLearner
    selection: Selection = Field(Selection(), description="Feature selection, repeated inside each fold.")
    tuning: Tuning = Field(Tuning(), description="A search of the learner's settings, repeated inside each fold.")
    segmentation: Segmentation = Field(Segmentation(), description="For unit = 'object', and for pool = true.")

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.unit != "pixel" and (self.pool or self.learner.halo):
            raise ValueError(f"{'pool' if self.pool else self.learner.kind} needs unit = 'pixel'")
        if self.step > 1 and self.smoothing:
            raise ValueError("step and smoothing exclude each other")
        return self

    @property
    def segments(self) -> bool:
        return self.unit == "object" or self.pool or self.learner.pixel_budget is not None

    @property
    def keeps_objects_whole(self) -> bool:
        return self.unit != "pixel" or self.pool

    @property
    def uses_zones(self) -> bool:
        return self.segments or self.unit == "parcel"

    def maps_by_object(self, scene: Scene) -> bool:
        """A dear classifier still takes every pixel of a small scene."""
        budget = self.learner.pixel_budget
        return self.keeps_objects_whole or (budget is not None and scene.estimated_pixels > budget)

    def view(self, features: Features) -> int:
        """How far from a pixel the image can sway its class."""
        return features.halo + self.learner.halo + self.smoothing if isinstance(features, FeatureSet) else 0

    def choose_features(self, scene: Scene) -> tuple[Features, list[str]]:
        """What this scene gives, and notes on what it does not."""
        features: Features
        if self.unit == "pixel":
            features, notes = choose_features(scene, self.features, self.radii, self.texture_radius, self.grey_levels)
        else:
            features, notes = choose_object_features(scene, self.features)
        check_kept(self.keep, features.names)
        return (features.keeping(self.keep).with_fewest_bands(), []) if self.keep else (features, notes)


class Procedure(Named):
    """How a method is tested, and what is done to its probabilities."""

    format: Literal[1] = Field(1, description="The version of the recipe format.")
    folds: int = Field(5, ge=2, le=100, description="Folds of the cross-validation.")
    tested_folds: int = Field(0, ge=0, description="Train and test only this many of the folds; 0 is all.")
    edge_radii: tuple[EdgeRadius, ...] = Field(
        (0,), min_length=1, max_length=8, description="Radii of a smoothing that stops at edges; the folds choose one."
    )
    calibrate: bool = Field(True, description="Scale the confidence to match how often held-out labels were right.")
    proportions: bool = Field(False, description="Correct the classes' odds for their shares of the scene.")

    def to_toml(self) -> str:
        """Every setting with its meaning, as a file that `--method` accepts."""
        return as_toml(self)


class Recipe(Part, Procedure):
    chip_size: int = Field(128, ge=4, le=255, description="Larger chips are reduced to this side.")
    chips: dict[str, Any] = Field({}, description="The settings that change on a folder of chips.")

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self,)

    @property
    def chooses(self) -> bool:
        """Whether the map itself depends on held-out labels."""
        return self.proportions or len(self.edge_radii) > 1
