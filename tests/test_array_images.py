"""NumPy and xarray images, as notebook users select, scale and rearrange them."""

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray
from scenes import BANDS, CRS, TRANSFORM, write_raster

import cropmap

COUNTS = np.random.default_rng(0).integers(500, 5000, (5, 12, 16)).astype(np.uint16)
COUNTS[:, 0, 0] = 7
REFLECTANCE = np.where(COUNTS == 7, np.nan, COUNTS * 1e-4)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = write_raster(tmp_path_factory.mktemp("arrays") / "a.tif", COUNTS, BANDS, nodata=7)
    with rasterio.open(path, "r+") as file:
        file.scales = [1e-4] * 5
    return path


@pytest.fixture
def array(path):
    with rioxarray.open_rasterio(path) as array:
        return array.load()


@pytest.mark.parametrize(
    "opened",
    [
        rioxarray.open_rasterio,
        lambda path: rioxarray.open_rasterio(path, masked=True),
        lambda path: rioxarray.open_rasterio(path, mask_and_scale=True),
        lambda path: rioxarray.open_rasterio(path, masked=True) * 1e-4,
        lambda path: rioxarray.open_rasterio(path, band_as_variable=True),
        lambda path: rioxarray.open_rasterio(path, band_as_variable=True, mask_and_scale=True),
        lambda path: xarray.open_dataset(path, engine="rasterio"),
        lambda path: rioxarray.open_rasterio(path).rename(x="lon", y="lat"),
        lambda path: rioxarray.open_rasterio(path).transpose("x", "band", "y"),
        lambda path: rioxarray.open_rasterio(path).expand_dims(time=1),
    ],
)
def test_every_way_to_open_a_file_in_xarray_gives_the_files_scene(path, opened):
    scene = cropmap.open(opened(path))
    assert scene.bands == tuple(BANDS)
    assert (scene.grid.crs, scene.grid.transform) == (CRS, TRANSFORM)
    np.testing.assert_allclose(scene.read(), REFLECTANCE, rtol=1e-6)


@pytest.mark.parametrize("numbers", [[2, 3, 5], [5, 3], 4])
def test_selected_bands_keep_their_names(array, numbers):
    positions = np.atleast_1d(numbers) - 1
    names = [BANDS[position] for position in positions]
    scene = cropmap.open(array.sel(band=numbers))
    assert set(scene.bands) == set(names)
    np.testing.assert_allclose(scene.read(bands=names), REFLECTANCE[positions], rtol=1e-6)


def test_reordered_bands_must_be_named(array):
    reversed_bands = array.isel(band=slice(None, None, -1))
    with pytest.raises(cropmap.CropmapError, match="reordered"):
        cropmap.open(reversed_bands)
    scene = cropmap.open(reversed_bands, bands=BANDS[::-1])
    np.testing.assert_allclose(scene.read(bands=BANDS), REFLECTANCE, rtol=1e-6)


def test_a_gap_in_the_coordinates_is_refused_in_images_and_labels(array):
    columns = [0, 1, 2, 3, 10, 11, 12]
    with pytest.raises(cropmap.CropmapError, match="in x are not evenly spaced"):
        cropmap.open(array.isel(x=columns))
    with pytest.raises(cropmap.CropmapError, match="in x are not evenly spaced"):
        cropmap.fit(array, (array[0] % 2 + 1).isel(x=columns))


def test_an_xarray_without_named_dimensions_is_a_plain_array():
    scene = cropmap.open(xarray.DataArray(COUNTS), transform=TRANSFORM, crs=CRS, bands=(None,) * 5)
    assert np.array_equal(scene.read(), COUNTS)


@pytest.mark.parametrize("shape", [(40, 25, 25), (25, 25, 40), (40, 50, 60), (5, 30, 40), (30, 40, 5)])
def test_the_bands_of_a_cube_are_found(shape):
    assert len(cropmap.open(np.full(shape, 9)).bands) == (5 if 5 in shape else 40)


def test_a_cube_that_could_be_read_either_way_is_refused():
    with pytest.raises(cropmap.CropmapError, match="could have 40 bands or 25"):
        cropmap.open(np.full((40, 30, 25), 9))


def test_a_last_band_that_is_taken_for_transparency_is_noted_and_can_be_kept():
    values = np.concatenate([COUNTS, COUNTS[:1] > 2000]).astype(np.float32)
    assert "transparency" in " ".join(cropmap.open(values).notes)
    scene = cropmap.open(values, bands=[*BANDS, "irrigated"])
    assert np.array_equal(scene.read(bands=["irrigated"]), values[-1:])
    assert not scene.notes
