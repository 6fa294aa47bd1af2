"""A scene as a value that a notebook holds: its life, its zoom levels, NumPy images and how it shows itself."""

import gc
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from rasterio.env import get_gdal_config
from satellites import write_season
from scenes import BANDS, CRS, TRANSFORM, pixel_box, write_raster

from cropmap import CropmapError
from cropmap.scene.chips import chip_reader
from cropmap.scene.collage import collage
from cropmap.scene.display import thumbnail
from cropmap.scene.grid import Window
from cropmap.scene.layout import Layout
from cropmap.scene.opening import open_scene
from cropmap.scene.options import ImageOptions

VALUES = np.random.default_rng(0).integers(100, 5000, (5, 30, 40)).astype(np.uint16)


def whole(scene, **keywords):
    return scene.read(scene.grid.window, **keywords)


@pytest.fixture
def image(tmp_path):
    return write_raster(tmp_path / "a.tif", VALUES, BANDS, tiled=True, blockxsize=16, blockysize=16)


def test_scenes_close_in_any_order_and_from_any_thread(image):
    gc.collect()
    cache_before = get_gdal_config("GDAL_CACHEMAX")
    filters_before = list(warnings.filters)
    first, second = open_scene(image), open_scene(image)
    assert get_gdal_config("GDAL_CACHEMAX") <= 256 * 2**20
    derived = first.on(first.grid[Window(0, 0, 5, 5)])
    folder = derived.scratch
    assert folder == first.scratch
    with ThreadPoolExecutor(2) as pool:
        pool.submit(first.close).result()
        np.testing.assert_array_equal(pool.submit(whole, second).result(), VALUES)
    assert not folder.exists()
    with pytest.raises(CropmapError, match="has been closed"):
        whole(derived)
    second.close()
    second.close()
    assert get_gdal_config("GDAL_CACHEMAX") == cache_before
    assert warnings.filters == filters_before


def test_closing_during_reads_stops_them_with_an_error(image):
    scene = open_scene(image)

    def read_until_closed():
        with pytest.raises(CropmapError, match="has been closed"):
            while True:
                np.testing.assert_array_equal(whole(scene), VALUES)

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read_until_closed) for _ in range(3)]
        for _ in range(20):
            whole(scene)
        scene.close()
    for reader in readers:
        reader.result()


def test_a_forgotten_scene_removes_its_folder_when_its_last_user_goes(image):
    scene = open_scene(image)
    derived = replace(scene, bands=("red",))
    folder = scene.scratch
    del scene
    assert folder.is_dir()
    del derived
    assert not folder.exists()


def test_a_picture_is_read_without_a_warning(tmp_path):
    path = write_raster(tmp_path / "a.tif", VALUES, crs=None, transform=None)
    with warnings.catch_warnings(action="error", category=rasterio.errors.NotGeoreferencedWarning):
        for source in (path, VALUES):
            with open_scene(source) as scene:
                whole(scene.on(scene.grid.coarsened(2, 2)))
                whole(replace(scene, boundary=pixel_box(0, 0, 9, 9, Affine.identity())))
        with pytest.raises(rasterio.errors.NotGeoreferencedWarning):
            rasterio.open(path)


def test_a_pickle_leaves_data_and_the_folder_behind(image):
    with open_scene(image, ImageOptions(boundary=np.zeros(10**7), scale=2)) as scene:
        folder = scene.scratch
        pickled = pickle.dumps(scene)
        assert len(pickled) < 10**6
        with pickle.loads(pickled) as copy:
            np.testing.assert_array_equal(whole(copy), 2 * VALUES)
            assert copy.options.scale == 2
        assert folder.is_dir()


def test_scenes_that_read_alike_share_a_key_and_their_ranges(image):
    with open_scene(image) as scene, open_scene(image) as again:
        same = scene.on(scene.grid[scene.grid.window])
        assert same.key == scene.key
        assert same.ranges is scene.ranges
        others = [
            again,
            replace(scene, bands=("red",)),
            replace(scene, boundary=pixel_box(0, 0, 9, 9)),
            scene.on(scene.grid[Window(0, 0, 9, 9)]),
        ]
        assert len({scene.key, *(other.key for other in others)}) == 5


def test_collages_and_sheets_of_chips_have_folders(image):
    with open_scene(image) as scene:
        joined, _ = collage([scene, scene])
        with joined:
            assert joined.scratch.is_dir()
        np.testing.assert_array_equal(whole(scene), VALUES)
    layout = Layout.tiling(15)
    assert (layout.pitch, layout.margin) == (15, 0)
    with chip_reader([str(image)]) as reader, reader.sheet([str(image)] * 2, layout) as sheet:
        assert sheet.chips == layout
        assert sheet.scratch.is_dir()
        assert whole(sheet).shape == (5, 30, 15)


def test_an_open_scene_is_matched_to_a_season_as_if_it_were_opened_for_it(farm, tmp_path):
    earlier = write_season(tmp_path / "earlier", farm, 2020, months=range(5, 9))
    later = write_season(tmp_path / "later", farm, 2021, seed=1)
    with open_scene(earlier) as trained, open_scene(later) as scene:
        assert trained.in_season(trained.season) is trained
        assert scene.in_season(None) is scene
        window = Window(10, 20, 60, 70)
        cut = replace(scene.on(scene.grid[window]), boundary=pixel_box(10, 20, 60, 45))
        matched = cut.in_season(trained.season)
        assert matched.bands == trained.bands != scene.bands
        assert matched.key == cut.in_season(trained.season).key
        assert matched.in_season(trained.season) is matched
        with open_scene(later, season=trained.season) as direct:
            expected = direct.read(window)
        expected[..., 25:] = np.nan
        np.testing.assert_array_equal(whole(matched), expected)


def test_zooming_out_keeps_scale_nodata_and_boundary(tmp_path):
    values = VALUES.copy()
    values[:, :10, :10] = 7
    with open_scene(write_raster(tmp_path / "a.tif", values, BANDS, nodata=7), ImageOptions(scale=2)) as scene:
        bounded = replace(scene, boundary=pixel_box(0, 0, 30, 25))
        expected = np.where(values == 7, np.nan, 2.0 * values)[:, 2::5, 2::5]
        expected[..., 5:] = np.nan
        np.testing.assert_array_equal(whole(bounded, zoom_out=5), expected)
        assert np.isfinite(whole(scene, zoom_out=7)[:, 2:]).all()
        assert whole(scene, zoom_out=7).shape == (5, 5, 6)
        assert np.isfinite(whole(scene, zoom_out=1000)).all()
        beyond = scene.read(Window(20, -10, 41, 20), zoom_out=5)
        assert beyond.shape == (5, 5, 6)
        np.testing.assert_array_equal(beyond[:, :2, 2:], 2 * values[:, 22::5, 2:20:5])
        assert np.isnan(beyond[:, 2:]).all()
        assert np.isnan(beyond[..., :2]).all()
        assert np.isnan(scene.read(Window(31, 41, 50, 50), zoom_out=5)).all()


def test_only_a_zoomed_out_read_uses_overviews(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.full((67, 70), 9, np.uint16), ["red"], tiled=True)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([4], Resampling.nearest)
    with rasterio.open(path, "r+") as file:
        # The overview keeps the old value.
        file.write(np.full((1, 67, 70), 5, np.uint16))
    with open_scene(path) as scene:
        assert (whole(scene, zoom_out=4) == 9).all()
        assert (scene.read(Window(3, 5, 50, 50), zoom_out=8) == 9).all()
        assert (whole(scene) == 5).all()
        assert (whole(scene.on(scene.grid.coarsened(4, 4))) == 5).all()


def test_zooming_out_honours_clouds_and_composites(farm, tmp_path):
    folder = write_season(tmp_path / "season", farm, 2021)
    for images in (folder, min(folder.iterdir())):
        with open_scene(images) as scene:
            np.testing.assert_array_equal(whole(scene, zoom_out=3), whole(scene)[:, 1::3, 1::3])


@pytest.mark.parametrize("dtype", ["uint16", ">i4", "int64", "float16", "float64"])
def test_arrays_are_read_with_their_bands_first_or_last(dtype):
    values = (VALUES // 4).astype(dtype)
    options = ImageOptions(bands=BANDS, transform=TRANSFORM, crs=CRS)
    for array in (values, values.transpose(1, 2, 0)):
        with open_scene(array, options) as scene:
            np.testing.assert_array_equal(whole(scene), values)
            assert (scene.bands, scene.grid.crs, scene.grid.transform) == (BANDS, CRS, TRANSFORM)
    with open_scene(values[0]) as scene:
        np.testing.assert_array_equal(whole(scene), values[:1])
        assert scene.grid.crs is None


def test_the_number_of_names_settles_which_axis_holds_the_bands():
    narrow = VALUES[:, :, :3]
    assert open_scene(narrow, ImageOptions(bands=BANDS)).grid.window.shape == (30, 3)
    assert open_scene(narrow).grid.window.shape == (5, 30)


@pytest.mark.parametrize("bands_masked", [slice(None), slice(1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_masked_values_are_no_data(bands_masked, dtype):
    array = np.ma.array(VALUES[:3] // 20, dtype=dtype)
    array[bands_masked, :4] = np.ma.masked
    with open_scene(array) as scene:
        names = ("red", "green", "blue") if dtype == np.uint8 else ("band1", "band2", "band3")
        np.testing.assert_array_equal(whole(scene, bands=names), array.astype(float).filled(np.nan))


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (None, {"transform": TRANSFORM, "crs": CRS}, "only for NumPy arrays"),
        (VALUES, {"crs": CRS}, "both `transform=` and `crs=`"),
        (VALUES, {"transform": (1, 2), "crs": CRS}, "Affine"),
        (VALUES, {"transform": TRANSFORM, "crs": "nowhere"}, "not a coordinate system"),
        (VALUES[None], {}, r"has \(1, 5, 30, 40\)"),
        (VALUES.astype(str), {}, "real numbers"),
    ],
)
def test_unusable_arrays_and_georeferencing_are_refused(image, array, options, message):
    with pytest.raises(CropmapError, match=message):
        open_scene(image if array is None else array, ImageOptions(**options))


def test_a_scene_shows_itself(image):
    with open_scene(image, ImageOptions(bands="blue,green,red,skip,<b>odd")) as scene:
        assert repr(scene) == "<Scene: 40 x 30 pixels of 10 m, EPSG:32633; 4 bands: blue, green, red and <b>odd>"
        page = scene._repr_html_()
        assert "data:image/jpeg;base64," in page
        assert "&lt;b&gt;odd" in page
        picture = thumbnail(scene, longest_side=8)
        assert (picture.shape, picture.dtype) == ((6, 8, 3), np.uint8)
        assert picture[..., 0].argmin() == VALUES[2, 2::5, 2::5].argmin()
    assert "has been closed" in scene._repr_html_()


def test_a_plain_image_is_opened_without_heavy_imports(image):
    heavy = {"pandas", "xarray", "pyogrio", "sklearn", "PIL", "scipy.ndimage", "cropmap.scene.median"}
    script = (
        "import sys, cropmap.scene.chips; from cropmap.scene.opening import open_scene;"
        "open_scene(sys.argv[1]).ranges; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script, image], capture_output=True, text=True, check=True).stdout
    assert not heavy & set(loaded.split())
