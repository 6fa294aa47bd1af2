"""The features that a scene gives each member, and the bands behind them."""

from collections.abc import Sequence

from cropmap.features.feature_set import FeatureSet
from cropmap.recipes.member import Member
from cropmap.scene.scene import Scene
from cropmap.units.choosing import unit_of
from cropmap.units.examples import Extractor


def features_of(member: Member, scene: Scene) -> tuple[Extractor, list[str]]:
    """Also gives notes on the features that the scene lacks."""
    settings = member.unit, member.features, member.keep, member.radii, member.texture_radius, member.grey_levels
    return scene.cache.once(("features", scene.key, settings), lambda: unit_of(member).choose_features(scene))


def bands_needed(scene: Scene, extractors: Sequence[Extractor]) -> tuple[str, ...]:
    needed = {band for features in extractors for band in features.bands}
    return tuple(band for band in scene.readable if band in needed)


def on_bands(features: Extractor, bands: tuple[str, ...]) -> Extractor:
    """A tile is read once for all the members, so each one's pixel features take all of its bands."""
    return features.model_copy(update={"bands": bands}) if isinstance(features, FeatureSet) else features
