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
_BRIGHTEST_GREY = 0.3


def choose_features(
    scene: Scene, wanted: Sequence[str], radii: Sequence[int], texture_radius: int = 1, grey_levels: int = 101
) -> tuple[FeatureSet, list[str]]:
    """The features, and notes on what was left out. A set gives what it can; a feature asked for by name must exist."""
    catalogue = Catalogue(scene)
    names = [name.strip().casefold() for name in wanted]
    sources: list[str] = []
    spectrum: tuple[str, ...] = ()
    for name in names:
        if name == "bands":
            sources += scene.bands
        elif name == "spectrum":
            spectrum = tuple(filter(vocabulary.is_reflective, scene.bands))
            spectrum = spectrum if len(spectrum) > 1 else ()
            sources += [band for band in scene.bands if band not in spectrum]
        elif name in SETS:
            sources += catalogue.available(SETS[name])
        elif name not in ("context", "texture", *texture.STATISTICS) or name in scene.bands:
            sources += catalogue.required(name, ["bands", "spectrum", "context", "texture", *SETS])
    sources = list(dict.fromkeys(sources))
    features = [Feature(source=source) for source in sources]
    features += [Feature(source=band, statistic="relative") for band in spectrum]
    features += [Feature(source=band, statistic="brightness") for band in spectrum[:1]]
    if "context" in names:
        features += [
            Feature(source=source, statistic=statistic, radius=radius)
            for source in _context_sources(scene, sources)
            for radius in sorted(set(radii))
            for statistic in MOMENTS
        ]
    statistics = [
        name for name in texture.STATISTICS if name not in sources and {name, "texture", "multisource"} & set(names)
    ]
    greys = (
        {layer: _grey_scale(catalogue, layer, grey_levels) for layer in _grey_layers(catalogue)} if statistics else {}
    )
    features += [Feature(source=layer, statistic=name, radius=texture_radius) for layer in greys for name in statistics]
    if not features:
        raise CropmapError(f"The features {listing(wanted)} give nothing for this image. {catalogue.how_to_name}")
    features = list({feature.name: feature for feature in features}.values())
    everything = FeatureSet(
        bands=scene.readable,
        features=tuple(features),
        formulas=catalogue.formulas,
        greys=greys,
        grey_levels=grey_levels,
        spectrum=spectrum,
    )
    return everything.with_fewest_bands(), catalogue.notes


def _context_sources(scene: Scene, sources: Sequence[str]) -> list[str]:
    """Context describes the chosen bands and normalised differences; plain ratios are too wild to average."""
    bands = [source for source in sources if source in scene.bands]
    differences = [s for s in sources if vocabulary.split(s)[0] in NORMALISED_DIFFERENCES and s not in bands]
    if not bands and not differences:
        bands = list(sources or scene.bands)
    return spread_over(bands, _MOST_CONTEXT_LAYERS) + spread_over(differences, _MOST_CONTEXT_LAYERS)


def _grey_layers(catalogue: Catalogue) -> list[str]:
    """The usual mix of near infrared, red and green; without those, the middle band."""
    bands = [band for band in catalogue.scene.bands if band != vocabulary.ELEVATION] or catalogue.scene.bands
    middle = vocabulary.split(bands[len(bands) // 2])[0]
    return catalogue.layers.in_every_period("grey") or catalogue.layers.in_every_period(middle)


def _grey_scale(catalogue: Catalogue, layer: str, levels: int) -> tuple[float, float]:
    if catalogue.scene.is_reflectance and vocabulary.split(layer)[0] == "grey":
        return 0.0, _BRIGHTEST_GREY / (levels - 1)
    ranges = {band: np.array(usual_range(catalogue.scene, band)) for band in catalogue.layers.behind([layer])}
    start, span = catalogue.layers.compute(layer, ranges).tolist()
    return start, span / (levels - 1)
