"""The whole job on the real cases, beside Orfeo ToolBox."""

import json
import shutil
from dataclasses import replace

import geopandas
import numpy as np
import rasterio
from measuring import COST_HEADINGS, CROPMAP, DATA, Case, create_raster, run

STAND_IN_CRS = "EPSG:32633"
DEFAULT = ("auto", "auto --quick")
SINGLE = {"beet-uav": ("unet", "forest", "obia-rf")}
PEER_RUNS = {"carolina-landsat": 9, "indian-pines": 5}
USUAL_SINGLE = ("forest", "svm", "max-likelihood", "obia-rf")


def whole_jobs(folder):
    yield from _compared(folder, lambda _: DEFAULT, with_peer=True)


def single_methods(folder):
    yield from _compared(folder, lambda name: SINGLE.get(name, USUAL_SINGLE), with_peer=False)


def _compared(folder, methods_for, with_peer):
    scores = "Macro F1", "As reported", "Balanced accuracy", "As reported", "Mapped over true areas"
    yield "Case", "Tool", *scores, *COST_HEADINGS, "Mapping alone: CPU, s", "Peak MB"
    for case in map(Case, sorted(path.name for path in (DATA / "cases").iterdir())):
        if with_peer and shutil.which("otbcli_ImageClassifier"):
            yield _median_orfeo_row(case, folder)
        for method in methods_for(case.name):
            out = folder / f"{case.name}-{method}"
            images = [*case.images, *case.options]
            whole = run(*CROPMAP, "classify", *images, "--labels", case.labels, "--method", *method.split(), "-o", out)
            mapping = run(*CROPMAP, "predict", out, *images, "-o", out / "again")
            reported = json.loads((out / "accuracy.json").read_text())
            yield _row(case, f"`{method}`", out, reported, whole, mapping)


def _row(case, tool, out, reported, whole, mapping):
    measured = case.score(out)
    figures = []
    for metric in ("macro_f1", "balanced_accuracy"):
        figures.append(f"{measured[metric]:.3f}")
        figures.append(f"{reported[metric]:.3f}" if reported else "")
    areas = ", ".join(map(str, measured["mapped_over_true_area"].values()))
    mapping_cpu, _, mapping_megabytes = mapping.cells
    return case.name, tool, *figures, areas, *whole.cells, mapping_cpu, mapping_megabytes


def _median_orfeo_row(case, folder):
    """OTB draws as many samples of each class as the smallest has, so with few labels one run is mostly luck."""
    rows = []
    for number in range(PEER_RUNS.get(case.name, 1)):
        out = folder / f"{case.name}-{number}"
        whole, mapping = _orfeo(case, out)
        rows.append(_row(case, "Orfeo ToolBox", out, reported=None, whole=whole, mapping=mapping))
    # By macro F1.
    rows.sort(key=lambda row: row[2])
    return rows[len(rows) // 2]


def _orfeo(case, out):
    """A depth-25 forest and a majority filter. The stack and the whole-number classes that it needs are not timed."""
    out.mkdir()
    image = out / "stack.tif"
    labels = out / "labels.shp"
    model = out / "forest.txt"
    with case.open() as scene:
        crs = scene.grid.crs
        # OTB finds an unnamed coordinate system different from itself, so both inputs get a stand-in.
        grid = replace(scene.grid, crs=STAND_IN_CRS)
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
