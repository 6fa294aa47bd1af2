"""The units whose classifier sees pixels: alone, pooled inside segments, or sampled from segments."""

from collections.abc import Callable

import numpy as np

from cropmap.arrays import Array
from cropmap.features.catalogue import check_kept
from cropmap.features.choosing import choose_features
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.parcels import Parcels
from cropmap.learners.base import Classifier
from cropmap.objects.zones import Zones
from cropmap.recipes.segmentation import Segmentation
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.units.examples import Extractor
from cropmap.units.mapper import Excerpt, Mapper
from cropmap.units.pixel_mapper import LatticeMapper, PixelMapper
from cropmap.units.probabilities import summed_by
from cropmap.units.unit import Unit
from cropmap.units.zone_mapper import ZoneMapper

# About how many patches a network is asked about in one object.
_PATCHES_PER_OBJECT = 2.5
# In pixels. Smaller objects save too little, and larger ones would blur the map.
_SMALLEST_OBJECTS = 12
_LARGEST_OBJECTS = 600


class PixelUnit(Unit):
    """Each pixel gets a class of its own."""

    extractor_type = FeatureSet
    keeps_zones_whole = False

    def choose_features(self, scene: Scene) -> tuple[Extractor, list[str]]:
        member = self.member
        features, notes = choose_features(
            scene, member.features, member.radii, member.texture_radius, member.grey_levels
        )
        if not member.keep:
            return features, notes
        check_kept(member.keep, features.names)
        return features.keeping(member.keep).with_fewest_bands(), []

    def view(self, features: Extractor) -> int:
        return features.halo + self.member.learner.halo + self.member.smoothing

    def depends_on_pixel_size(self, features: Extractor) -> bool:
        return bool(self.member.uses_segmentation or features.halo or self.member.learner.halo)

    def zones(self, scene: Scene, segments: Callable[[], Zones], parcels: Parcels | None) -> Zones | None:
        return None

    def mapper(
        self, scene: Scene, features: Extractor, classifier: Classifier, by_zone: ZoneMapper | None, runner: Runner
    ) -> Mapper:
        assert isinstance(features, FeatureSet)
        by_pixel = PixelMapper(self.member, features, classifier)
        if by_zone:
            return self.gathered(scene, by_pixel, by_zone, runner)
        return LatticeMapper(by_pixel, self.member.step) if self.member.step > 1 else by_pixel

    def gathered(self, scene: Scene, by_pixel: PixelMapper, by_zone: ZoneMapper, runner: Runner) -> Mapper:
        """Each zone with the mean probabilities of its pixels."""
        is_wanted = np.zeros(by_zone.zones.count + 1, bool)
        is_wanted[by_zone.ids] = True
        zones = by_zone.zones

        def add_up(tile: Window) -> dict[str, Array]:
            ids = zones.read(tile)
            wanted = is_wanted[ids]
            if not wanted.any():
                return {}
            excerpt = Excerpt(scene, by_pixel.window_to_read(tile))
            wanted &= excerpt.valid_in(tile)
            if not wanted.any():
                return {}
            present, owners = np.unique(ids[wanted], return_inverse=True)
            return {"ids": present, "votes": summed_by(owners, by_pixel.predict(excerpt, tile, wanted))}

        for sums in runner.over_tiles("Pooling", add_up, scene.grid.window.cut(by_pixel.tile_side)):
            if sums:
                by_zone.add(**sums)
        by_zone.normalise()
        return by_zone


class PooledUnit(PixelUnit):
    """Each segment gets the class that its pixels favour."""

    keeps_zones_whole = True

    def segmentation(self, scene: Scene) -> Segmentation:
        return self.member.segmentation

    def zones(self, scene: Scene, segments: Callable[[], Zones], parcels: Parcels | None) -> Zones | None:
        return segments()


class SampledUnit(PooledUnit):
    """The same for a classifier that is too dear for every pixel: it is asked about a few in each segment."""

    @property
    def budget(self) -> int:
        return self.member.learner.pixel_budget or 0

    def segmentation(self, scene: Scene) -> Segmentation:
        """Objects as small as the budget allows. A huge scene goes over the budget rather than blur."""
        given = self.member.segmentation
        if given.scale or given.object_size:
            return given
        size = round(_PATCHES_PER_OBJECT * scene.estimated_pixels / self.budget)
        return given.model_copy(update={"object_size": min(max(size, _SMALLEST_OBJECTS), _LARGEST_OBJECTS)})

    def gathered(self, scene: Scene, by_pixel: PixelMapper, by_zone: ZoneMapper, runner: Runner) -> Mapper:
        from cropmap.units.sampling import sample_segments

        sample_segments(scene, by_pixel, by_zone, runner)
        return by_zone


class SharpenedUnit(SampledUnit):
    """Each pixel gets a class: from a dear classifier on a small scene, and else from its samples of the segments."""

    keeps_zones_whole = False

    def zones(self, scene: Scene, segments: Callable[[], Zones], parcels: Parcels | None) -> Zones | None:
        return segments() if scene.estimated_pixels > self.budget else None

    def gathered(self, scene: Scene, by_pixel: PixelMapper, by_zone: ZoneMapper, runner: Runner) -> Mapper:
        from cropmap.units.sampling import sample_segments
        from cropmap.units.sharpening import SharpenedMapper

        answers = sample_segments(scene, by_pixel, by_zone, runner)
        return SharpenedMapper.learn(by_zone, scene, answers, runner)
