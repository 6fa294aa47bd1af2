"""From the names in a recipe to the features that a scene can give."""

from collections.abc import Sequence

import numpy as np

from cropmap.errors import CropmapError, listing
from cropmap.features.feature_set import Feature, FeatureSet
from cropmap.features.indices import INDICES, NORMALISED_DIFFERENCES
from cropmap.scene import bands as vocabulary
from cropmap.scene.scene import Scene

SETS = {"indices": tuple(INDICES), "differences": NORMALISED_DIFFERENCES}
# Neighbouring hyperspectral channels have the same texture, so more than this adds only time.
_MOST_CONTEXT_BANDS = 12


def choose_features(scene: Scene, wanted: Sequence[str], radii: Sequence[int]) -> tuple[FeatureSet, list[str]]:
    """The features, and notes on what was left out. A set gives what it can; a feature asked for by name must exist."""
    sources: list[str] = []
    notes: list[str] = []
    names = [name.strip().casefold() for name in wanted]
    for name in names:
        if name == "bands":
            sources += scene.bands
        elif name in SETS:
            usable, skipped = usable_indices(scene, SETS[name])
            sources += usable
            notes += skipped
        elif name != "context":
            sources.append(band_or_index(scene, name, ["bands", "context", *SETS]))
    sources = list(dict.fromkeys(sources))
    features = [Feature(source=source) for source in sources]
    if "context" in names:
        features += [
            Feature(source=source, statistic=statistic, radius=radius)
            for source in _context_sources(scene, sources)
            for radius in sorted(set(radii))
            for statistic in ("mean", "sd")
        ]
    if not features:
        raise CropmapError(f"The features {listing(wanted)} give nothing for this image. {how_to_name(scene)}")
    return FeatureSet(bands=_bands_behind(scene, features), features=tuple(features)), notes


def usable_indices(scene: Scene, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those of the named indices that the scene can give, and notes on the rest."""
    by_obstacle: dict[str, list[str]] = {}
    for name in names:
        by_obstacle.setdefault(_obstacle(scene, name), []).append(name)
    usable = by_obstacle.pop("", [])
    if not usable and not any(map(vocabulary.wavelength, scene.bands)):
        return [], [f"No spectral indices were computed. {how_to_name(scene)}"]
    return usable, [f"Left out {listing(skipped, 99)}: {why}." for why, skipped in by_obstacle.items()]


def _obstacle(scene: Scene, name: str) -> str:
    if name in scene.bands:
        return ""
    if missing := INDICES[name].missing_from(scene.bands):
        return f"the image has no {missing[0]} band"
    if INDICES[name].needs_reflectance and not scene.is_reflectance:
        return "the values are not known to be reflectance (--scale or --sensor can say so)"
    return ""


def band_or_index(scene: Scene, name: str, sets: Sequence[str]) -> str:
    if band := vocabulary.find(vocabulary.normalise(name) or name, scene.bands):
        return band
    if name not in INDICES:
        raise CropmapError(
            f"There is no feature '{name}'. Choose from the sets {listing(sets)}; "
            f"the bands {listing(scene.bands, 15)}; or the indices {listing(INDICES, 99)}."
        )
    if obstacle := _obstacle(scene, name):
        raise CropmapError(f"The feature '{name}' cannot be computed: {obstacle}. {how_to_name(scene)}")
    return name


def how_to_name(scene: Scene) -> str:
    return (
        f"The bands were read as {listing(scene.bands, 15)}. To say which is which, name them in order with --bands "
        "(Metashape writes blue,green,red,rededge,nir) or give --sensor."
    )


def _context_sources(scene: Scene, sources: Sequence[str]) -> list[str]:
    """Context describes the chosen bands and normalised differences; plain ratios are too wild to average."""
    bands = [source for source in sources if source in scene.bands]
    differences = [source for source in sources if source in NORMALISED_DIFFERENCES and source not in bands]
    if not bands and not differences:
        bands = list(sources or scene.bands)
    return spread_over(bands, _MOST_CONTEXT_BANDS) + differences


def spread_over(bands: Sequence[str], most: int) -> list[str]:
    return [bands[index] for index in np.linspace(0, len(bands) - 1, min(len(bands), most)).round().astype(int)]


def _bands_behind(scene: Scene, features: Sequence[Feature]) -> tuple[str, ...]:
    sources = {feature.source for feature in features}
    roles = {role for source in sources - set(scene.bands) for role in INDICES[source].roles}
    needed = sources | {vocabulary.find(role, scene.bands) for role in roles}
    return tuple(band for band in scene.bands if band in needed)
