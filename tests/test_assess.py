import geopandas
import numpy as np
import pytest
import shapely
from scenes import TRANSFORM, read_areas, write_labels, write_raster

import cropmap
from cropmap.validation.areas import StratifiedSample, allocate

COUNTS = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])


def test_olofssons_worked_example():
    mapped, reference = np.divmod(np.arange(16).repeat(COUNTS.ravel()), 4)
    sample = StratifiedSample(mapped, 0.09 * np.array([200_000, 150_000, 3_200_000, 6_450_000]), reference, mapped)

    def table(estimate, digits):
        return [(round(figure.value, digits), round(figure.margin, digits)) for figure in map(estimate, range(4))]

    assert table(sample.area, 0) == [(21_158, 6_158), (11_686, 3_756), (285_770, 15_510), (581_386, 16_282)]
    assert table(sample.users_accuracy, 3) == [(0.880, 0.074), (0.733, 0.101), (0.927, 0.040), (0.963, 0.021)]
    assert table(sample.producers_accuracy, 3) == [(0.749, 0.213), (0.847, 0.254), (0.935, 0.034), (0.962, 0.018)]
    assert (round(sample.overall_accuracy().value, 4), round(sample.overall_accuracy().margin, 4)) == (0.9465, 0.0185)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The truth, and another program's map of it that is wrong at a fifth of its pixels."""
    rng = np.random.default_rng(0)
    truth = rng.choice([1, 2, 7], (600, 100), p=[0.7, 0.25, 0.05])
    mapped = np.where(rng.random(truth.shape) < 0.3, rng.choice([1, 2, 7], truth.shape), truth)
    return truth, write_raster(tmp_path_factory.mktemp("site") / "theirs.tif", np.uint8(mapped))


def surveyed(path, truth):
    points = geopandas.read_file(path)
    cols, rows = ~TRANSFORM @ (points.geometry.x.to_numpy(), points.geometry.y.to_numpy())
    return points.assign(**{"class": truth[rows.astype(int), cols.astype(int)].astype(str)})


def test_the_intervals_cover_the_true_areas_95_times_in_100(site, tmp_path):
    truth, covered = site[0], []
    for seed in range(120):
        drawn = cropmap.sample(site[1], out=tmp_path / "points.gpkg", seed=seed, overwrite=True, count=300)
        result = cropmap.assess(site[1], labels=surveyed(drawn.path, truth), out=tmp_path / "run", overwrite=True)
        hectares = [(truth == area.value).sum() * area.hectares / area.pixels for area in result.areas]
        covered += [
            abs(area.estimate.value - true_hectares) <= area.estimate.margin
            for area, true_hectares in zip(result.areas, hectares, strict=True)
        ]
    assert 0.9 <= np.mean(covered) <= 0.99


def test_a_sample_records_its_design_and_reaches_the_wanted_precision(site, tmp_path, command):
    assert "Fill in the class" in command("sample", site[1], "-o", tmp_path / "points.gpkg", "--precision", "2")
    points = geopandas.read_file(tmp_path / "points.gpkg")
    assert points["class"].isna().all()
    assert points["weight"].sum() == pytest.approx(600 / 0.9996**2, rel=1e-4)
    with pytest.raises(cropmap.CropmapError, match="Fill it in"):
        cropmap.assess(site[1], labels=tmp_path / "points.gpkg", out=tmp_path / "run")
    surveyed(tmp_path / "points.gpkg", site[0]).to_crs(4326).to_file(tmp_path / "done.shp")
    assert "Estimated, 95%" in command("assess", site[1], "--labels", tmp_path / "done.shp", "-o", tmp_path / "run")
    assert all(0 < float(row["margin_hectares"]) < 0.02 * 600 for row in read_areas(tmp_path / "run").values())


def test_a_sample_also_tests_another_map_of_the_same_ground_but_no_other(site, tmp_path):
    points = surveyed(cropmap.sample(site[1], out=tmp_path / "points.gpkg").path, site[0])
    first = cropmap.assess(site[1], labels=points, out=tmp_path / "first")
    second = cropmap.assess(
        write_raster(tmp_path / "perfect.tif", np.uint8(site[0])), labels=points, out=tmp_path / "second"
    )
    assert second.accuracy.overall_accuracy == pytest.approx(1)
    assert [area.estimate for area in second.areas] == [area.estimate for area in first.areas]
    with pytest.raises(cropmap.CropmapError, match="does not cover"):
        cropmap.assess(
            write_raster(tmp_path / "half.tif", np.uint8(site[0][:300])), labels=points, out=tmp_path / "third"
        )


def test_outside_points_get_intervals_only_with_their_design(site, tmp_path):
    rows, cols = np.random.default_rng(0).integers((600, 100), size=(400, 2)).T
    labels = write_labels(
        tmp_path / "a.gpkg", shapely.points(*TRANSFORM @ (cols + 0.5, rows + 0.5)), site[0][rows, cols]
    )
    assert cropmap.assess(site[1], labels=labels, out=tmp_path / "plain").areas[0].estimate is None
    estimate = cropmap.assess(site[1], labels=labels, out=tmp_path / "stated", design="simple-random").areas[0].estimate
    share = np.mean(site[0][rows, cols] == 1)
    assert estimate.margin / estimate.value == pytest.approx(1.96 * np.sqrt((1 - share) / share / 399))


def test_polygons_never_get_area_intervals_and_training_fields_never_test(farm, run, tmp_path):
    labels = write_labels(tmp_path / "a.gpkg", farm.fields, farm.crops)
    result = cropmap.assess(run.folder, labels=labels, out=tmp_path / "plain")
    assert sum(entry.fields for entry in result.accuracy.classes) == 18
    assert "estimated_hectares" not in read_areas(result.folder)["soil"]
    with pytest.raises(cropmap.CropmapError, match="single points"):
        cropmap.assess(run.folder, labels=labels, out=tmp_path / "stated", design="stratified")


def test_rare_classes_get_points_enough_and_never_more_than_their_pixels():
    assert allocate(1000, np.array([90_000, 990, 10]), add_for_rare=True).tolist() == [990, 50, 10]
    assert allocate(300, np.array([90_000, 990, 10]), add_for_rare=False).tolist() == [240, 50, 10]


def test_what_would_bias_a_sample_is_refused_or_left_out(site, tmp_path):
    points = surveyed(cropmap.sample(site[1], out=tmp_path / "points.gpkg").path, site[0])
    points.to_file(tmp_path / "points.gpkg", layer="sample")
    once, twice = (
        cropmap.assess(site[1], labels=survey, out=tmp_path / "run", overwrite=True)
        for survey in (points, points.iloc[[*range(len(points)), *range(99)]])
    )
    assert twice.areas == once.areas
    for options, cause in [
        ({"labels": tmp_path / "points.gpkg", "where": "class <> '7'"}, "bias"),
        ({"labels": points.drop(columns="stratum")}, "lost stratum"),
    ]:
        with pytest.raises(cropmap.CropmapError, match=cause):
            cropmap.assess(site[1], out=tmp_path / "other", **options)
    with pytest.raises(cropmap.CropmapError, match="were filled in"):
        cropmap.sample(site[1], out=tmp_path / "points.gpkg", overwrite=True)


def test_whether_zero_is_a_class_must_be_said(site, tmp_path):
    theirs = write_raster(tmp_path / "a.tif", np.uint8(site[0] - 1))
    with pytest.raises(cropmap.CropmapError, match='`nodata="none"`'):
        cropmap.sample(theirs, out=tmp_path / "a.gpkg")
    assert [
        len(cropmap.sample(theirs, out=tmp_path / f"{nodata}.gpkg", nodata=nodata).strata) for nodata in ("none", 0)
    ] == [3, 2]


def test_a_saved_models_map_is_not_tested_on_its_training_labels(farm, run, tmp_path):
    cropmap.predict(run.model, farm.image, out=tmp_path / "again")
    with pytest.raises(cropmap.CropmapError, match="trained on every label"):
        cropmap.assess(tmp_path / "again", labels=farm.labels, out=tmp_path / "test")
