import json
import shutil
from pathlib import Path

import numpy as np
import pyproj
import pytest
from affine import Affine
from satellites import CLEAR, SIDE, flat, read_bands, write_item, write_landsat, write_safe
from scenes import DATA, TRANSFORM, needs_data, read_raster, write_raster
from scipy.ndimage import center_of_mass

import cropmap
from cropmap import CropmapError
from cropmap.scene.dates import DateRange, date_in

WITH_OFFSET = {"s2:processing_baseline": "05.09"}
EARTH_SEARCH = {"stated": {"scale": 1e-4, "offset": -0.1}, **WITH_OFFSET}
APPLIED = "earthsearch:boa_offset_applied"


@pytest.mark.parametrize(
    ("name", "day"),
    [
        ("20180403T174042.tif", "2018-04-03"),
        ("s2_l1c_2015-08-30.tif", "2015-08-30"),
        ("flight_2026_05_14.tif", "2026-05-14"),
        ("LC08_L2SP_190026_20200101_20200823_02_T1_SR_B4.TIF", "2020-01-01"),
        ("LT52240631988227CUB02_B1.TIF", "1988-08-14"),
        ("export-0000000000-0000006912.tif", "None"),
        ("Sentinel2_2023_05.tif", "2023-05-15"),
        ("plot_20261341.tif", "None"),
    ],
)
def test_dates_in_names(name, day):
    assert str(date_in(name)) == day


def test_a_range_includes_the_whole_of_its_last_month():
    assert str(DateRange.parse("2024-01/2024-02").last) == "2024-02-29"
    for text in ("2024-05-01/2024-04-01", "01/04/2024", "spring"):
        with pytest.raises(CropmapError, match="not a range"):
            DateRange.parse(text)


@pytest.mark.parametrize("form", ["folder", "zip", "metadata", "parent", "band files"])
def test_a_safe_products_offset_comes_from_its_metadata_and_not_its_date(tmp_path, form):
    for name, day, count, offset in [("old", "2023-06-01", 1500, None), ("new", "2019-06-01", 2500, -1000)]:
        product = write_safe(tmp_path / name, day, count, offset)
        given = {
            "folder": product,
            "zip": shutil.make_archive(tmp_path / name, "zip", product.parent, product.name),
            "metadata": product / "MTD_MSIL2A.xml",
            "parent": product.parent,
            "band files": [*product.glob("**/*_B0[2348]_10m.jp2"), *product.glob("**/*_B[01][51]_20m.jp2")],
        }
        bands = read_bands(given[form])
        assert list(bands) == ["blue", "green", "red", "rededge", "nir", "swir1"]
        np.testing.assert_array_equal(list(bands.values()), np.full((6, SIDE, SIDE), np.float32(0.15)))


@needs_data
@pytest.mark.parametrize(("baseline", "count"), [("N0214", 1500), ("N0400", 2500), ("N0509", 2500)])
def test_real_safe_metadata(tmp_path, baseline, count):
    metadata = next(DATA.glob(f"formats/safe-metadata/*{baseline}*/*.xml")).read_bytes()
    assert read_bands(write_safe(tmp_path, "2020-01-01", count, metadata=metadata))["red"] == pytest.approx(0.15)


def test_scene_classes_mask_whole_pixels_and_are_never_interpolated(tmp_path):
    classes = CLEAR.copy()
    classes[3] = np.arange(12)
    expected = np.isin(classes, [0, 1, 3, 8, 9, 10, 11]).repeat(2, axis=0).repeat(2, axis=1)
    for values in read_bands(write_safe(tmp_path, "2023-06-01", 1500, scl=classes)).values():
        np.testing.assert_array_equal(np.isnan(values), expected)


def test_qa60_masks_its_two_bits_and_says_when_it_is_empty(tmp_path):
    layers = np.uint16([[[500] * 4], [[0, 1024, 2048, 1]]])
    image = write_raster(tmp_path / "s2_2023-06-01.tif", layers, ["red", "QA60"], nodata=0)
    assert np.isnan(read_bands(image)["red"]).tolist() == [[False, True, True, False]]
    assert any("QA60 marks no clouds" in note for note in cropmap.inspect(image).notes)


@pytest.mark.parametrize(("mission", "numbers"), [("LT05", [1, 2, 3, 4, 5, 7]), ("LC09", [2, 3, 4, 5, 6, 7])])
@pytest.mark.parametrize("form", ["folder", "tar", "gztar", "no metadata"])
def test_landsat_level_2(tmp_path, mission, numbers, form):
    qa = np.zeros((SIDE, SIDE), int)
    qa[5, 1:7] = 2 ** np.arange(6)
    (folder := tmp_path / "scene").mkdir()
    write_landsat(folder, f"{mission}_L2SP_190026_20200601_20200823_02_T1", qa=qa)
    if form == "no metadata":
        next(folder.glob("*MTL.txt")).unlink()
    bands = read_bands(shutil.make_archive(folder, form, folder) if "tar" in form else folder)
    for name, number in zip(["blue", "green", "red", "nir", "swir1", "swir2"], numbers, strict=True):
        assert bands[name][0, 1] == pytest.approx((8000 + 1000 * number) * 0.0000275 - 0.2)
        np.testing.assert_array_equal(np.isnan(bands[name]), (qa > 0) | (np.arange(SIDE) == 0))


def test_landsat_level_1_is_converted_where_its_metadata_can(tmp_path):
    product = "LC08_L1TP_190026_20200601_20200823_02_T1"
    write_landsat(tmp_path, product)
    assert read_bands(tmp_path)["red"][0, 1] == 12000
    assert "digital numbers" in cropmap.inspect(tmp_path).notes[0]
    write_landsat(
        tmp_path,
        product,
        "".join(f"REFLECTANCE_MULT_BAND_{n} = 2E-05\nREFLECTANCE_ADD_BAND_{n} = -0.1\n" for n in range(1, 8)),
    )
    assert read_bands(tmp_path / f"{product}_B4.TIF")["red"][0, 1] == pytest.approx((12000 * 2e-5 - 0.1) / 0.5)


@pytest.mark.parametrize(
    ("red", "item"),
    [
        (400, {**EARTH_SEARCH, APPLIED: True}),
        (1400, {**EARTH_SEARCH, APPLIED: False}),
        (1400, {**EARTH_SEARCH, APPLIED: True}),
        (400, {**EARTH_SEARCH, APPLIED: False}),
        (1400, {"keys": ("B04", "B08", "SCL"), **WITH_OFFSET}),
        (400, {"keys": ("B04", "B08", "SCL"), "s2:processing_baseline": "02.12"}),
    ],
    ids=["removed", "present", "wrongly said removed", "wrongly said present", "Planetary Computer", "old"],
)
def test_every_catalogue_gives_the_same_reflectance(tmp_path, red, item):
    bands = read_bands(write_item(tmp_path, "2023-06-01", red, **item))
    assert (bands["red"][0, 0], bands["nir"][0, 0]) == pytest.approx((0.04, 0.34))


@needs_data
def test_real_earth_search_items_are_not_shifted_twice(tmp_path):
    folder = DATA / "formats/earth-search"
    ndvi = read_raster(cropmap.stack(folder, dates="2023-08-15", features="ndvi", out=tmp_path / "a.tif").path)
    assert np.median(ndvi[read_raster(folder / "S2A_33TWL_20230815_0_L2A/SCL.tif") == 4]) == pytest.approx(
        0.827, abs=5e-4
    )


def test_an_unexplained_offset_stops_indices_and_mixing_until_it_is_settled(tmp_path):
    shifted = write_raster(tmp_path / "sentinel2_2023-06-01.tif", [flat(1150), flat(4150)], ["B4", "B8"])
    harmonised = write_raster(tmp_path / "sentinel2_2021-06-01.tif", [flat(150), flat(3150)], ["B4", "B8"])
    assert cropmap.stack(shifted, out=tmp_path / "bands.tif").bands == ("red", "nir")
    for images, features in [(shifted, "ndvi"), ([shifted, harmonised], "bands")]:
        with pytest.raises(CropmapError, match=r"sentinel2_2023-06-01\.tif .* `offset="):
            cropmap.stack(images, features=features, out=tmp_path / "a.tif")
    settled = read_bands([shifted, harmonised], offset=-1000)
    assert [values[0, 0] for values in settled.values()] == pytest.approx([0.015, 0.315] * 2)


def test_radar_in_decibels_or_as_power_is_the_same_and_raw_counts_are_refused(tmp_path):
    decibels = np.float32(np.random.default_rng(0).normal(-12, 3, (2, SIDE, SIDE)))
    for values in (decibels, 10 ** (decibels / 10)):
        np.testing.assert_allclose(
            read_bands(write_raster(tmp_path / "s1.tif", values, ["VV", "VH"]))["vv"], decibels[0], atol=1e-4
        )
    (raw := tmp_path / "S1A_IW_GRDH_1SDV_20200607T010800_D457.SAFE").mkdir()
    for image in (write_raster(tmp_path / "grd_vv.tif", flat(180)), raw):
        with pytest.raises(CropmapError, match="Calibrate and terrain-correct"):
            read_bands(image)


def test_ascending_and_descending_passes_are_composited_apart(tmp_path):
    for number, (orbit, value) in enumerate([("ASCENDING", -8), ("ASCENDING", -10), ("DESCENDING", -15)]):
        (folder := tmp_path / f"pass{number}").mkdir()
        write_raster(folder / "VV.tif", flat(value, dtype=np.float32))
        properties = {"system:time_start": 1.59e12 + number * 1e8, "orbitProperties_pass": orbit}
        (folder / "metadata.json").write_text(json.dumps(properties))
    bands = read_bands(tmp_path, composite="median")
    assert {name: values[0, 0] for name, values in bands.items()} == {"vv-ascending": -9, "vv-descending": -15}


def test_a_marker_lands_on_the_same_pixel_from_every_source(tmp_path):
    def marked(name, transform, side, crs="EPSG:32633", at=TRANSFORM @ (33, 27)):
        values = np.ones((side, side), np.float32)
        col, row = ~transform @ at
        values[int(row), int(col)] = 9
        return write_raster(tmp_path / name, values, crs=crs, transform=transform)

    degrees = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform(*TRANSFORM @ (33, 27))
    around = Affine.translation(*degrees) @ Affine.scale(3e-4, -3e-4) @ Affine.translation(-20.5, -20.5)
    files = [
        marked(f"{band}.tif", TRANSFORM @ Affine.scale(n), 60 // n)
        for band, n in [("red", 1), ("swir1", 2), ("coastal", 6)]
    ]
    for name, values in read_bands([*files, marked("dem.tif", around, 41, "EPSG:4326", degrees)]).items():
        centre = center_of_mass(values - 1)
        assert centre == pytest.approx((26.5, 32.5), abs=0.05 if name in ("coastal", "elevation") else 0.51), name


def test_an_export_in_pieces_and_tiles_of_different_days_are_mosaics(tmp_path):
    for names in (["a-0000000000-0000000000", "a-0000000000-0000000024"], ["west_2023-06-01", "east_2023-07-03"]):
        shifts = (TRANSFORM @ Affine.translation(n * SIDE, 0) for n in range(2))
        files = [
            write_raster(tmp_path / f"{name}.tif", flat(5), ["red"], transform=t)
            for name, t in zip(names, shifts, strict=True)
        ]
        assert {name: values.shape for name, values in read_bands(files).items()} == {"red": (SIDE, 2 * SIDE)}


def test_damaged_downloads_and_unusable_sources_are_named(tmp_path):
    product = write_safe(tmp_path, "2023-06-01", 1500)
    archive = Path(shutil.make_archive(tmp_path / "download", "zip", tmp_path, product.name))
    far = write_raster(tmp_path / "srtm.tif", flat(5), transform=TRANSFORM @ Affine.translation(900, 0))
    with pytest.raises(CropmapError, match=r"share no ground: srtm\.tif"):
        read_bands([product, far])
    with pytest.raises(CropmapError, match=r'No image lies in `dates="2023-07.* \(T33UUU_20230601'):
        read_bands(product, dates="2023-07")
    with pytest.raises(CropmapError, match=r"No date is clear.*T33UUU_20230801"):
        read_bands([product, write_safe(tmp_path, "2023-08-01", 1500, scl=CLEAR + 5)], dates="2023-07/")
    item = write_item(tmp_path / "item", "2023-06-01", 400)
    for damaged, given in [
        (archive, archive),
        (next(product.glob("**/*B08*")), product),
        (product / "MTD_MSIL2A.xml", product),
        (item, item.parent),
    ]:
        damaged.write_bytes(damaged.read_bytes()[:-60])
        with pytest.raises(CropmapError, match=damaged.name):
            read_bands(given)


def test_a_stated_offset_reaches_every_date_of_a_download_and_a_stack_keeps_the_doubt(tmp_path):
    (folder := tmp_path / "bands").mkdir()
    for day, red in [("20230501", 1500), ("20230601", 880)]:
        write_raster(folder / f"S2_{day}.tif", [flat(red), flat(4000)], ["B4", "B8"])
    assert [values[0, 0] for values in read_bands(folder, offset=-1000).values()] == pytest.approx(
        [0.05, 0.3, -0.012, 0.3]
    )
    with pytest.raises(CropmapError, match="`offset="):
        cropmap.stack(folder / "S2_20230501.tif", features="ndvi", out=tmp_path / "a.tif")
    stack = cropmap.stack(
        write_raster(tmp_path / "S2_export.tif", [flat(1100), flat(4000)], ["B4", "B8"]), out=tmp_path / "a.tif"
    )
    with pytest.raises(CropmapError, match="`offset="):
        cropmap.stack(stack.path, features="ndvi", out=tmp_path / "b.tif")


def test_stating_the_right_scale_keeps_a_products_offset(tmp_path):
    assert read_bands(write_safe(tmp_path, "2023-06-01", 2500, -1000), scale=1e-4)["red"] == pytest.approx(0.15)


def test_earth_engine_exports_keep_their_own_scale_and_clouds(tmp_path):
    write_raster(tmp_path / "LC08_192024_20230514.tif", [flat(10_000), flat(8)], ["SR_B4", "QA_PIXEL"])
    write_raster(tmp_path / "S2_20230514.tif", [flat(300), flat(4), flat(99), flat(12)], ["B4", "SCL", "AOT", "slope"])
    write_raster(tmp_path / "S1_20230514.tif", np.float32([flat(-9, dtype=int), flat(38)]), ["VV", "angle"])
    assert {name: values[0, 0] for name, values in read_bands(tmp_path).items()} == pytest.approx(
        {"red": 0.03, "slope": 12, "vv": -9}
    )
    clear = write_raster(tmp_path / "LC08_192024_20230514.tif", flat(10_000), ["SR_B4"])
    assert read_bands(clear)["red"] == pytest.approx(0.075)
