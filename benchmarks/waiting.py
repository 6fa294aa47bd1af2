"""What a user waits for on small jobs: start-up, and a new map after a label edit."""

import statistics
import sys
import time

import geopandas
import numpy as np
import rasterio
import shapely
from measuring import CROPMAP, Case, create_raster, run
from sklearn.ensemble import ExtraTreesClassifier

import cropmap
from cropmap.features.choosing import choose_features
from cropmap.labels.labels import read_labels
from cropmap.labels.samples import draw_samples
from cropmap.learners.training_set import features_at
from cropmap.scene.grid import Window
from cropmap.tiles.runner import Runner

REPEATS = 9
SMALL_SIDE = 200
IMPORTS = "import rasterio, pyogrio, sklearn.ensemble"
VIEW = Window(1800, 1600, 2824, 2624)


def start_up(folder):
    yield "Command", "CPU, s", "Wall, s", "Times the imports' CPU"
    imports_cpu, imports_wall = _median_cost(lambda _: (sys.executable, "-c", IMPORTS))
    yield f'`python -c "{IMPORTS}"`', f"{imports_cpu:.2f}", f"{imports_wall:.2f}", "1"
    commands = {"`cropmap --help`": lambda _: (*CROPMAP, "--help")}
    for name in ("carolina-landsat", "brandenburg-s2"):
        commands |= _small_jobs(Case(name), folder / name)
    commands["`cropmap demo`"] = lambda turn: (*CROPMAP, "demo", "-o", folder / f"demo-{turn}")
    for name, command in commands.items():
        cpu, wall = _median_cost(command)
        yield name, f"{cpu:.2f}", f"{wall:.2f}", f"{cpu / imports_cpu:.2f}"


def _median_cost(command_of_turn):
    """After one run that compiles the kernels and the bytecode."""
    costs = [run("env", "-u", "PYTHONDONTWRITEBYTECODE", *command_of_turn(turn)) for turn in range(REPEATS + 1)][1:]
    return statistics.median(cost.cpu for cost in costs), statistics.median(cost.wall for cost in costs)


def _small_jobs(case, folder):
    """`classify` and `predict` on the middle of a case, with the labels that lie there."""
    folder.mkdir()
    image = folder / "image.tif"
    labels = folder / "labels.gpkg"
    with case.open() as scene:
        top = (scene.grid.height - SMALL_SIDE) // 2
        left = (scene.grid.width - SMALL_SIDE) // 2
        window = Window(top, left, top + SMALL_SIDE, left + SMALL_SIDE)
        with create_raster(image, scene.grid[window], len(scene.bands), "float32", nodata=np.nan) as file:
            file.descriptions = scene.bands
            file.write(scene.read(window))
    with rasterio.open(image) as file:
        fields = geopandas.read_file(case.labels).to_crs(file.crs).clip(shapely.box(*file.bounds))
    fields.to_file(labels)

    def classify(turn):
        return *CROPMAP, "classify", image, "--labels", labels, "-o", folder / f"run-{turn}"

    def predict(turn):
        return *CROPMAP, "predict", folder / "run-0", image, "-o", folder / f"map-{turn}"

    return {f"`classify` on {case.name}, {len(fields)} labels": classify, f"`predict` on {case.name}": predict}


def refitting(_):
    yield "Tool", "Fit, s", "Map the window, s", "Both, s"
    case = Case("beet-uav")
    fields = geopandas.read_file(case.labels)
    edits = [_with_one_edit(fields, number) for number in np.random.default_rng(0).choice(len(fields), REPEATS)]
    with cropmap.open(case.images) as scene:
        yield _row("cropmap, the first time", [_cropmap_seconds(scene, fields)])
        yield _row("cropmap, after an edit", [_cropmap_seconds(scene, labels) for labels in edits])
        yield _row("scikit-learn, after an edit", [_scikit_learn_seconds(scene, labels) for labels in edits[:3]])


def _with_one_edit(fields, number):
    edited = fields.copy()
    edited.loc[number, "class"] = "soil" if fields.loc[number, "class"] == "weed" else "weed"
    return edited


def _cropmap_seconds(scene, labels):
    start = time.perf_counter()
    model = cropmap.fit(scene, labels, method="forest")
    fitted = time.perf_counter()
    model.predict(scene).read(np.s_[VIEW.top : VIEW.bottom, VIEW.left : VIEW.right])
    return fitted - start, time.perf_counter() - fitted


def _scikit_learn_seconds(scene, labels):
    """The same kind of forest on as many samples and features. Making its tables is not timed."""
    features, _ = choose_features(scene, ["bands", "indices", "context"], radii=(1, 3, 7))
    samples, _ = draw_samples(scene, read_labels(labels, scene), Runner(), per_class=6000)
    table = features_at(scene, features, samples, Runner()).T
    values, valid = features.read(scene, VIEW)
    pixels = np.ascontiguousarray(values[:, valid].T)
    forest = ExtraTreesClassifier(100, max_features=0.2, bootstrap=True, max_samples=0.3, n_jobs=-1, random_state=0)
    start = time.perf_counter()
    forest.fit(table, samples.classes)
    fitted = time.perf_counter()
    forest.predict(pixels)
    return fitted - start, time.perf_counter() - fitted


def _row(name, times):
    fitting, mapping = np.transpose(times)
    return name, *(f"{np.median(seconds):.2f}" for seconds in (fitting, mapping, fitting + mapping))
