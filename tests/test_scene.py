import numpy as np
import pyproj
import pytest
import rasterio
from affine import Affine
from scenes import BANDS, TRANSFORM, scene_of, write_raster

import cropmap
from cropmap import CropmapError
from cropmap.outputs.sieve import pixels_in
from cropmap.scene import bands
from cropmap.scene.grid import Grid, Window
from cropmap.scene.opening import open_scene
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import valid_pixels

VALUES = np.random.default_rng(0).integers(100, 5000, (5, 30, 40)).astype(np.uint16)


def read_all(images, **options):
    with open_scene(images, ImageOptions(**options)) as scene:
        return scene.read(scene.grid.window)


@pytest.mark.parametrize(
    ("text", "name"),
    [("Red Edge", "rededge"), ("red_edge", "rededge"), ("NIR", "nir"), ("B02", "b2"), ("B8A", "b8a"), ("Band 3", None)],
)
def test_band_names_have_one_spelling(text, name):
    assert bands.normalise(text) == name


def test_a_site_name_is_not_taken_for_a_band():
    assert bands.named_in("Red Hill_transparent_reflectance_red edge") == "rededge"


def test_stacked_reordered_and_separate_bands_read_the_same(tmp_path):
    order = [4, 0, 2, 1, 3]
    reordered = write_raster(tmp_path / "reordered.tif", VALUES[order], [BANDS[index] for index in order])
    separate = [write_raster(tmp_path / f"result_{BANDS[index].title()}.tif", VALUES[index]) for index in order]
    unnamed = write_raster(tmp_path / "unnamed.tif", VALUES)
    for values in (read_all(reordered), read_all(separate), read_all(unnamed, bands=",".join(BANDS))):
        np.testing.assert_array_equal(values, VALUES)


def test_a_sensor_preset_orders_and_scales_the_bands(tmp_path):
    path = write_raster(tmp_path / "a.tif", VALUES)
    np.testing.assert_array_equal(read_all(path, sensor="micasense"), VALUES[[0, 1, 2, 4, 3]])
    np.testing.assert_allclose(read_all(path, sensor="metashape"), VALUES / 32768)


def test_an_offset_in_counts_or_in_reflectance_is_the_same(tmp_path):
    path = write_raster(tmp_path / "T33UUU_B04.tif", np.full((4, 4), 2500, np.uint16))
    for offset in (-1000, -0.1):
        np.testing.assert_allclose(read_all(path, offset=offset), 0.15)


def test_adjacent_pieces_form_one_mosaic(tmp_path):
    east = write_raster(tmp_path / "a.tif", VALUES[..., 25:], BANDS, transform=TRANSFORM @ Affine.translation(25, 0))
    west = write_raster(tmp_path / "b.tif", VALUES[..., :25], BANDS)
    np.testing.assert_array_equal(read_all([east, west]), VALUES)


def test_two_images_of_the_same_ground_and_bands_are_refused(tmp_path):
    with pytest.raises(CropmapError, match="dates of one scene, or separate scenes"):
        read_all([write_raster(tmp_path / name, VALUES, BANDS) for name in ("a.tif", "b.tif")])


def test_coarser_bands_land_on_the_finest_grid(tmp_path):
    # The coarse band stores its own pixel centres' distance from the west edge, in metres.
    eastings = np.tile(np.arange(20, dtype=np.float32) * 20 + 10, (15, 1))
    coarse = write_raster(tmp_path / "swir1.tif", eastings, transform=TRANSFORM @ Affine.scale(2))
    values = read_all([coarse, write_raster(tmp_path / "red.tif", VALUES[0])])
    np.testing.assert_allclose(values[1, 10, 1:-1], np.arange(1, 39) * 10 + 5)


@pytest.mark.parametrize("kind", ["tag", "nan", "infinity", "alpha", "mask", "zeros", "untagged -9999"])
def test_every_kind_of_nodata_gives_the_same_mask(tmp_path, kind):
    missing = np.zeros(VALUES.shape[1:], bool)
    missing[:7, :11] = True
    fills = {"tag": 7, "nan": np.nan, "infinity": np.inf, "zeros": 0, "untagged -9999": -9999}
    values = np.where(missing, fills.get(kind, 99), VALUES.astype(np.float32))
    if kind == "alpha":
        values = np.concatenate([values, 255.0 * ~missing[None]], dtype=np.float32)
    path = write_raster(tmp_path / "a.tif", values, nodata=7 if kind == "tag" else None)
    if kind == "mask":
        with rasterio.open(path, "r+") as file:
            file.write_mask(~missing)
    read = read_all(path)
    assert len(read) == 5
    np.testing.assert_array_equal(valid_pixels(read), ~missing)


def test_a_fourth_byte_band_with_data_is_not_alpha(tmp_path):
    assert len(read_all(write_raster(tmp_path / "a.tif", (VALUES[:4] // 20).astype(np.uint8)))) == 4


def test_a_window_past_the_edge_is_padded_with_nan(stack):
    values = scene_of(stack, VALUES, BANDS).read(Window(-2, -2, 3, 3))
    assert np.isnan(values[:, :2]).all()
    np.testing.assert_array_equal(values[:, 2:, 2:], VALUES[:, :3, :3])


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32633", TRANSFORM @ Affine.rotation(30) @ Affine.scale(1, 2)),
        ("EPSG:4326", Affine(1e-4, 0, 15, 0, -1e-4, 60)),
        ("EPSG:3857", Affine(10, 0, 1.6e6, 0, -10, 8.4e6)),
        ("EPSG:2264", Affine(30, 0, 2e6, 0, -30, 7e5)),
    ],
)
def test_pixel_areas_are_true_ground_areas(crs, transform):
    grid = Grid(rasterio.CRS.from_string(crs), transform, 100, 200)
    x, y = zip(*(transform @ corner for corner in [(0, 0), (200, 0), (200, 100), (0, 100)]), strict=True)
    outline = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(x, y)
    expected = abs(pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*outline)[0])
    assert grid.pixel_areas(grid.window).sum() == pytest.approx(expected, rel=1e-4)


def test_areas_hold_where_the_projection_shears_the_pixels(tmp_path):
    in_iowa = Affine(250, 0, -7_750_000, 0, -250, 4_670_000)
    sinusoidal = "+proj=sinu +R=6371007.181 +units=m"
    found = cropmap.inspect(write_raster(tmp_path / "a.tif", np.ones((1, 40, 40)), crs=sinusoidal, transform=in_iowa))
    assert found.valid_hectares == pytest.approx(40 * 40 * 6.25, rel=0.005)
    assert pixels_in("62.5ha", found.grid) == 10


def test_a_vrt_may_mix_data_types(tmp_path):
    layers = {"UInt16": np.uint16([[[7, 60_000]]]), "Float32": np.float32([[[0.25, -0.5]]])}
    bands = ""
    for number, (data_type, values) in enumerate(layers.items(), 1):
        source = write_raster(tmp_path / f"{data_type}.tif", values)
        bands += (
            f'<VRTRasterBand band="{number}" dataType="{data_type}">'
            f"<SimpleSource><SourceFilename>{source}</SourceFilename></SimpleSource></VRTRasterBand>"
        )
    path = tmp_path / "stack.vrt"
    path.write_text(f'<VRTDataset rasterXSize="2" rasterYSize="1">{bands}</VRTDataset>')
    assert cropmap.open(path).read().tolist() == [[[7, 60_000]], [[0.25, -0.5]]]
