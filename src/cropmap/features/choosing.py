"""From the names in a recipe to the features that a scene can give."""

from collections.abc import Sequence

import numpy as np

from cropmap.errors import CropmapError, listing
from cropmap.features import texture
from cropmap.features.catalogue import Catalogue, spread_over
from cropmap.features.feature_set import MOMENTS, Feature, FeatureSet
from cropmap.features.greys import usual_range
from cropmap.features.indices import INDICES, NORMALISED_DIFFERENCES, TERRAIN
from cropmap.scene import bands as vocabulary
from cropmap.scene.scene import Scene

_SENTINEL_2 = ("blue", "green", "red", "rededge", "rededge2", "rededge3", "nir", "nir08", "swir1", "swir2")
_MIAO_INDICES = ("ndvi", "evi", "rvi", "dvi", "gcvi", "rep-miao", "lswi", "savi", "cvi-miao")
_TERRAIN = (vocabulary.ELEVATION, *TERRAIN)
SETS = {
    "indices": tuple(INDICES),
    "differences": NORMALISED_DIFFERENCES,
    "terrain": _TERRAIN,
    "multisource": (*_SENTINEL_2, "vv", "vh", *_MIAO_INDICES, *_TERRAIN),
}
# Neighbouring channels and months have much the same context, so more than this adds only time.
_MOST_CONTEXT_LAYERS = 12
# The reflectance of the highest grey level.
_BRIGHTEST_GREY = 0.3


def choose_features(
    scene: Scene, wanted: Sequence[str], radii: Sequence[int], texture_radius: int = 1, grey_levels: int = 101
) -> tuple[FeatureSet, list[str]]:
    """The features, and notes on what was left out. A set gives what it can; a feature asked for by name must exist."""
    catalogue = Catalogue(scene)
    names = [name.strip().casefold() for name in wanted]
    spectrum = _spectrum(scene) if "spectrum" in names else ()
    sources = _sources(catalogue, names, spectrum)

    features = [Feature(source=source) for source in sources]
    if spectrum:
        features += [Feature(source=band, statistic="relative") for band in spectrum]
        features.append(Feature(source=spectrum[0], statistic="brightness"))
    if "context" in names:
        for source in _context_sources(scene, sources):
            for radius in sorted(set(radii)):
                features += [Feature(source=source, statistic=moment, radius=radius) for moment in MOMENTS]
    greys = {}
    statistics = _texture_statistics(names, sources)
    if statistics:
        for layer in _grey_layers(catalogue):
            greys[layer] = _grey_scale(catalogue, layer, grey_levels)
            features += [Feature(source=layer, statistic=statistic, radius=texture_radius) for statistic in statistics]
    if not features:
        raise CropmapError(f"The features {listing(wanted)} give nothing for this image. {catalogue.how_to_name}")

    features_by_name = {feature.name: feature for feature in features}
    feature_set = FeatureSet(
        bands=scene.readable,
        features=tuple(features_by_name.values()),
        formulas=catalogue.formulas,
        greys=greys,
        grey_levels=grey_levels,
        spectrum=spectrum,
    )
    return feature_set.with_fewest_bands(), catalogue.notes


def _spectrum(scene: Scene) -> tuple[str, ...]:
    """The bands to take relative to their brightness. One band alone has no spectrum."""
    reflective = tuple(filter(vocabulary.is_reflective, scene.bands))
    return reflective if len(reflective) > 1 else ()


def _sources(catalogue: Catalogue, names: Sequence[str], spectrum: Sequence[str]) -> list[str]:
    """The layers whose plain values are features."""
    bands = catalogue.scene.bands
    sources: list[str] = []
    for name in names:
        if name == "bands":
            sources += bands
        elif name == "spectrum":
            sources += [band for band in bands if band not in spectrum]
        elif name in SETS:
            sources += catalogue.available(SETS[name])
        elif name not in ("context", "texture", *texture.STATISTICS) or name in bands:
            sources += catalogue.required(name, ["bands", "spectrum", "context", "texture", *SETS])
    return list(dict.fromkeys(sources))


def _texture_statistics(names: Sequence[str], sources: Sequence[str]) -> list[str]:
    """The statistics asked for by name or through a set. A band that has the name of one takes its place."""
    statistics = [statistic for statistic in texture.STATISTICS if statistic not in sources]
    if "texture" in names or "multisource" in names:
        return statistics
    return [statistic for statistic in statistics if statistic in names]


def _context_sources(scene: Scene, sources: Sequence[str]) -> list[str]:
    """Context describes the chosen bands and normalised differences; plain ratios are too wild to average."""
    bands = [source for source in sources if source in scene.bands]
    indices = [source for source in sources if source not in bands]
    differences = [index for index in indices if vocabulary.split(index)[0] in NORMALISED_DIFFERENCES]
    if not bands and not differences:
        bands = list(sources or scene.bands)
    return spread_over(bands, _MOST_CONTEXT_LAYERS) + spread_over(differences, _MOST_CONTEXT_LAYERS)


def _grey_layers(catalogue: Catalogue) -> list[str]:
    """The layers for texture: the usual mix of near infrared, red and green, or else the middle band."""
    bands = [band for band in catalogue.scene.bands if band != vocabulary.ELEVATION] or catalogue.scene.bands
    middle = vocabulary.split(bands[len(bands) // 2])[0]
    return catalogue.layers.in_every_period("grey") or catalogue.layers.in_every_period(middle)


def _grey_scale(catalogue: Catalogue, layer: str, levels: int) -> tuple[float, float]:
    """The value of grey level 0, and the step to the next."""
    if catalogue.scene.is_reflectance and vocabulary.split(layer)[0] == "grey":
        return 0.0, _BRIGHTEST_GREY / (levels - 1)
    ranges = {band: np.array(usual_range(catalogue.scene, band)) for band in catalogue.layers.behind([layer])}
    start, span = catalogue.layers.compute(layer, ranges).tolist()
    return start, span / (levels - 1)
