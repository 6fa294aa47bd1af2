import csv
import shutil

import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from scenes import DATA, TRANSFORM, needs_data, read_raster, write_raster

import cropmap
from cropmap.labels.chips import LabelledChips
from cropmap.recipes.loading import load_for_chips
from cropmap.scene.chips import chip_reader
from cropmap.tiles.runner import Runner
from cropmap.training.chip_dataset import ChipDataset

COLOURS = {"maize": (40, 160, 40), "soil": (150, 110, 70), "=wheat": (200, 190, 60)}
DENSE = {"method": "dense", "settings": {"steps": 40}}


def pixels(name, rng, shape=(16, 16)):
    return np.uint8(rng.normal(COLOURS[name], 15, (*shape, 3)).clip(1, 255))


def make_chips(folder, seed, count=12):
    rng = np.random.default_rng(seed)
    for name in COLOURS:
        (folder / name).mkdir(parents=True)
        (folder / name / "Thumbs.db").write_bytes(b"junk")
        (folder / name / "._0.jpg").write_bytes(b"junk")
        for number in range(count):
            picture = Image.fromarray(pixels(name, rng, (24, 20) if number == 1 else (16, 16)))
            picture = {2: picture.convert("P"), 6: picture.convert("RGBA")}.get(number, picture)
            picture.save(folder / name / f"{number}.{['jpg', 'JPEG', 'png', 'TIF'][number % 4]}")
    return folder


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    return make_chips(tmp_path_factory.mktemp("chips") / "train", 0), make_chips(
        tmp_path_factory.mktemp("chips") / "test", 1, 7
    )


@pytest.fixture(scope="module")
def model(chips, tmp_path_factory):
    return cropmap.train(chips[0], out=tmp_path_factory.mktemp("run"), **DENSE)


def rows_of(result):
    with result.predictions.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


TINY_RSMPA = {"network": "test_efficientnet", "pretrained": False, "input_size": 32, "steps": 40, "evaluations": 2}


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("lcnet-13", {"steps": 40, "folds": 2}),
        ("unet", {"steps": 40, "batch": 4, "folds": 2}),
        ("svm", {}),
        ("rsmpa", TINY_RSMPA | {"head_evaluations": 4, "trial": {"steps": 2}}),
    ],
)
def test_each_kind_of_method_learns_chips_and_maps_a_raster(chips, tmp_path, method, settings):
    trained = cropmap.train(chips[0], out=tmp_path / "run", method=method, settings=settings)
    result = cropmap.predict(trained.model, chips[1], out=tmp_path / "test")
    assert result.accuracy.overall_accuracy > 0.9
    rng = np.random.default_rng(0)
    halves = np.hstack([pixels(name, rng, (48, 48)) for name in ("maize", "soil")])
    image = write_raster(tmp_path / "a.tif", halves.transpose(2, 0, 1), photometric="rgb")
    mapped = read_raster(cropmap.predict(trained.model, image, out=tmp_path / "map").map)
    assert np.mean(mapped[12:36, 12:32] == 2) > 0.9 < np.mean(mapped[12:36, 64:84] == 3)


def test_predictions_name_every_chip_and_keep_text_as_text(model, chips, tmp_path, command):
    assert "Overall accuracy" in command("predict", model.folder, chips[1], "-o", tmp_path / "a")
    rows = rows_of(cropmap.predict(model.model, chips[1], out=tmp_path / "b"))
    assert len(rows) == 21
    assert (rows[0]["path"], rows[0]["class"]) == ("'=wheat/0.jpg", "'=wheat")
    flat = cropmap.predict(model.model, chips[1] / "soil", out=tmp_path / "c")
    assert (flat.accuracy, {row["class"] for row in rows_of(flat)}) == (None, {"soil"})


def test_the_report_has_the_papers_evaluation_for_both_sets(model):
    page = model.report.read_text(encoding="utf-8")
    for text in ("Test chips", "Training chips", "one-against-rest", "MCC", "False positive rate", "Training accuracy"):
        assert text in page
    assert sum(entry.fields for entry in model.accuracy.on_training_data.classes) == 36


@pytest.mark.parametrize("name", ["4.jpg", "2.png", "3.TIF"])
def test_a_corrupt_chip_is_named(model, chips, tmp_path, name):
    folder = shutil.copytree(chips[0], tmp_path / "chips")
    path = folder / "soil" / name
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(cropmap.CropmapError, match=name):
        cropmap.train(folder, out=tmp_path / "run", **DENSE)
    with pytest.raises(cropmap.CropmapError, match=name):
        cropmap.predict(model.model, folder, out=tmp_path / "run")


def test_copies_count_once_and_never_test_their_originals(chips, tmp_path):
    folder, test = shutil.copytree(chips[0], tmp_path / "chips"), shutil.copytree(chips[1], tmp_path / "test")
    Image.open(folder / "soil/3.TIF").save(folder / "soil/copy.png")
    shutil.copy(folder / "soil/0.jpg", folder / "maize/disputed.jpg")
    shutil.copy(folder / "soil/4.jpg", test / "soil/seen.jpg")
    result = cropmap.train(folder, test_labels=test, out=tmp_path / "run", **DENSE)
    assert [entry.fields for entry in result.accuracy.on_training_data.classes] == [12, 12, 11]
    assert [entry.fields for entry in result.accuracy.classes] == [7, 7, 7]
    assert all(name in " ".join(result.notes) for name in ("copy.png", "disputed.jpg", "seen.jpg"))


def test_overlapping_georeferenced_chips_are_never_on_both_sides(tmp_path):
    rng = np.random.default_rng(0)
    for site, shift in np.ndindex(16, 4):
        (folder := tmp_path / "ab"[site % 2]).mkdir(exist_ok=True)
        place = TRANSFORM @ Affine.translation(site // 4 * 200 + 2 * shift, site % 4 * 200)
        write_raster(folder / f"{site}-{shift}.tif", np.uint16(rng.integers(1, 999, (5, 8, 8))), transform=place)
    found, recipe = LabelledChips.find(tmp_path), load_for_chips("svm")
    with chip_reader(found.paths) as reader:
        chips = found.checked(reader, Runner())
        dataset = ChipDataset.of(reader, chips, recipe.members, Runner(), side=8, folds=4, seed=0)
    sites = np.array([path.rpartition("-")[0] for path in chips.paths])
    folds = dataset.folds
    assert len(folds) == 4
    assert not any(set(sites[fold.training]) & set(sites[fold.held_out]) for fold in folds)


def test_what_is_no_chip_folder_is_explained(chips, farm, tmp_path):
    for name in ("train", "test"):
        shutil.copytree(chips[1], tmp_path / "both" / name)
    write_raster(shutil.copytree(chips[1], tmp_path / "mixed") / "soil/9.tif", farm.values)
    for source, cause in [
        (farm.image, "`labels="),
        (tmp_path / "both", "not classes"),
        (tmp_path / "mixed", "9.tif has 5 bands"),
    ]:
        with pytest.raises(cropmap.CropmapError, match=cause):
            cropmap.train(source, out=tmp_path / "run", **DENSE)


@needs_data
def test_real_chips_with_thirteen_bands(tmp_path):
    folder = DATA / "formats/chips-13band"
    trained = cropmap.train(folder, out=tmp_path / "run", **DENSE)
    assert trained.accuracy.overall_accuracy is None
    assert cropmap.predict(trained.model, folder, out=tmp_path / "test").accuracy.overall_accuracy == 1


@needs_data
def test_rsmpa_learns_real_chips_from_imagenet_weights(tmp_path):
    for path in DATA.glob("chips/eurosat/train/[FIR]*/*[0-3].jpg"):
        (tmp_path / "chips" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "chips" / path.parent.name)
    try:
        result = cropmap.train(
            tmp_path / "chips", out=tmp_path / "run", quick=True, settings={"steps": 30, "batch": 16}
        )
    except cropmap.CropmapError as error:
        if "cannot be had" not in str(error):
            raise
        pytest.skip("the model hub cannot be reached")
    assert result.accuracy.overall_accuracy > 0.75


@pytest.mark.parametrize("way", ["mask", "untagged", "one band"])
def test_a_chips_nodata_is_that_of_any_image(tmp_path, way):
    values, missing = np.float32(np.random.default_rng(0).random((3, 8, 8))), np.eye(8, dtype=bool)
    values[: {"mask": 0, "untagged": 3, "one band": 1}[way], missing] = -9999
    path = write_raster(tmp_path / "a.tif", values, nodata=-9999 if way == "one band" else None)
    if way == "mask":
        with rasterio.open(path, "r+") as file:
            file.write_mask(~missing)
    with chip_reader([str(path)]) as reader:
        np.testing.assert_array_equal(np.isnan(reader.read(str(path)).values), [missing] * 3)


def test_a_test_chip_that_overlaps_a_training_chip_tests_nothing(tmp_path):
    rng = np.random.default_rng(0)
    for name, crop, left in [
        ("train", "a", 0),
        ("train", "b", 50),
        ("test", "a", 1),
        ("test", "a", 8),
        ("test", "b", 90),
    ]:
        (tmp_path / name / crop).mkdir(parents=True, exist_ok=True)
        write_raster(
            tmp_path / name / crop / f"{left}.tif",
            np.float32(rng.random((2, 8, 8))),
            transform=TRANSFORM @ Affine.translation(left, 0),
        )
    result = cropmap.train(tmp_path / "train", test_labels=tmp_path / "test", method="forest", out=tmp_path / "run")
    assert "Left out the chips of test that overlap training chips: 1.tif." in result.notes
