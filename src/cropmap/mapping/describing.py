"""What a model records about the imagery that it was trained on."""

from collections.abc import Sequence

import numpy as np

from cropmap.arrays import rows_by_key
from cropmap.features.catalogue import Catalogue
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.training_set import features_at
from cropmap.mapping.model import Imagery, Signatures
from cropmap.scene.bands import GRADIENTS
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner

_INDICES_SHOWN = ("ndvi", "ndre", "lswi", "ngrdi")


def describe_imagery(scene: Scene, band_count: int, options: dict[str, str]) -> Imagery:
    return Imagery(
        files=[raster.name for raster in scene.rasters],
        options=options,
        is_reflectance=scene.is_reflectance,
        unsure_of_offset=bool(scene.unsure_of_offset),
        ranges=scene.ranges,
        pixel_size=scene.grid.pixel_size,
        band_count=band_count,
        transform=scene.grid.transform[:6],
        fingerprint=scene.fingerprint,
        days=scene.days,
        season=scene.season,
    )


def signatures(scene: Scene, samples: Samples, names: Sequence[str], runner: Runner) -> Signatures:
    bands = [band for band in scene.bands if band not in GRADIENTS]
    # With an offset in doubt, the map is sound but the indices' values are not.
    indices = [] if scene.unsure_of_offset else Catalogue(scene).available(_INDICES_SHOWN)
    indices = [index for index in indices if index not in bands]
    layers = FeatureSet.of_layers(scene.bands, bands + indices)
    table = features_at(scene, layers, samples, runner)
    percentiles = (np.percentile(table[:, own], [5, 25, 50, 75, 95], axis=1) for own in rows_by_key(samples.classes))
    return Signatures(
        bands=bands, indices=indices, classes={n: own.tolist() for n, own in zip(names, percentiles, strict=True)}
    )
