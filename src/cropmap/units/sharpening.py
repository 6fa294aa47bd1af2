"""Gives back the detail that mapping by objects loses.

A small forest learns, from the pixels that the network was asked about, what it would say of all the others. That finds
the edges inside an object, while the object's own probabilities hold what only the network can tell apart.
"""

import math
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.features.choosing import choose_features
from cropmap.labels.samples import Samples
from cropmap.learners.fitting import fit_classifier
from cropmap.learners.training_set import gather
from cropmap.recipes.learners import Forest
from cropmap.recipes.member import Member
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.units.mapper import Excerpt, Mapper, WrappingMapper
from cropmap.units.pixel_mapper import PixelMapper

_PUPIL = Member(
    features=("bands", "differences", "context"),
    learner=Forest(
        trees=40, thresholds="random", features_per_split=0.3, discriminants=True, balance=False, leaf_size=3
    ),
)
_MOST_ANSWERS_LEARNT = 40_000
# The power to which the object's probabilities are raised; the pupil's count in full.
_OBJECT_WEIGHT = 0.4
# Added to the probabilities, so that neither of the two can rule a class out alone.
_PUPIL_FLOOR = 0.02
_OBJECT_FLOOR = 0.05


@dataclass(frozen=True)
class SharpenedMapper(WrappingMapper):
    inner: Mapper
    """The pupil."""
    by_object: Mapper

    @classmethod
    def learn(cls, by_object: Mapper, scene: Scene, answers: Array, runner: Runner) -> "SharpenedMapper":
        """`answers` holds the row, column and class of each pixel that the network classified."""
        step = math.ceil(answers.shape[1] / _MOST_ANSWERS_LEARNT)
        rows, cols, classes = answers[:, ::step]
        samples = Samples(rows, cols, classes, fields=rows, weights=np.ones(len(rows)))
        features, _ = choose_features(scene, _PUPIL.features, _PUPIL.radii)
        features = features.model_copy(update={"bands": scene.bands})
        data = gather(scene, features, samples, 0, runner)
        forest = fit_classifier(_PUPIL.learner, data, np.arange(len(samples)), seed=0)
        return cls(PixelMapper(_PUPIL, features, forest), by_object)

    def predict(self, excerpt: Excerpt, window: Window, wanted: Array) -> Array:
        coarse = self.by_object.predict(excerpt, window, wanted)
        fine = self.inner.predict(excerpt, window, wanted)
        # The network may never have named the last classes.
        fine = np.pad(fine, ((0, len(coarse) - len(fine)), (0, 0)))
        joint = (fine + _PUPIL_FLOOR) * (coarse + _OBJECT_FLOOR) ** _OBJECT_WEIGHT
        return joint / joint.sum(axis=0)
