"""Single steps, in memory and on one core, beside the libraries that people's own scripts use."""

import numpy as np
from measuring import Case, cpu_seconds, create_raster
from scipy.ndimage import find_objects
from skimage.feature import graycomatrix, graycoprops
from sklearn.ensemble import RandomForestClassifier

from cropmap.features.choosing import choose_features
from cropmap.features.greys import quantise
from cropmap.labels.labels import read_labels
from cropmap.labels.samples import draw_samples
from cropmap.learners.forest import FittedForest, flatten
from cropmap.learners.training_set import features_at
from cropmap.objects.feature_set import choose_object_features
from cropmap.objects.levels import segment_scene
from cropmap.objects.measuring import measure_objects
from cropmap.recipes.segmentation import Segmentation
from cropmap.scene.opening import open_scene
from cropmap.scene.options import ImageOptions
from cropmap.tiles.runner import Runner

FIVE_BANDS = ("blue", "green", "red", "rededge", "nir")
PROPERTIES = ("mean", "std", "entropy", "homogeneity", "contrast", "dissimilarity", "ASM", "correlation")


def forest_prediction(_):
    yield "Case", "Features", "scikit-learn, Mpx per CPU-s", "cropmap", "Ratio", "Same class"
    for name in ("beet-uav", "brandenburg-s2"):
        for wanted in (["bands"], ["bands", "indices", "context"]):
            yield name, *_forest_row(Case(name), wanted)


def _forest_row(case, wanted):
    with case.open() as scene:
        features, _ = choose_features(scene, wanted, radii=(1, 3, 7))
        samples, _ = draw_samples(scene, read_labels(case.labels, scene), Runner(), per_class=2000)
        forest = RandomForestClassifier(100, random_state=0)
        forest.fit(features_at(scene, features, samples, Runner()).T, samples.classes)
        values, valid = features.read(scene, scene.grid.window.scattered(512)[0])
    table = np.ascontiguousarray(values[:, valid])
    rows = np.ascontiguousarray(table.T)
    flattened = FittedForest(flatten(forest.estimators_))
    sklearn_seconds = cpu_seconds(lambda: forest.predict(rows), repeats=1)
    cropmap_seconds = cpu_seconds(lambda: flattened.predict(table).argmax(axis=0))
    same = np.mean(forest.predict(rows) == flattened.predict(table).argmax(axis=0))
    rates = (f"{len(rows) / 1e6 / seconds:.2f}" for seconds in (sklearn_seconds, cropmap_seconds))
    return len(features), *rates, f"{sklearn_seconds / cropmap_seconds:.1f}", f"{same:.3%}"


def object_features(folder):
    yield "Mean object size, px", "scikit-image: GLCM of one band, Mpx per CPU-s", "cropmap: all 80 features", "Ratio"
    with Case("brandenburg-s2").open() as scene, create_raster(folder / "five.tif", scene.grid, 5, "float32") as file:
        file.write(scene.read(scene.grid.window, FIVE_BANDS))
    with open_scene(folder / "five.tif", ImageOptions(bands=FIVE_BANDS)) as scene:
        for size in (100, 500, 5000):
            yield size, *_features_row(scene, size, folder)


def _features_row(scene, size, folder):
    features, _ = choose_object_features(scene, ["S8"])
    segments = segment_scene(scene, Segmentation(object_size=size), folder, Runner()).segments[0]
    ids = segments.read(scene.grid.window)
    # The loop gets 32 grey levels to our 256, which makes it several times faster.
    start, step = features.greys["nir"]
    grey = np.uint8(quantise(scene.read(scene.grid.window, ["nir"])[0], start, 8 * step, lowest=1, highest=32))

    def loop():
        for object_id, box in enumerate(find_objects(ids), 1):
            inside = grey[box] * (ids[box] == object_id)
            matrix = graycomatrix(inside, distances=[1], angles=np.arange(4) * np.pi / 4, levels=33, symmetric=True)
            summed = matrix[1:, 1:].sum(axis=3, keepdims=True)
            for name in PROPERTIES:
                graycoprops(summed, name)

    skimage_seconds = cpu_seconds(loop, repeats=1)
    cropmap_seconds = cpu_seconds(lambda: measure_objects(scene, segments, features, wanted=None, runner=Runner(1)))
    rates = (f"{ids.size / 1e6 / seconds:.2f}" for seconds in (skimage_seconds, cropmap_seconds))
    return *rates, f"{skimage_seconds / cropmap_seconds:.1f}"
