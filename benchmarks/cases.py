"""The whole job on the real cases, beside Orfeo ToolBox."""

import json
import shutil
from dataclasses import replace

import geopandas
import numpy as np
import rasterio
from measuring import COST_HEADINGS, CROPMAP, DATA, Case, create_raster, run

STAND_IN_CRS = "EPSG:32633"
METHODS = {"beet-uav": ("unet", "forest", "obia-rf")}
USUAL_METHODS = ("forest", "svm", "max-likelihood", "obia-rf")


def whole_jobs(folder, names=None):
    yield (
        "Case",
        "Tool",
        "Macro F1",
        "Balanced accuracy",
        "As reported",
        *COST_HEADINGS,
        "Mapping alone: CPU, s",
        "Peak MB",
    )
    for case in map(Case, names or sorted(path.name for path in (DATA / "cases").iterdir())):
        if shutil.which("otbcli_ImageClassifier"):
            yield _row(case, "Orfeo ToolBox", folder / case.name, "", *_orfeo(case, folder / case.name))
        for method in METHODS.get(case.name, USUAL_METHODS):
            out, images = folder / f"{case.name}-{method}", [*case.images, *case.options]
            whole = run(*CROPMAP, "classify", *images, "--labels", case.labels, "--method", method, "-o", out)
            mapping = run(*CROPMAP, "predict", out, *images, "-o", out / "again")
            reported = json.loads((out / "accuracy.json").read_text())["balanced_accuracy"]
            yield _row(case, f"`{method}`", out, f"{reported:.3f}", whole, mapping)


def start_up(folder):
    yield "Command", *COST_HEADINGS
    for name, arguments in [("--help", []), ("demo", ["-o", folder, "--overwrite"])]:
        cost = min((run(*CROPMAP, name, *arguments) for _ in range(3)), key=lambda cost: cost.wall)
        yield f"`cropmap {name}`", f"{cost.cpu:.2f}", f"{cost.wall:.2f}", cost.cells[2]


def _row(case, tool, out, reported, whole, mapping):
    score = case.score(out)
    figures = f"{score['macro_f1']:.3f}", f"{score['balanced_accuracy']:.3f}", reported
    return case.name, tool, *figures, *whole.cells, *mapping.cells[::2]


def _orfeo(case, out):
    """A depth-25 forest and a majority filter. The stack and the whole-number classes that it needs are not timed."""
    out.mkdir()
    image, labels, model = out / "stack.tif", out / "labels.shp", out / "forest.txt"
    with case.open() as scene:
        # OTB finds an unnamed coordinate system different from itself, so both inputs get a stand-in.
        crs, grid = scene.grid.crs, replace(scene.grid, crs=STAND_IN_CRS)
        with create_raster(image, grid, len(scene.bands), "float32", interleave="band") as file:
            file.write(np.nan_to_num(scene.read(grid.window)))
    codes = {name: code for code, name in enumerate(case.classes, 1)}
    fields = geopandas.read_file(case.labels).to_crs(crs).set_crs(STAND_IN_CRS, allow_override=True)
    fields.assign(code=fields["class"].map(codes).astype("int32")).to_file(labels)
    (out / "areas.csv").write_text("value,class\n" + "".join(f"{code},{name}\n" for name, code in codes.items()))
    forest = ["-sample.vfn", "code", "-classifier", "rf", "-classifier.rf.max", "25"]
    training = run("otbcli_TrainImagesClassifier", "-io.il", image, "-io.vd", labels, *forest, "-io.out", model)
    mapping = run("otbcli_ImageClassifier", "-in", image, "-model", model, "-out", out / "raw.tif", "uint8")
    majority = ["-io.in", out / "raw.tif", "-io.out", out / "map.tif", "uint8", "-ip.radius", "2"]
    smoothing = run("otbcli_ClassificationMapRegularization", *majority)
    with rasterio.open(out / "map.tif", "r+") as file:
        file.crs = crs
    return training + mapping + smoothing, mapping
