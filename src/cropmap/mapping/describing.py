"""What a model records about the imagery that it was trained on."""

import numpy as np

from cropmap.arrays import rows_by_key
from cropmap.features.catalogue import Catalogue
from cropmap.features.feature_set import FeatureSet
from cropmap.learners.training_set import features_at
from cropmap.mapping.cross_validation import Outcome
from cropmap.mapping.familiar import Familiarity
from cropmap.mapping.model import Imagery, Measure, Signatures
from cropmap.mapping.trial import Trial
from cropmap.scene.bands import GRADIENTS, is_radar
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner

_INDICES_SHOWN = ("ndvi", "ndre", "lswi", "ngrdi")


def describe_imagery(scene: Scene, band_count: int, options: dict[str, str]) -> Imagery:
    radar = (layer for band in scene.bands if is_radar(band) for layer in scene.layers(band))
    orbits = {layer.raster.source.orbit for layer in radar}
    return Imagery(
        orbit=orbits.pop() if len(orbits) == 1 else None,
        files=[raster.name for raster in scene.rasters],
        options=options,
        is_reflectance=scene.is_reflectance,
        unsure_of_offset=bool(scene.unsure_of_offset),
        ranges=scene.ranges,
        pixel_size=scene.grid.pixel_size,
        band_count=band_count,
        places={scene.fingerprint: scene.grid.transform[:6]},
        days=scene.days,
        season=scene.season,
    )


def describe_labelled(scene: Scene, trial: Trial, runner: Runner) -> tuple[Signatures, Familiarity]:
    samples = trial.samples
    bands = [band for band in scene.bands if band not in GRADIENTS] or list(scene.bands)
    # With an offset in doubt, the map is sound but the indices' values are not.
    indices = [] if scene.unsure_of_offset else Catalogue(scene).available(_INDICES_SHOWN)
    indices = [index for index in indices if index not in bands]
    layers = FeatureSet.of_layers(scene.bands, bands + indices)
    table = features_at(scene, layers, samples, runner)
    percentiles = (np.percentile(table[:, own], [5, 25, 50, 75, 95], axis=1) for own in rows_by_key(samples.classes))
    classes = {name: own.tolist() for name, own in zip(trial.names, percentiles, strict=True)}
    rows, folds = trial.tested(len(trial.folds))
    apart = samples.fields + len(trial.folds)
    apart[rows] = folds
    familiarity = Familiarity.fit(table[: len(bands)], [scene.bands.index(band) for band in bands], apart)
    return Signatures(bands=bands, indices=indices, classes=classes), familiarity


def importance_in(outcome: Outcome) -> tuple[dict[str, float], Measure]:
    """A single learner's own measure, or else the members' losses on held-out labels, by their weights."""
    final, *folds = outcome.fits.values()
    if len(final) == 1 and final[0].findings.importance is not None:
        return final[0].importance, "mean decrease in accuracy"
    losses: dict[str, float] = {}
    for number, weight in enumerate(outcome.finish.weights):
        if weight and folds and final[number].findings.importance is None:
            for unit in dict.fromkeys(final[number].member.features.importance_units):
                lost = float(np.mean([fits[number].importance.get(unit, 0) for fits in folds]))
                losses[unit] = losses.get(unit, 0) + weight * lost
    return losses, "held-out probability"
