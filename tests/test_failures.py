import json
import shutil
import zipfile

import pytest
from scenes import BANDS, pixel_box, write_labels, write_raster

import cropmap


@pytest.fixture
def refused(command, tmp_path):
    """The message of a command that must fail and leave nothing behind."""

    def call(*arguments):
        with pytest.raises(SystemExit) as end:
            command(*arguments, "-o", tmp_path / "new" / "run")
        assert not (tmp_path / "new").exists()
        return end.value.code

    return call


def test_a_missing_file_is_named(farm, refused):
    assert "lost.tif does not exist" in refused("classify", "lost.tif", "--labels", farm.labels)
    assert "lost.gpkg does not exist" in refused("classify", farm.image, "--labels", "lost.gpkg")
    assert "lost.cropmap does not exist" in refused("predict", "lost.cropmap", farm.image)


def test_labels_that_miss_the_image_show_both_extents(farm, refused, tmp_path):
    labels = write_labels(tmp_path / "a.gpkg", [pixel_box(0, 900, 5, 905), pixel_box(0, 910, 5, 915)], "ab")
    message = refused("classify", farm.image, "--labels", labels)
    assert "x 509000 to 509150" in message
    assert "x 500000 to 501200" in message


def test_a_single_class_is_named(farm, refused, tmp_path):
    labels = write_labels(tmp_path / "a.gpkg", farm.fields, ["maize"] * 36)
    assert "only one usable class, 'maize'" in refused("classify", farm.image, "--labels", labels)


def test_a_band_missing_at_prediction_is_named(farm, run, refused, tmp_path):
    image = write_raster(tmp_path / "a.tif", farm.values[:4], BANDS[:4])
    assert "needs the band nir" in refused("predict", run.model, image)


def test_a_truncated_image_is_named(farm, run, refused, tmp_path):
    write_raster(tmp_path / "cut.tif", farm.values)
    (tmp_path / "cut.tif").write_bytes((tmp_path / "cut.tif").read_bytes()[:100_000])
    assert "cut.tif is damaged" in refused("predict", run.model, tmp_path / "cut.tif", "--bands", ",".join(BANDS))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--method", "frost"], "no method or recipe file 'frost'"),
        (["--set", "tress=5"], "no single setting 'tress'"),
        (["--set", "trees=many"], "trees=many is not valid"),
        (["--features", "ndvy"], "no feature 'ndvy'"),
        (["--bands", "red,nir"], "gives 2 names, but there are 5 bands"),
        (["--sensor", "spot"], "no sensor preset 'spot'"),
        (["--class-field", "crop"], "no field 'crop'"),
        (["--min-area", "3 acres"], "takes square metres"),
        (["--object-size", "50"], "does not segment the image"),
        (["--method", "obia-rf", "--object-size", "50", "--segment-scale", "9"], "Give only one"),
        (["--method", "obia-rf", "--segment-scale", "-1"], "greater than 0"),
        (["--method", "obia-rf", "--features", "S9"], "S1 to S8"),
        (["--method", "obia-rf", "--set", "band_weights=swir1:2"], "names 'swir1'"),
        (["--method", "unet", "--set", "unit=object"], "unet needs unit = 'pixel'"),
        (["--parcels", "lost.shp"], "lost.shp does not exist"),
        (["--workers", "0"], "1 or more"),
    ],
)
def test_a_wrong_option_is_explained(farm, refused, options, cause):
    assert cause in refused("classify", farm.image, "--labels", farm.labels, *options)


def test_damaged_and_newer_models_are_refused(farm, run, refused, tmp_path):
    model = tmp_path / "model.cropmap"
    model.write_bytes(run.model.read_bytes()[:-200])
    assert "damaged" in refused("predict", model, farm.image)
    with zipfile.ZipFile(run.model) as source, zipfile.ZipFile(model, "w") as target:
        target.writestr("manifest.json", json.dumps(json.loads(source.read("manifest.json")) | {"format": 99}))
    assert "newer cropmap" in refused("predict", model, farm.image)


def test_an_earlier_run_survives_a_second_one_and_an_interrupted_overwrite(farm, run, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}

    def interrupt(stage, done, total):
        if stage == "Mapping" and done:
            raise KeyboardInterrupt

    with pytest.raises(cropmap.CropmapError, match="`overwrite=True`"):
        cropmap.classify(farm.image, labels=farm.labels, out=folder)
    with pytest.raises(KeyboardInterrupt):
        cropmap.classify(farm.image, labels=farm.labels, out=folder, quick=True, overwrite=True, progress=interrupt)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_an_output_never_replaces_an_input(farm, tmp_path):
    image = shutil.copy(farm.image, tmp_path / "map.tif")
    with pytest.raises(cropmap.CropmapError, match="is an input"):
        cropmap.classify(image, labels=farm.labels, out=tmp_path, overwrite=True)
    boundary = shutil.copy(farm.labels, tmp_path / "parcels.gpkg")
    with pytest.raises(cropmap.CropmapError, match="is an input"):
        cropmap.classify(farm.image, labels=farm.labels, boundary=boundary, out=tmp_path, overwrite=True)


def test_segmenting_into_a_run_keeps_its_model(farm, run, tmp_path):
    cropmap.segment(farm.image, out=shutil.copytree(run.folder, tmp_path / "run"), segment_scale=20, overwrite=True)
    assert (tmp_path / "run/model.cropmap").read_bytes() == run.model.read_bytes()


def test_unnamed_bands_must_be_as_many_as_in_training(farm, refused, tmp_path):
    run = cropmap.train(
        write_raster(tmp_path / "a.tif", farm.values[:4]), labels=farm.labels, out=tmp_path / "run", quick=True
    )
    assert "4 bands without names" in refused("predict", run.model, write_raster(tmp_path / "b.tif", farm.values))


def test_overwriting_removes_our_stale_files_but_not_the_users(farm, run, tmp_path):
    cropmap.predict(run.model, farm.image, out=tmp_path, polygons=True)
    shutil.copy(farm.labels, tmp_path / "parcels.gpkg")
    cropmap.predict(run.model, farm.image, out=tmp_path, overwrite=True)
    assert [(tmp_path / name).exists() for name in ("objects.gpkg", "parcels.gpkg")] == [False, True]
