import subprocess
import sys

import pytest
from scenes import case_arguments, needs_data, read_areas

import cropmap
from cropmap.recipes.loading import MethodOptions, load_recipe, shipped_names


def test_help_loads_no_heavy_library():
    script = "import sys, cropmap.cli; print({'numpy', 'rasterio', 'torch', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_demo_writes_every_output_and_credits_its_scene(command, tmp_path):
    assert "soybean" in command("demo", "-o", tmp_path)
    names = {"map.tif", "confidence.tif", "areas.csv", "accuracy.json", "report.html", "model.cropmap"}
    assert {path.name for path in tmp_path.iterdir()} - {"segments.tif"} == {
        *names,
        "familiar.tif",
        "review.gpkg",
        "map.tif.aux.xml",
    }
    assert "CC BY 3.0" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_train_then_predict_into_the_same_folder(command, farm, tmp_path):
    printed = command("train", farm.image, "--labels", farm.labels, "-o", tmp_path, "--quick", "--set", "radii=1,2")
    assert "Overall accuracy" in printed
    assert command("predict", tmp_path, farm.image, "-o", tmp_path, "--quiet") == ""
    assert farm.agreement(tmp_path / "map.tif") > 0.9
    assert (tmp_path / "model.cropmap").exists()


def test_inspect_shows_the_grid_bands_and_labels(command, farm):
    printed = command("inspect", farm.image, "--labels", farm.labels)
    for text in ("120 x 120 pixels of 10 m, EPSG:32633", "rededge", "reflectance", "ndvi", f"{6 * 14 * 14:,}"):
        assert text in printed


@pytest.mark.parametrize("name", shipped_names())
def test_a_printed_recipe_loads_as_the_same_method(command, tmp_path, name):
    assert name in command("methods")
    (tmp_path / "mine.toml").write_text(command("methods", name), encoding="utf-8")
    assert load_recipe(tmp_path / "mine.toml") == load_recipe(name)
    assert load_recipe(name, MethodOptions(quick=True)) != load_recipe(name)


def test_progress_reaches_the_end_of_every_stage(farm, tmp_path):
    left = {}

    def note(stage, done, total):
        left[stage] = min(left.get(stage, total), total - done)

    cropmap.classify(farm.image, labels=farm.labels, out=tmp_path, quick=True, progress=note)
    assert {"Training and validating", "Mapping"} <= set(left)
    assert set(left.values()) == {0}


@needs_data
@pytest.mark.parametrize(
    ("case", "classes"), [("beet-uav", 3), ("brandenburg-s2", 7), ("carolina-landsat", 5), ("indian-pines", 9)]
)
def test_the_real_cases_run(command, tmp_path, case, classes):
    command("classify", *case_arguments(case), "-o", tmp_path, "--quick")
    assert len(read_areas(tmp_path)) == classes
