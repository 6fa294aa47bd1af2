import json

import geopandas
import numpy as np
import pytest
import rasterio
import rioxarray
from affine import Affine
from scenes import BANDS, TRANSFORM, make_farm, read_areas, read_raster, write_labels, write_raster

import cropmap
from cropmap.objects import hierarchy
from cropmap.tiles import plan

METHODS = {
    "forest": ("forest", {}),
    "svm": ("svm", {}),
    "max-likelihood": ("max-likelihood", {}),
    "unet": ("unet", {"steps": 60, "batch": 8, "folds": 2}),
    "obia-rf": ("obia-rf", {}),
    "pooled": ("max-likelihood", {"pool": True, "object_size": 50}),
    "svm on objects": ("svm", {"unit": "object", "scale": 4}),
}


@pytest.fixture(scope="module", params=METHODS)
def each_run(request, farm, tmp_path_factory):
    method, settings = METHODS[request.param]
    options = {"method": method, "settings": settings, "quick": True}
    return cropmap.classify(farm.image, labels=farm.labels, out=tmp_path_factory.mktemp("run"), **options), options


def test_every_method_maps_the_farm(farm, each_run):
    # The labels keep clear of the fields' edges, where methods that look around a pixel have never been.
    inside = np.tile(np.pad(np.ones((16, 16), bool), 2), (6, 6))
    assert np.mean(read_raster(each_run[0].map) == farm.truth, where=inside) > 0.95
    assert each_run[0].accuracy.overall_accuracy > 0.9


def test_the_saved_model_gives_the_same_map_in_any_tiles(farm, each_run, tmp_path, monkeypatch):
    # Objects may differ a little with the size of the blocks that they were merged in, so that stays as it was.
    monkeypatch.setattr(hierarchy, "tile_side", lambda *_, **__: 512)
    monkeypatch.setattr(plan, "_LARGEST_TILE", 32)
    again = cropmap.predict(each_run[0].model, farm.image, out=tmp_path)
    np.testing.assert_array_equal(read_raster(again.map), read_raster(each_run[0].map))
    np.testing.assert_allclose(read_raster(again.confidence), read_raster(each_run[0].confidence), atol=1)


def test_workers_do_not_change_the_result(farm, each_run, tmp_path):
    first, options = each_run
    again = cropmap.classify(farm.image, labels=farm.labels, out=tmp_path, workers=3, **options)
    np.testing.assert_array_equal(read_raster(again.confidence), read_raster(first.confidence))
    assert again.accuracy == first.accuracy


def test_nodata_stays_nodata_and_what_lies_under_it_changes_nothing(farm, each_run, tmp_path):
    missing = np.hypot(*np.mgrid[:120, :120]) < 50
    maps = []
    for fill in (-1, 5):
        image = write_raster(tmp_path / "a.tif", np.where(missing, np.float32(fill), farm.values), BANDS, nodata=fill)
        result = cropmap.predict(each_run[0].model, image, out=tmp_path / str(fill))
        maps.append(read_raster(result.map))
        np.testing.assert_array_equal(read_raster(result.confidence) == 255, missing)
    np.testing.assert_array_equal(maps[0] == 0, missing)
    np.testing.assert_array_equal(*maps)


def test_the_map_is_a_cog_with_colours_and_names(run):
    with rasterio.open(run.map) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (file.nodata, file.transform, file.tags()["CLASS_2"]) == (0, TRANSFORM, "soil")
        assert len({file.colormap(1)[value] for value in (1, 2, 3)}) == 3
    assert "<Category>wheat</Category>" in (run.folder / "map.tif.aux.xml").read_text()


def test_areas_count_the_map_and_are_ground_hectares(run):
    mapped = read_raster(run.map)
    for row in read_areas(run.folder).values():
        assert int(row["pixels"]) == (mapped == int(row["value"])).sum()
        # UTM shrinks lengths by 0.9996 on its central meridian.
        assert float(row["hectares"]) == pytest.approx(int(row["pixels"]) / 100 / 0.9996**2, rel=1e-5)


def test_the_accuracy_file_names_its_axes_and_method(run):
    accuracy = json.loads((run.folder / "accuracy.json").read_text())
    assert {"format", "overall_accuracy", "balanced_accuracy", "kappa", "macro_f1", "weighting"} <= set(accuracy)
    assert (accuracy["confusion_matrix"]["rows"], accuracy["validation"]["method"]) == ("reference", "cross-validation")
    assert np.sum(accuracy["as_labelled"]["confusion_matrix"]["pixels"]) == 18 * 14 * 14


def test_open_data_sets_arrays_and_data_frames_give_the_same_map(farm, run, tmp_path):
    with rasterio.open(farm.image) as dataset, rioxarray.open_rasterio(farm.image) as array:
        for image in (dataset, array):
            labels = geopandas.read_file(farm.labels)[::-1]
            result = cropmap.classify(image, labels=labels, out=tmp_path, quick=True, overwrite=True)
            np.testing.assert_array_equal(read_raster(result.confidence), read_raster(run.confidence))


def test_a_photograph_without_georeferencing_gets_pixels_and_no_hectares(farm, tmp_path):
    plain = {"crs": None, "transform": None, "driver": "PNG"}
    image = write_raster(tmp_path / "photo.png", np.uint8(farm.values[2::-1].clip(0) * 800), **plain)
    labels = write_raster(tmp_path / "labels.png", np.uint8(farm.truth * (np.arange(120) % 40 < 20)), **plain)
    result = cropmap.classify(image, labels=labels, out=tmp_path / "run", quick=True)
    assert farm.agreement(result.map) > 0.9
    assert {row["hectares"] for row in read_areas(result.folder).values()} == {""}


def test_finer_pixels_are_classified_at_the_models_size(farm, run, tmp_path):
    finer = farm.values.repeat(2, axis=1).repeat(2, axis=2)
    image = write_raster(tmp_path / "finer.tif", finer, BANDS, transform=TRANSFORM @ Affine.scale(0.5))
    result = cropmap.predict(run.model, image, out=tmp_path / "run")
    np.testing.assert_array_equal(read_raster(result.map)[::2, ::2], read_raster(run.map))


def test_another_value_scale_is_refused_until_it_is_stated(farm, run, tmp_path):
    image = write_raster(tmp_path / "counts.tif", np.uint16(farm.values.clip(1e-4) * 10_000), BANDS)
    with pytest.raises(cropmap.CropmapError, match="`scale=`"):
        cropmap.predict(run.model, image, out=tmp_path / "run")
    assert farm.agreement(cropmap.predict(run.model, image, out=tmp_path / "run", scale=1e-4).map) > 0.9


def test_class_names_stay_text_in_the_report_and_the_table(farm, tmp_path):
    names = {"maize": "<b>x</b>", "soil": "=1+1", "wheat": "小麦"}
    labels = write_labels(tmp_path / "a.gpkg", farm.fields, [names[crop] for crop in farm.crops])
    result = cropmap.classify(farm.image, labels=labels, out=tmp_path / "run", method="max-likelihood")
    page = result.report.read_text(encoding="utf-8")
    assert "<b>x</b>" not in page
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert set(read_areas(result.folder)) == {"<b>x</b>", "'=1+1", "小麦"}


@pytest.mark.parametrize(
    ("metres", "across", "method"), [(0.02, 8, "unet"), (0.02, 4, "context-forest"), (10, 8, "context-forest")]
)
def test_auto_tries_the_network_for_fine_pixels_with_enough_labels(tmp_path, metres, across, method):
    farm = make_farm(tmp_path, across, side=26, transform=TRANSFORM @ Affine.scale(metres / 10))
    assert cropmap.inspect(farm.image, labels=farm.labels).members[0] == method


def test_objects_carry_the_maps_class_and_confidence(farm, tmp_path):
    result = cropmap.classify(farm.image, labels=farm.labels, out=tmp_path, method="obia-rf", quick=True, polygons=True)
    objects, ids = geopandas.read_file(result.objects).sort_values("id"), read_raster(result.segments)
    values = objects["class"].map({"maize": 1, "soil": 2, "wheat": 3}).to_numpy()
    np.testing.assert_array_equal(values[ids - 1], read_raster(result.map))
    np.testing.assert_allclose(objects["confidence"].to_numpy()[ids - 1], read_raster(result.confidence), atol=0.6)
    assert len(objects.columns) == 64 + len(["id", "class", "confidence", "geometry"])
    page = result.report.read_text(encoding="utf-8")
    assert all(text in page for text in ("Outlines at scale", "Rate of change", "Out-of-bag error", "In the top 20"))


def test_points_label_objects(farm, tmp_path):
    labels = write_labels(tmp_path / "points.gpkg", [field.centroid for field in farm.fields], farm.crops)
    result = cropmap.classify(farm.image, labels=labels, out=tmp_path / "run", method="obia-rf", quick=True)
    assert farm.agreement(result.map) > 0.97


def test_pooling_mends_a_noisy_map(tmp_path):
    farm = make_farm(tmp_path, noise=0.06)
    options = {"labels": farm.labels, "out": tmp_path / "run", "method": "max-likelihood", "overwrite": True}
    plain = farm.agreement(cropmap.classify(farm.image, **options).map)
    pooled = cropmap.classify(farm.image, settings={"pool": True}, **options)
    assert 1 - farm.agreement(pooled.map) < (1 - plain) / 3
    assert pooled.accuracy.overall_accuracy > plain + 0.05
