"""Surveys as photogrammetry programs write them. All are simulated from one farm, so all must give one map."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from scenes import BANDS, DATA, TRANSFORM, make_farm, needs_data, read_raster, write_labels, write_raster

import cropmap
from cropmap.scene.opening import open_scene
from cropmap.scene.options import ImageOptions

FINE = TRANSFORM @ Affine.scale(0.05)
OUTSIDE = np.hypot(*np.mgrid[:120, :120]) < 15
QUICK = {"method": "forest", "quick": True, "settings": {"trees": 8, "folds": 2}}


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    farm = make_farm(tmp_path_factory.mktemp("field"), transform=FINE)
    farm.values = np.float32(np.rint(farm.values.clip(0.001) * 32768) / 32768)
    return farm


def write(path, values, fill=None, names=None, transform=FINE, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = values if fill is None else np.where(OUTSIDE, values.dtype.type(fill), values)
    return write_raster(path, values, names, transform=transform, **profile)


def by_products(field, rendering, index):
    write(
        rendering,
        np.uint8(field.values[[2, 1, 0, 0], ::2, ::2] * 700),
        transform=FINE @ Affine.scale(2),
        photometric="rgb",
    )
    write(index, field.values[4] - field.values[2])


def with_alpha(values, opaque):
    return np.concatenate([values, np.where(OUTSIDE, 0, opaque)[None].astype(values.dtype)])


def pix4dmapper(field, folder, reflectance="4_index/reflectance", others="4_index/indices/ndvi"):
    for name, band in zip(["blue", "green", "red", "red edge", "nir"], field.values, strict=True):
        write(folder / reflectance / f"x_transparent_reflectance_{name}.tif", band, -10000, nodata=-10000, blockysize=1)
    by_products(field, folder / others / "x_transparent_mosaic_group1.tif", folder / others / "x_index_ndvi.tif")


def pix4dfields(field, folder):
    write(folder / "Orthomosaic.data.tif", with_alpha(field.values, 1))
    by_products(field, folder / "Orthomosaic.rgb.tif", folder / "NDVI.data.tif")


def terra(field, folder):
    for name, band in zip(["Blue", "Green", "Red", "RedEdge", "NIR"], field.values, strict=True):
        write(folder / "map" / f"result_{name}.tif", band, np.nan)
    by_products(field, folder / "map/result.tif", folder / "map/index_map/NDVI.tif")


def metashape(field, folder):
    write(folder / "ortho.tif", with_alpha(np.uint16(field.values * 32768), 65535))
    by_products(field, folder / "ortho_rgb.tif", folder / "ortho_ndvi.tif")
    return {"sensor": "metashape"}


def opendronemap(field, folder):
    names = ["Red", "Green", "Blue", "NIR", "RedEdge", ""]
    write(folder / "odm_orthophoto/odm_orthophoto.tif", with_alpha(field.values[[2, 1, 0, 4, 3]], 255), names=names)
    by_products(field, folder / "odm_orthophoto/odm_orthophoto_render.tif", folder / "images/IMG_0001_1.tif")


EXPORTS = {
    "Pix4Dmapper": pix4dmapper,
    "Pix4Dmapper, in one folder": lambda field, folder: pix4dmapper(field, folder, "", ""),
    "Pix4Dfields": pix4dfields,
    "DJI Terra": terra,
    "DJI Terra's map folder": lambda field, folder: terra(field, folder) or {"inside": "map"},
    "Metashape": metashape,
    "OpenDroneMap": opendronemap,
}


@pytest.fixture(scope="module")
def plain_map(field, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    image = write(folder / "plain.tif", field.values, np.nan, BANDS)
    return read_raster(cropmap.classify(image, labels=field.labels, out=folder / "run", **QUICK).confidence)


@pytest.mark.parametrize("program", EXPORTS)
def test_each_programs_folder_gives_the_same_map(field, plain_map, tmp_path, program):
    options = EXPORTS[program](field, folder := tmp_path / "Flug über Süd 1") or {}
    result = cropmap.classify(
        folder / options.pop("inside", ""), labels=field.labels, out=tmp_path / "结果 1", **options, **QUICK
    )
    np.testing.assert_array_equal(read_raster(result.confidence), plain_map)


@pytest.mark.parametrize(
    ("sensor", "order"),
    [
        ("micasense", [0, 1, 2, 4, 3]),
        ("P4 Multispectral", [0, 1, 2, 3, 4]),
        ("Mavic 3M", [1, 2, 3, 4]),
        ("sequoia", [1, 2, 3, 4]),
    ],
)
def test_presets_know_the_order_even_with_an_alpha_band(field, tmp_path, sensor, order):
    with open_scene(
        write(tmp_path / "a.tif", with_alpha(field.values[order], 255)), ImageOptions(sensor=sensor)
    ) as scene:
        assert scene.bands == tuple(BANDS[band] for band in sorted(order))
        np.testing.assert_array_equal(
            scene.read(scene.grid.window), np.where(OUTSIDE, np.nan, field.values[sorted(order)])
        )


def test_a_surface_model_becomes_height_whatever_the_altitude_and_slope(field, tmp_path):
    heights = np.where((field.truth == 1) & (np.arange(120) % 20 < 12), 2.0, 0)
    ground = 310 + 0.03 * np.arange(120) + 0.05 * np.arange(120)[:, None]
    opendronemap(field, tmp_path)
    write(tmp_path / "odm_dem/dsm.tif", np.float32(ground + heights), -9999, nodata=-9999)
    with open_scene(tmp_path) as scene:
        assert scene.bands == (*BANDS, "height")
        assert np.nanmax(np.abs(scene.read(scene.grid.window, ["height"])[0] - heights)) < 0.3
    run = cropmap.train(tmp_path, labels=field.labels, out=tmp_path / "run", **QUICK)
    with pytest.raises(cropmap.CropmapError, match="needs the band height"):
        cropmap.predict(run.model, field.image, out=tmp_path / "again")


def test_raw_frames_are_refused_with_what_to_run_first(field, tmp_path):
    for name in ("DJI_0010.TIF", "DJI_0011.TIF"):
        write_raster(tmp_path / name, field.values[0], crs=None, transform=None)
    with pytest.raises(cropmap.CropmapError, match="Stitch and calibrate"):
        cropmap.inspect(tmp_path)


def test_unnamed_bands_work_until_a_name_is_needed_and_a_missing_blue_is_reported(field, tmp_path):
    unnamed, options = (
        write(tmp_path / "a.tif", field.values),
        {"labels": field.labels, "out": tmp_path / "run", "overwrite": True},
    )
    assert field.agreement(cropmap.classify(unnamed, **options, **QUICK).map) > 0.9
    with pytest.raises(cropmap.CropmapError, match=r"`bands=.* or give `sensor="):
        cropmap.classify(unnamed, features="ndvi", **options, **QUICK)
    result = cropmap.classify(write(tmp_path / "b.tif", field.values[1:], names=BANDS[1:]), **options, **QUICK)
    assert "the image has no blue band" in result.report.read_text(encoding="utf-8")


def test_the_scale_of_the_values_changes_neither_objects_nor_accuracy(field, tmp_path):
    results = [
        cropmap.classify(
            write(tmp_path / "a.tif", values, names=BANDS),
            labels=field.labels,
            out=tmp_path / str(n),
            method="obia-rf",
            quick=True,
        )
        for n, values in enumerate([field.values, np.uint16(field.values * 10_000), np.uint16(field.values * 32_768)])
    ]
    counts = [read_raster(result.segments).max() for result in results]
    np.testing.assert_allclose(counts, counts[0], rtol=0.05)
    np.testing.assert_allclose([result.accuracy.overall_accuracy for result in results], 1, atol=0.01)


@pytest.mark.parametrize("georeferenced", [True, False])
@pytest.mark.parametrize(
    ("name", "driver", "given"), [("a.png", "PNG", "a.png"), ("a.jpg", "JPEG", "a.jpg"), ("a", "ENVI", "a.hdr")]
)
def test_pictures_and_envi_files_with_and_without_georeferencing(field, tmp_path, name, driver, given, georeferenced):
    place = {"transform": FINE} if georeferenced else {"crs": None, "transform": None}
    write_raster(tmp_path / name, np.uint8(field.values[2::-1] * 800), driver=driver, **place)
    labels = write_raster(
        tmp_path / "labels.tif", np.uint8(field.truth * (np.arange(120) % 40 < 20)), crs=None, transform=None
    )
    result = cropmap.classify(tmp_path / given, labels=labels, out=tmp_path / "run", **QUICK)
    assert field.agreement(result.map) > 0.9
    assert (result.areas[0].hectares is not None) == georeferenced


@needs_data
def test_the_real_five_band_file_takes_no_names_from_its_colour_tags(tmp_path):
    found = cropmap.inspect(path := DATA / "formats/drone-5band/615.tif")
    assert [band.name for band in found.bands] == [f"band{number}" for number in range(1, 6)]
    with rasterio.open(path) as file:
        assert found.valid_share == pytest.approx((file.read() != -10000).all(axis=0).mean())


def test_inspect_draws_the_labels_where_they_lie(field, tmp_path, command):
    labels = write_labels(tmp_path / "a.gpkg", field.fields[:2], ["water", "weed"])
    printed = command(
        "inspect",
        write(tmp_path / "a_2026-05-14.tif", field.values, np.nan, BANDS),
        "--labels",
        labels,
        "-o",
        tmp_path / "a.png",
    )
    assert "99% has data" in printed
    assert "2026-05-14" in printed
    with rasterio.open(tmp_path / "a.png") as picture:
        assert bytes(picture.read()[:, 20 * 7, 30 * 7]).hex() == "d6403a"


@pytest.mark.parametrize(
    ("stray", "count"),
    [
        ("Red_Hill_NDVI.tif", 1),
        ("x_NDVI_red_edge.tif", 1),
        ("ndvi_20260613.tif", 1),
        ("labels.tif", 1),
        ("check.png", 3),
    ],
)
def test_strays_in_a_folder_never_become_bands(field, tmp_path, stray, count):
    write(tmp_path / "ortho_20260612.tif", field.values, names=BANDS)
    write_raster(
        tmp_path / stray,
        np.uint8([field.truth] * count),
        **({"transform": FINE} if count == 1 else {"crs": None, "transform": None}),
    )
    found = cropmap.inspect(tmp_path, labels=tmp_path / stray if stray == "labels.tif" else field.labels)
    assert tuple(band.name for band in found.bands) == BANDS


def test_a_folder_that_holds_its_own_run_reads_the_same(field, tmp_path):
    write(tmp_path / "ortho.tif", field.values, names=BANDS)
    cropmap.classify(tmp_path, labels=field.labels, out=tmp_path, **QUICK)
    assert tuple(band.name for band in cropmap.inspect(tmp_path).bands) == BANDS


def test_terras_mosaic_is_not_displaced_by_its_other_results(field, tmp_path):
    by_products(field, tmp_path / "map/result.tif", tmp_path / "map/result_NDVI.tif")
    assert [band.files for band in cropmap.inspect(tmp_path).bands][:3] == [("result.tif",)] * 3
