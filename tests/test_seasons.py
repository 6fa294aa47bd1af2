import shutil
import warnings

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from satellites import read_bands, write_season
from scenes import DATA, TRANSFORM, needs_data, pixel_box, read_areas, write_raster, write_shapes

import cropmap
from cropmap import CropmapError
from cropmap.scene import composite
from cropmap.scene.median import fill_gaps, median_of_dates
from cropmap.tiles import plan

NAN = np.nan


def with_gaps(dates, pixels, seed):
    rng = np.random.default_rng(seed)
    return np.float32(np.where(rng.random((dates, pixels)) < rng.random(pixels), NAN, rng.normal(size=(dates, pixels))))


def write_dates(folder, values):
    for day, row in values.items():
        write_raster(folder / f"{day}.tif", np.float32([row]), ["red"], nodata=NAN)
    return folder


@given(st.integers(1, 140), st.integers(1, 300))
def test_the_median_is_numpys(dates, pixels):
    stack = with_gaps(dates, pixels, dates)
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(median_of_dates(stack), np.nanmedian(stack, axis=0))


@given(st.integers(1, 12))
def test_gaps_are_filled_as_numpy_interpolates(periods):
    series, times = with_gaps(periods, 50, periods), np.cumsum(np.arange(1.0, periods + 1))
    expected = [np.interp(times, times[row == row], row[row == row]) if (row == row).any() else row for row in series.T]
    fill_gaps(series, times)
    np.testing.assert_allclose(series.T, expected, atol=1e-6)


def test_a_cloudy_pixel_is_filled_from_its_clear_dates(tmp_path):
    dates = {
        "2025-11-02": [4, NAN, NAN],
        "2025-11-09": [5, NAN, NAN],
        "2025-11-20": [9, NAN, NAN],
        "2026-01-15": [66, 5, NAN],
    }
    monthly = read_bands(write_dates(tmp_path, dates), composite="monthly")
    assert list(monthly) == ["red@nov", "red@dec", "red@jan"]
    np.testing.assert_allclose(np.vstack(list(monthly.values())), [[5, 5, NAN], [35, 5, NAN], [66, 5, NAN]])
    np.testing.assert_array_equal(read_bands(tmp_path, composite="median")["red"], [[7, 5, NAN]])
    assert list(read_bands(tmp_path, dates="/2025-11-09")) == ["red@nov02", "red@nov09"]


@pytest.fixture(scope="module")
def season(farm, tmp_path_factory):
    return write_season(tmp_path_factory.mktemp("season") / "2024", farm, 2024)


@pytest.fixture(scope="module")
def season_run(farm, season):
    return cropmap.classify(season, labels=farm.labels, out=season.parent / "run", quick=True)


def test_phenology_separates_crops_and_the_report_shows_it(farm, season_run):
    assert farm.agreement(season_run.map) > 0.95
    page = season_run.report.read_text(encoding="utf-8")
    assert all(text in page for text in ("Through the season", "Distributions", ">sep<"))


def test_a_model_maps_another_year_with_a_month_missing(farm, season_run, tmp_path):
    other = write_season(tmp_path / "2027", farm, 2027, months=[2, 4, 5, 7, 8, 9, 11], seed=1)
    assert farm.agreement(cropmap.predict(season_run.model, other, out=tmp_path / "run").map) > 0.9


def test_a_model_refuses_half_a_season_or_two_of_them(farm, season, season_run, tmp_path):
    with pytest.raises(CropmapError, match="needs red from between 01 September and 30 September"):
        cropmap.predict(season_run.model, season, dates="/2024-08", out=tmp_path / "run")
    with pytest.raises(CropmapError, match="several seasons"):
        cropmap.predict(season_run.model, [season, write_season(tmp_path / "2025", farm, 2025)], out=tmp_path / "run")


@pytest.mark.parametrize("options", [{"composite": "median"}, {"dates": "2024-05/2024-06"}, {"method": "obia-rf"}])
def test_every_kind_of_season_model_maps_its_own_images_again(farm, season, tmp_path, options):
    first = cropmap.classify(season, labels=farm.labels, out=tmp_path / "first", quick=True, **options)
    again = cropmap.predict(first.model, season, dates=options.get("dates"), out=tmp_path / "again")
    assert again.areas == first.areas


def test_a_stack_is_the_same_in_any_tiles_and_reads_back_by_name(season, tmp_path, monkeypatch):
    features = "bands,ndvi,texture,context"
    whole = cropmap.stack(season, features=features, out=tmp_path / "whole.tif")
    monkeypatch.setattr(plan, "_LARGEST_TILE", 32)
    monkeypatch.setattr(composite, "BLOCK", 64)
    tiled = cropmap.stack(season, features=features, out=tmp_path / "tiled.tif", workers=4)
    with rasterio.open(whole.path) as first, rasterio.open(tiled.path) as second:
        np.testing.assert_array_equal(first.read(), second.read())
        assert (first.descriptions, first.tags(ns="IMAGE_STRUCTURE")["LAYOUT"]) == (whole.bands, "COG")
    back = read_bands(whole.path)
    np.testing.assert_allclose(
        back["ndvi@may"], (back["nir@may"] - back["red@may"]) / (back["nir@may"] + back["red@may"]), atol=1e-6
    )
    with pytest.raises(CropmapError, match="`overwrite="):
        cropmap.stack(season, out=whole.path)


def test_a_boundary_limits_the_map(farm, tmp_path):
    shape = pixel_box(0, 0, 100, 80) - pixel_box(0, 0, 10, 10)
    boundary = write_shapes(tmp_path / "farm.gpkg", [shape])
    result = cropmap.classify(farm.image, labels=farm.labels, boundary=boundary, out=tmp_path / "run", quick=True)
    assert sum(area.pixels for area in result.areas) == 100 * 80 - 100


@needs_data
def test_the_papers_33_features_from_real_files(command, tmp_path, monkeypatch):
    monkeypatch.chdir(DATA / "scenes/flanders-s1-s2-dem")
    command(
        "stack",
        "s2_10m",
        "s2_20m",
        "s1",
        "dem.tif",
        "--composite",
        "median",
        "--features",
        "multisource",
        "-o",
        tmp_path / "a.tif",
    )
    with rasterio.open(tmp_path / "a.tif") as file:
        assert (len(set(file.descriptions)), file.count, file.res) == (33, 33, (10, 10))
        assert np.isfinite(file.read()).all()


@needs_data
@pytest.mark.parametrize("name", ["amazon-landsat5", "amazon-s2-srtm", "flanders-s1-s2-dem", "slovenia-s2-dem"])
def test_the_real_scenes_classify_as_they_are(tmp_path, name):
    folder = DATA / "scenes" / name
    field = "LULC_NAME" if name.startswith("slovenia") else None
    result = cropmap.classify(folder, labels=next(folder.glob("*.gpkg")), class_field=field, out=tmp_path, quick=True)
    assert len(read_areas(tmp_path)) >= 4
    assert result.accuracy.overall_accuracy > 0.6


@needs_data
def test_real_radar_and_optical_images_in_degrees_form_one_scene():
    bands = read_bands(DATA / "formats/s1-s2-geographic")
    assert len(bands) == 14
    assert (np.nanmedian(bands["blue"]), np.nanmedian(bands["vv"])) == pytest.approx((0.089, -9.6), rel=0.02)


def test_months_that_are_all_cloud_are_reported_and_most_of_a_season_is_refused(farm, season_run, tmp_path):
    other = write_season(tmp_path / "2026", farm, 2026)
    clouds = np.full((3, 120, 120), 9, np.uint16)
    for path in other.glob("*-06-*"):
        write_raster(path, clouds * np.uint16([900, 900, 1])[:, None, None], ["B4", "B8", "SCL"])
    assert any("jun 100%" in note for note in cropmap.predict(season_run.model, other, out=tmp_path / "run").notes)
    for path in other.glob("*-0[458]-*"):
        shutil.copy(next(other.glob("*-06-*")), path)
    with pytest.raises(CropmapError, match="above all apr, may, jun and aug"):
        cropmap.predict(season_run.model, other, out=tmp_path / "again")


def test_a_cloudy_window_is_refused_only_if_the_whole_season_is_cloudy(farm, season, tmp_path, monkeypatch):
    monkeypatch.setattr(composite, "BLOCK", 16)
    # Judging the bands' ranges would composite all of so small a scene.
    monkeypatch.setattr("cropmap.scene.scene._RANGE_SIDE", 4)
    other = write_season(tmp_path / "2026", farm, 2026, seed=1)

    def with_clouds(rows):
        for path in other.glob("*-0[4568]-*"):
            with rasterio.open(path, "r+") as file:
                file.write(np.full((rows, 120), 9, np.uint16), 3, window=((0, rows), (0, 120)))
        return model.predict(other)

    stages = []
    model = cropmap.fit(
        season, farm.labels, method="forest", quick=True, progress=lambda stage, *_: stages.append(stage)
    )
    assert with_clouds(rows=56).read(np.s_[:20, :]).all()
    assert "Measuring clouds" in stages
    with pytest.raises(CropmapError, match="above all apr, may, jun and aug"):
        with_clouds(rows=120).read(np.s_[:20, :])


def test_an_undated_image_among_dated_ones_is_named(tmp_path):
    write_raster(tmp_path / "east.tif", np.float32([[5]]), ["red"], transform=TRANSFORM @ Affine.translation(1, 0))
    with pytest.raises(CropmapError, match=r"east\.tif has no date"):
        read_bands(write_dates(tmp_path, {"2025-05-01": [5], "2025-06-01": [6]}))
