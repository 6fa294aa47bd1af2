"""Gives back the detail that mapping by objects loses.

A small forest learns, from the pixels that the network was asked about, what it would say of all the others. That finds
the edges inside an object, while the object's own probabilities hold what only the network can tell apart.
"""

from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.features.choosing import choose_features
from cropmap.labels.samples import Samples
from cropmap.learners.forest import Forest
from cropmap.learners.subsets import fit_subset
from cropmap.learners.training_set import gather
from cropmap.mapping.mappers import Mapper, PixelMapper
from cropmap.recipes.recipe import Part
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner

_FOREST = Forest(trees=40, thresholds="random", features_per_split=0.3, discriminants=True, balance=False, leaf_size=3)
_PUPIL = Part.model_validate({"name": "pupil", "features": ["bands", "differences", "context"], "learner": _FOREST})
_MOST_LESSONS = 40_000
_OBJECT_WEIGHT = 0.4
# Neither of the two may rule a class out alone.
_PUPIL_FLOOR, _OBJECT_FLOOR = 0.02, 0.05


@dataclass(frozen=True)
class SharpenedMapper(Mapper):
    objects: Mapper
    pupil: PixelMapper

    @classmethod
    def learn(cls, objects: Mapper, scene: Scene, answers: Array, runner: Runner) -> "SharpenedMapper":
        """`answers` holds the row, column and class of each pixel that the network classified."""
        rows, cols, classes = answers[:, :: -(-answers.shape[1] // _MOST_LESSONS)]
        lessons, every = Samples(rows, cols, classes, rows, np.ones(len(rows))), np.arange(len(rows))
        features, _ = choose_features(scene, _PUPIL.features, _PUPIL.radii)
        features = features.model_copy(update={"bands": scene.bands})
        forest = fit_subset(_FOREST, gather(scene, features, lessons, 0, runner), every, 0, lambda _: None)
        return cls(objects, PixelMapper(_PUPIL, features, forest))

    @property
    def tile_side(self) -> int:
        return self.pupil.tile_side

    def window_to_read(self, window: Window) -> Window:
        return self.pupil.window_to_read(window)

    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        coarse, fine = (mapper.predict(bands, covered, window, wanted) for mapper in (self.objects, self.pupil))
        # The network may never have named the last classes.
        fine = np.pad(fine, ((0, len(coarse) - len(fine)), (0, 0)))
        joint = (fine + _PUPIL_FLOOR) * (coarse + _OBJECT_FLOOR) ** _OBJECT_WEIGHT
        return joint / joint.sum(axis=0)
