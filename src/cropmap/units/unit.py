"""What every kind of unit provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.parcels import Parcels
from cropmap.labels.samples import Samples
from cropmap.learners.base import Classifier
from cropmap.objects.zones import Zones
from cropmap.recipes.member import Member
from cropmap.recipes.segmentation import Segmentation
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.units.examples import Examples, Extractor
from cropmap.units.mapper import Mapper
from cropmap.units.zone_mapper import ZoneMapper


@dataclass(frozen=True)
class Unit(ABC):
    member: Member

    keeps_zones_whole: ClassVar[bool] = True
    """Whether all the pixels of a zone get one class."""
    needs_parcels: ClassVar[bool] = False
    extractor_type: ClassVar[type[Extractor]]

    @abstractmethod
    def choose_features(self, scene: Scene) -> tuple[Extractor, list[str]]:
        """The member's features that this scene gives, and notes on those that it does not."""

    @abstractmethod
    def view(self, features: Extractor) -> int:
        """How many pixels away the image can sway a pixel's class, through its features and its learner."""

    @abstractmethod
    def depends_on_pixel_size(self, features: Extractor) -> bool: ...

    def segmentation(self, scene: Scene) -> Segmentation | None:
        """How to segment a training scene, if at all."""
        return None

    @abstractmethod
    def zones(self, scene: Scene, segments: Callable[[], Zones], parcels: Parcels | None) -> Zones | None:
        """The zones by which it maps this scene, if any. Calling `segments` segments the scene."""

    def reaches(self, scene: Scene, samples: Samples, parcels: Parcels | None) -> Array:
        """Which of the samples it can give a class."""
        return np.ones(len(samples), bool)

    @abstractmethod
    def mapper(
        self, scene: Scene, features: Extractor, classifier: Classifier, by_zone: ZoneMapper | None, runner: Runner
    ) -> Mapper:
        """`by_zone` is an empty mapper for the zones that are wanted, where there are zones."""

    def labelled_mapper(
        self, scene: Scene, examples: Examples, classifier: Classifier, by_zone: ZoneMapper | None, runner: Runner
    ) -> Mapper:
        """The same, where every wanted zone is among the examples."""
        return self.mapper(scene, examples.features, classifier, by_zone, runner)
