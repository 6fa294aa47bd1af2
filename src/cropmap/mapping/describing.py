"""What a model records about the imagery that it was trained on."""

from collections.abc import Sequence

import numpy as np

from cropmap.arrays import rows_by_key
from cropmap.features.feature_set import Feature, FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.training_set import features_at
from cropmap.mapping.model import Imagery, Signature
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner


def describe_imagery(scene: Scene, options: dict[str, str]) -> Imagery:
    return Imagery(
        files=[raster.name for raster in scene.rasters],
        options=options,
        is_reflectance=scene.is_reflectance,
        ranges=scene.ranges,
        pixel_size=scene.grid.pixel_size,
        shape=scene.grid.window.shape,
    )


def signatures(scene: Scene, samples: Samples, names: Sequence[str], runner: Runner) -> dict[str, Signature]:
    plain = FeatureSet(bands=scene.bands, features=tuple(Feature(source=band) for band in scene.bands))
    table = features_at(scene, plain, samples, runner)
    quartiles = (np.percentile(table[:, own], [25, 50, 75], axis=1) for own in rows_by_key(samples.classes))
    return {
        name: Signature(low=low.tolist(), median=median.tolist(), high=high.tolist())
        for name, (low, median, high) in zip(names, quartiles, strict=True)
    }
