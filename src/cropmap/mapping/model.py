"""A trained model: everything needed to map another image, and the evidence for how well it does."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, model_validator

from cropmap.arrays import Array
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.legend import Legend
from cropmap.learners.base import Classifier
from cropmap.recipes.recipe import Recipe
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.plan import tile_side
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
class Predictor:
    """Features and a classifier: from a window of a scene to class probabilities."""

    recipe: Recipe
    features: FeatureSet
    classifier: Classifier

    @property
    def tile_side(self) -> int:
        return tile_side(len(self.features.bands) + len(self.features) + self.recipe.learner.working_layers)

    def window_to_read(self, window: Window) -> Window:
        learner = self.recipe.learner
        return window.snapped(learner.stride).padded(learner.halo + self.features.halo)

    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        """(classes, pixels) for the `wanted` pixels of `window`, from bands that cover at least `window_to_read`."""
        # At the edge of a flight most of a tile may be empty.
        box = Window.of_mask(wanted).shifted(window.top, window.left)
        needed = self.window_to_read(box)
        values, _ = self.features.compute(np.ascontiguousarray(bands[:, *needed.within(covered)]))
        mask = np.zeros(values.shape[1:], bool)
        mask[box.within(needed.padded(-self.features.halo))] = wanted[box.within(window)]
        return self.classifier.predict_image(values, mask)

    def predict_at(self, scene: Scene, rows: Array, cols: Array) -> Array:
        """(classes, pixels) for pixels that lie near one another; 0 for all classes where there is no data."""
        window = Window.around(rows, cols)
        covered = self.window_to_read(window)
        bands = scene.read(covered, self.features.bands)
        at = rows - window.top, cols - window.left
        wanted = np.zeros(window.shape, bool)
        wanted[at] = True
        wanted &= valid_pixels(bands[:, *window.within(covered)])
        if not wanted.any():
            return np.zeros((1, len(rows)), np.float32)
        position = wanted.cumsum().reshape(window.shape) - 1
        return self.predict(bands, covered, window, wanted)[:, position[at]] * wanted[at]


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    classifier: Classifier

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.manifest.recipe, self.manifest.features, self.classifier)
