import json

import geopandas
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from scenes import TRANSFORM, make_farm, pixel_box, read_raster, write_labels, write_shapes

import cropmap

HECTARES_PER_PIXEL = 0.01 / 0.9996**2
RECIPES = {
    "pixels": {"method": "forest", "settings": {"smoothing": 0, "bag": 1, "samples_per_class": 5000}},
    "pooled": {"method": "forest", "settings": {"pool": True}},
    "objects": {"method": "obia-rf", "segment_scale": 8},
    "parcels": {"method": "obia-rf", "settings": {"unit": "parcel"}},
}


def classified(farm, parcels, folder, labels=None, **options):
    result = cropmap.classify(
        farm.image, labels=labels or farm.labels, parcels=parcels, out=folder, quick=True, **options
    )
    return geopandas.read_file(result.parcels, fid_as_index=True), result


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_parcel_gets_its_crop(farm, tmp_path, recipe):
    found, _ = classified(farm, write_shapes(tmp_path / "a.gpkg", farm.fields), tmp_path / "run", **RECIPES[recipe])
    assert found["main_class"].tolist() == farm.crops
    assert found["basis"].tolist() == ["held out", "map"] * 18
    assert found["confidence"].between(50, 100).all()
    np.testing.assert_allclose(found[["ha_maize", "ha_soil", "ha_wheat"]].sum(axis=1), 400 * HECTARES_PER_PIXEL, 1e-5)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("tested", [False, True], ids=["folds", "test labels"])
def test_a_register_cannot_confirm_itself(tmp_path, recipe, tested):
    farm = make_farm(tmp_path, across=8, side=12)
    declared = [*farm.crops[:27], "soil" if farm.crops[27] != "soil" else "maize", *farm.crops[28:]]
    register = write_labels(tmp_path / "register.gpkg", farm.fields, declared)
    labels = write_labels(tmp_path / "labels.gpkg", farm.fields[:-4], declared[:-4]) if tested else register
    test = write_labels(tmp_path / "test.gpkg", farm.fields[-4:], declared[-4:]) if tested else None
    found, result = classified(farm, register, tmp_path / "run", labels, test_labels=test, **RECIPES[recipe])
    assert found["main_class"].iloc[27] == farm.crops[27]
    assert np.mean(found["main_class"] == farm.crops) > 0.95
    if recipe == "pixels":
        assert np.mean(read_raster(result.map)[36:48, 36:48] != farm.truth[36:48, 36:48]) > 0.5, "the map learnt it"
    assert found["class"].tolist() == declared


def test_several_points_on_one_parcel_are_held_out_together(farm, tmp_path):
    points = [
        shapely.Point(field.centroid.x + shift, field.centroid.y)
        for field in farm.fields
        for shift in range(-70, 90, 20)
    ]
    labels = write_labels(tmp_path / "points.gpkg", points, np.repeat(farm.crops, 8))
    found, result = classified(farm, write_shapes(tmp_path / "a.gpkg", farm.fields), tmp_path / "run", labels)
    assert result.accuracy.validation.groups <= 36
    assert set(found["basis"]) == {"held out"}


def test_a_saved_model_keeps_silent_on_the_parcels_that_it_learnt(farm, run, tmp_path):
    parcels = write_shapes(tmp_path / "a.gpkg", farm.fields)
    found = geopandas.read_file(cropmap.predict(run.model, farm.image, parcels=parcels, out=tmp_path / "run").parcels)
    assert found["basis"].tolist() == ["training label", "map"] * 18
    assert found[["main_class", "ha_maize"]][::2].isna().all(axis=None)
    boundary = write_shapes(tmp_path / "b.gpkg", [pixel_box(20, 20, 120, 120)])
    part = cropmap.predict(run.model, farm.image, parcels=parcels, boundary=boundary, out=tmp_path / "part")
    assert geopandas.read_file(part.parcels)["basis"][7:10].tolist() == ["map", "training label", "map"]
    other = make_farm(tmp_path, seed=5)
    found = geopandas.read_file(cropmap.predict(run.model, other.image, parcels=parcels, out=tmp_path / "new").parcels)
    assert found["main_class"].tolist() == other.crops


def test_overlapping_districts_each_sum_the_map(farm, tmp_path):
    boxes = [(0, 0, 120, 120), (0, 0, 70, 120), (0, 0, 70, 120), (30, 30, 200, 95), (500, 500, 510, 510)]
    found, result = classified(
        farm, write_shapes(tmp_path / "a.gpkg", [pixel_box(*b) for b in boxes]), tmp_path / "run"
    )
    expected = [(read_raster(result.map)[top:bottom, left:right] == 3).sum() for top, left, bottom, right in boxes]
    np.testing.assert_allclose(found["ha_wheat"], np.multiply(expected, HECTARES_PER_PIXEL), rtol=1e-5)
    assert found["basis"].tolist() == ["map"] * 4 + ["no data"]


@pytest.mark.parametrize("as_file", [True, False])
def test_attributes_shapes_and_coordinate_system_come_back_as_they_were(farm, tmp_path, as_file):
    table = {
        "owner": ["Müller", None, "=1+1"],
        "number": pd.array([7, None, 2**53 + 1], "Int64"),
        "sown": pd.to_datetime(["2026-04-01", None, "2026-05-02"]).as_unit("ms"),
        "Confidence": [0.5, None, 2.0],
    }
    tiny = shapely.Point(TRANSFORM @ (25.1, 5.1)).buffer(0.5)
    given = geopandas.GeoDataFrame(table, geometry=[farm.fields[1], None, tiny], crs=32633).to_crs(4326)
    given.assign(fid=[10, 20, 30]).to_file(tmp_path / "a.gpkg")
    found, result = classified(farm, tmp_path / "a.gpkg" if as_file else given, tmp_path / "run")
    expected = geopandas.read_file(tmp_path / "a.gpkg", fid_as_index=True)
    pd.testing.assert_frame_equal(
        found[list(table)].reset_index(drop=True), expected[list(table)].reset_index(drop=True)
    )
    assert found.index.tolist() == ([10, 20, 30] if as_file else [1, 2, 3])
    assert (found.crs, found.geometry.iloc[0].equals(given.geometry[0])) == (given.crs, True)
    assert found["main_class"].fillna("").tolist() == [farm.crops[1], "", farm.crops[1]]
    assert "confidence_2" in found
    assert pyogrio.raw.read(result.parcels, where="number > 9")[3][1].tolist() == [2**53 + 1]
    assert pyogrio.read_info(result.parcels)["dtypes"][1] == "int64"


@pytest.mark.parametrize("as_file", [True, False])
def test_a_time_keeps_its_moment_and_a_date_stays_a_date(farm, tmp_path, as_file):
    properties = [{"seen": "2026-05-02T10:30:00+02:00", "sown": "2026-04-01"}, {"seen": None, "sown": None}]
    shapes = geopandas.GeoSeries(farm.fields[:2], crs=32633).to_crs(4326)
    features = [
        {"type": "Feature", "properties": attributes, "geometry": shape.__geo_interface__}
        for attributes, shape in zip(properties, shapes, strict=True)
    ]
    (path := tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    _, result = classified(farm, path if as_file else geopandas.read_file(path), tmp_path / "run")
    seen, sown = pyogrio.raw.read(result.parcels, datetime_as_string=True)[3][:2]
    assert seen.tolist() == ["2026-05-02T08:30:00Z", None]
    assert sown.tolist() == ["2026-04-01" if as_file else "2026-04-01T00:00:00", None]


def test_parcels_as_objects_leave_the_rest_unmapped_and_are_needed_to_predict(farm, tmp_path):
    parcels = write_shapes(tmp_path / "a.gpkg", farm.fields[:30])
    _, result = classified(farm, parcels, tmp_path / "run", polygons=True, **RECIPES["parcels"])
    np.testing.assert_array_equal(read_raster(result.map), farm.truth * (np.arange(120) < 100)[:, None])
    assert geopandas.read_file(result.objects).sort_values("id")["class"].tolist() == farm.crops[:30]
    with pytest.raises(cropmap.CropmapError, match="`parcels=`"):
        cropmap.predict(result.model, farm.image, out=tmp_path / "again")


def test_lists_stay_text_and_an_encoding_is_for_shapefiles_only(farm, tmp_path):
    labels = write_labels(tmp_path / "a.gpkg", farm.fields, [crop.replace("wheat", "blé") for crop in farm.crops])
    shape = shapely.geometry.mapping(geopandas.GeoSeries(farm.fields, crs=32633).to_crs(4326)[0])
    (tmp_path / "a.geojson").write_text(
        json.dumps({"type": "Feature", "properties": {"tags": ["a", "b"]}, "geometry": shape})
    )
    found, _ = classified(farm, tmp_path / "a.geojson", tmp_path / "run", labels, encoding="cp1252")
    assert (found["tags"].tolist(), "ha_blé" in found) == (['["a", "b"]'], True)
