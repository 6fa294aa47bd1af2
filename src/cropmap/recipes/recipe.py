"""What a recipe may say."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cropmap.features import texture
from cropmap.features.catalogue import check_kept
from cropmap.features.choosing import choose_features
from cropmap.features.feature_set import MAX_RADIUS, FeatureSet
from cropmap.learners import AnyLearner
from cropmap.learners.selection import Selection
from cropmap.objects.feature_set import ObjectFeatures, choose_object_features
from cropmap.objects.segmenter import Segmentation
from cropmap.scene.scene import Scene
from cropmap.settings import Settings


class Recipe(Settings):
    format: Literal[1] = Field(1, description="The version of the recipe format.")
    name: str
    description: str = ""
    unit: Literal["pixel", "object", "parcel"] = Field(
        "pixel", description="What is classified: each pixel, each segmented object, or each of the --parcels."
    )
    features: tuple[str, ...] = Field(
        ("bands",),
        min_length=1,
        description="Bands, indices, NAME=FORMULA or sets. For pixels: bands, indices, differences, context, terrain, "
        "texture, multisource. For objects: S1 to S8, spectral, indices, texture, texture-directions, geometry.",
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
    folds: int = Field(5, ge=2, le=100, description="Folds of the cross-validation.")
    tested_folds: int = Field(0, ge=0, description="Train and test only this many of the folds; 0 is all.")
    learner: AnyLearner
    selection: Selection = Field(Selection(), description="Feature selection, repeated inside each fold.")
    segmentation: Segmentation = Field(Segmentation(), description="For unit = 'object', and for pool = true.")
    quick: dict[str, Any] = Field({}, description="The settings that --quick changes.")

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.unit != "pixel" and (self.pool or self.learner.halo):
            raise ValueError(f"{'pool' if self.pool else self.learner.kind} needs unit = 'pixel'")
        return self

    @property
    def segments(self) -> bool:
        return self.unit == "object" or self.pool or self.learner.pixel_budget is not None

    def maps_by_object(self, scene: Scene) -> bool:
        """A dear classifier still takes every pixel of a small scene."""
        budget = self.learner.pixel_budget
        return self.unit != "pixel" or self.pool or (budget is not None and scene.estimated_pixels > budget)

    def choose_features(self, scene: Scene) -> tuple[FeatureSet | ObjectFeatures, list[str]]:
        """What this scene gives, and notes on what it does not."""
        features: FeatureSet | ObjectFeatures
        if self.unit == "pixel":
            features, notes = choose_features(scene, self.features, self.radii, self.texture_radius, self.grey_levels)
        else:
            features, notes = choose_object_features(scene, self.features)
        check_kept(self.keep, features.names)
        return (features.keeping(self.keep).with_fewest_bands(), []) if self.keep else (features, notes)

    def to_toml(self) -> str:
        """Every setting with its meaning, as a file that `--method` accepts."""
        return "\n".join(_lines(self)) + "\n"


def _lines(settings: Settings) -> Iterator[str]:
    tables = []
    for key, field in type(settings).model_fields.items():
        value = getattr(settings, key)
        comment = [f"# {field.description}"] if field.description else []
        if isinstance(value, Settings):
            tables += ["", *comment, f"[{key}]", *_lines(value)]
        elif isinstance(value, dict):
            tables += ["", *comment, f"[{key}]", *(_assignment(*entry) for entry in value.items())]
        elif value is not None:
            yield from (*comment, _assignment(key, value))
    yield from tables


def _assignment(key: str, value: object) -> str:
    return f"{json.dumps(key) if '.' in key else key} = {json.dumps(value, ensure_ascii=False)}"
