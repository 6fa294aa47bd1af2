"""Fitted members with the steps after them: what a model, or one of its folds, maps with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cropmap.arrays import Array
from cropmap.labels.parcels import Parcels
from cropmap.learners.base import Classifier
from cropmap.model.finish import Finish, FinishedMapper
from cropmap.model.scales import ChosenScale
from cropmap.objects.zones import Zones
from cropmap.recipes.member import Member
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.units.choosing import unit_of
from cropmap.units.examples import Extractor
from cropmap.units.mapper import Mapper
from cropmap.units.unit import Unit
from cropmap.units.zone_mapper import ZoneMapper
from cropmap.validation.curves import Curve

WantedZones = Callable[[Zones], Array]
"""Gives the rising ids of the only zones whose pixels will be asked about."""


@dataclass(frozen=True)
class FittedMember:
    member: Member
    """With the settings that a tuner chose."""
    features: Extractor
    classifier: Classifier
    scale: ChosenScale | None
    curves: Sequence[Curve] = ()
    """The course of its training and tuning."""
    importance: Mapping[str, float] = field(default_factory=dict)
    """The learner's own measure of each feature, or else what a fold's held-out labels lose without it."""

    @property
    def unit(self) -> Unit:
        return unit_of(self.member)

    def zones(self, scene: Scene, runner: Runner, parcels: Parcels | None) -> Zones | None:
        return zones_of(self.unit, self.scale, scene, runner, parcels)


def zones_of(
    unit: Unit, scale: ChosenScale | None, scene: Scene, runner: Runner, parcels: Parcels | None
) -> Zones | None:
    """The scene is segmented only if the unit asks for that."""

    def segments() -> Zones:
        assert scale
        return scale.segments(scene, runner)

    return unit.zones(scene, segments, parcels)


@dataclass(frozen=True)
class Blend:
    members: tuple[FittedMember, ...]
    finish: Finish

    @classmethod
    def of(cls, members: Sequence[FittedMember], finish: Finish) -> "Blend":
        """Without the members to which the finish gives no weight."""
        kept = [fitted for fitted, weight in zip(members, finish.weights, strict=True) if weight]
        weights = [weight for weight in finish.weights if weight]
        return cls(tuple(kept), finish.model_copy(update={"weights": weights}))

    def smoothed_mapper(
        self, scene: Scene, runner: Runner, parcels: Parcels | None = None, only: WantedZones | None = None
    ) -> Mapper:
        """Before calibration. Making it classifies any zones: all, or `only` some where the finish allows that."""
        mappers = []
        for fitted in self.members:
            by_zone = None
            if zones := fitted.zones(scene, runner, parcels):
                ids = only(zones) if only and not self.finish.looks_around else None
                by_zone = ZoneMapper(zones, ids, len(self.finish.biases))
            mappers.append(fitted.unit.mapper(scene, fitted.features, fitted.classifier, by_zone, runner))
        return self.finish.mapper(mappers)

    def mapper(
        self, scene: Scene, runner: Runner, parcels: Parcels | None = None, only: WantedZones | None = None
    ) -> FinishedMapper:
        smoothed = self.smoothed_mapper(scene, runner, parcels, only)
        proportions = self.finish.survey(scene, smoothed, runner) if self.finish.corrects_proportions else None
        return FinishedMapper(smoothed, self.finish, proportions)
