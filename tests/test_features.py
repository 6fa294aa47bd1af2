from contextlib import ExitStack, suppress

import numpy as np
import pyproj
import pytest
import rasterio
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scenes import BANDS, TRANSFORM, scene_of, write_raster
from scipy.ndimage import convolve
from skimage.feature import graycomatrix, graycoprops

import cropmap
from cropmap import CropmapError
from cropmap.features.choosing import choose_features
from cropmap.features.context import local_moments, window_sums
from cropmap.features.texture import STATISTICS, window_texture
from cropmap.scene.grid import Window


def read_feature(scene, name):
    return choose_features(scene, [name], [1])[0].read(scene, scene.grid.window)[0].item()


def test_ndvi_of_unsigned_bands_can_be_negative(stack):
    scene = scene_of(stack, np.uint16([[[500]], [[1000]]]), ["nir", "red"])
    assert read_feature(scene, "ndvi") == pytest.approx(-1 / 3)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("rep-miao", 750), ("s2rep", 726), ("evi", 1.15 / 1.59), ("osavi", 0.46 / 0.7), ("cvi", 3.125), ("mswi", -0.96)],
)
def test_indices_follow_their_published_formulas(stack, name, expected):
    spectrum = {"blue": 0.02, "green": 0.08, "red": 0.04, "rededge": 0.1, "rededge2": 0.3, "rededge3": 0.4, "nir": 0.5}
    scene = scene_of(stack, np.float32(list(spectrum.values()))[:, None, None], list(spectrum))
    assert read_feature(scene, name) == pytest.approx(expected, rel=1e-5)


def test_a_set_skips_what_the_bands_cannot_give_but_a_named_index_is_refused(stack, farm):
    scene = scene_of(stack, farm.values[1:], BANDS[1:])
    features, notes = choose_features(scene, ["indices"], [1])
    assert "evi" not in [feature.name for feature in features.features]
    assert any("evi" in note and "no blue band" in note for note in notes)
    with pytest.raises(CropmapError, match="no blue band"):
        choose_features(scene, ["evi"], [1])


@given(st.integers(1, 4), st.integers(0, 99))
def test_local_moments_equal_numpys_over_the_valid_pixels(radius, seed):
    rng = np.random.default_rng(seed)
    layer = rng.normal(1000, 5, (20, 23)).astype(np.float32)
    layer[rng.random(layer.shape) < 0.2] = np.nan
    windows = sliding_window_view(layer.astype(float), (2 * radius + 1,) * 2)
    mean, deviation = np.empty((2, *windows.shape[:2]), np.float32)
    local_moments(layer, ~np.isnan(layer), radius, radius, mean, deviation)
    np.testing.assert_allclose(mean, np.nanmean(windows, axis=(2, 3)), rtol=1e-6)
    np.testing.assert_allclose(deviation, np.nanstd(windows, axis=(2, 3)), atol=1e-4)


@given(st.integers(1, 4), st.integers(1, 12), st.integers(1, 12))
def test_window_sums_equal_a_convolution(radius, height, width):
    layers = np.random.default_rng(0).random((2, height, width), np.float32)
    expected = convolve(layers, np.ones((1, 2 * radius + 1, 2 * radius + 1)), mode="constant")
    np.testing.assert_allclose(window_sums(layers, radius), expected, rtol=1e-5)


def test_a_window_of_features_equals_that_part_of_the_whole(stack, farm):
    scene = scene_of(stack, farm.values, BANDS)
    features, _ = choose_features(scene, ["bands", "indices", "context"], [1, 7])
    whole, part = (features.read(scene, window)[0] for window in (scene.grid.window, Window(3, 50, 40, 120)))
    np.testing.assert_array_equal(part, whole[:, 3:40, 50:120])


def test_window_texture_of_the_worked_example():
    found = window_texture(np.array([[0, 0, 1], [0, 1, 1], [2, 2, 1]]), 1, 3).ravel()
    assert found == pytest.approx([0.2005, 0.0733, 1.6901, 0.6875, 1.75, 1.1340, -0.2917, 1.1111], abs=5e-5)


@given(st.integers(1, 4), st.sampled_from([2, 9, 255]), st.integers(0, 99))
def test_window_texture_equals_scikit_images(radius, levels, seed):
    rng = np.random.default_rng(seed)
    greys = rng.integers(levels, size=(2 * radius + 2, 2 * radius + 3))
    greys[rng.integers(len(greys)), rng.integers(greys.shape[1])] = -1
    found, sums = window_texture(greys, radius, levels), np.add.outer(np.arange(levels), np.arange(levels))
    for row, col in np.ndindex(found.shape[1:]):
        window = np.uint8(greys[row : row + 2 * radius + 1, col : col + 2 * radius + 1] + 1)
        matrix = graycomatrix(window, [1], np.arange(4) * np.pi / 4, levels + 1, symmetric=True)[1:, 1:]
        names = {"asm": "ASM", "corr": "correlation", "ent": "entropy", "idm": "homogeneity"}
        expected = {ours: graycoprops(matrix, theirs).mean() for ours, theirs in names.items()}
        q = np.array([np.bincount(sums.ravel(), counts.ravel() / counts.sum()) for counts in np.moveaxis(matrix, 3, 0)])
        offsets = np.arange(q.shape[1]) - (q @ np.arange(q.shape[1]))[:, None]
        expected |= {"savg": -offsets[:, 0].mean(), "sent": -(q * np.log(q + (q == 0))).sum() / 4}
        expected |= {"shade": (q * offsets**3).sum() / 4, "svar": (q * offsets**2).sum() / 4}
        assert dict(zip(STATISTICS, found[:, row, col], strict=True)) == pytest.approx(
            expected, rel=1e-4, abs=0.1 if levels > 9 else 1e-5
        )


def stacked(folder, images, features, **options):
    with rasterio.open(cropmap.stack(images, features=features, out=folder / "stack.tif", **options).path) as file:
        return file.read()


@pytest.mark.parametrize(("east", "north", "aspect"), [(0.2, 0, 270), (0, 0.2, 180), (-0.1, -0.1, 45), (0, 0, 0)])
@pytest.mark.parametrize("turn", [0, 30])
def test_terrain_of_a_plane(tmp_path, east, north, aspect, turn):
    transform = TRANSFORM @ Affine.rotation(turn) @ Affine.scale(3, 2)
    x, y = transform @ np.meshgrid(np.arange(9.0), np.arange(9.0))
    dem = write_raster(tmp_path / "dem.tif", east * (x - x.mean()) + north * (y - y.mean()), transform=transform)
    slope = np.arctan(np.hypot(east, north))
    shade = 255 * np.sqrt(0.5) * (np.cos(slope) + np.sin(slope) * np.cos(np.radians(270 - aspect)))
    for layer, expected in zip(
        stacked(tmp_path, dem, "slope,aspect,hillshade"), [np.degrees(slope), aspect, round(shade)], strict=True
    ):
        np.testing.assert_allclose(layer, expected, atol=0.01)


@pytest.mark.parametrize("bearing", [90, 0])
def test_a_slope_in_degrees_of_latitude_is_true_and_has_no_steps_when_upsampled(tmp_path, bearing):
    transform = Affine(1 / 3600, 0, 14.99, 0, -1 / 3600, 50.01)
    to_utm = pyproj.Transformer.from_crs(4326, 32633, always_xy=True)
    x, y = to_utm.transform(*transform @ np.meshgrid(np.arange(72.0), np.arange(72.0)))
    heights = np.float32(np.tan(np.radians(8.57)) * (x - x.mean() if bearing else y - y.mean()) / 0.9996)
    heights[36, 36] = -32768
    dem = write_raster(tmp_path / "heights.tif", heights, crs="EPSG:4326", transform=transform)
    fine = Affine.translation(*to_utm.transform(14.997, 50.002)) @ Affine.scale(10, -10)
    slope = stacked(tmp_path, write_raster(tmp_path / "red.tif", np.ones((40, 40)), transform=fine), "slope", dem=dem)
    assert 0 < np.isnan(slope).sum() < 12
    np.testing.assert_allclose(slope[np.isfinite(slope)], 8.57, atol=0.01)


def test_the_users_formulas(farm, tmp_path):
    found = stacked(
        tmp_path, farm.image, "mine=max(B8, 0.3)^2 / -Red, ndvi, root = sqrt(blue - 1)", sensor="sentinel-2"
    )
    np.testing.assert_allclose(found[0], np.maximum(farm.values[4], 0.3) ** 2 / -farm.values[2], rtol=1e-5)
    assert (len(found), found[2].any()) == (3, False)


@pytest.mark.parametrize(
    "formula",
    [
        "a=__import__('os').getcwd()",
        "a=nir.real",
        "a=[nir]",
        "a=(nir",
        "a=swir1",
        "a=2",
        "ndvi=nir",
        "a=" + "-" * 999 + "nir",
        "a=nir*1" + "0" * 350,
    ],
)
def test_a_formula_is_only_ever_arithmetic_on_bands(farm, tmp_path, formula):
    with pytest.raises(CropmapError, match="cannot be used"):
        stacked(tmp_path, farm.image, [formula])


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*"()+-*/^,.'\0 ", "nir", "red", "2", "1e999", "9^9^9", "max", "log", "**", "é"]), max_size=9
    )
)
def test_any_formula_gives_numbers_or_is_refused(tokens):
    with ExitStack() as stack, suppress(cropmap.CropmapError):
        scene = scene_of(stack, np.ones((2, 2, 2), np.float32), ["red", "nir"])
        features, _ = choose_features(scene, ["custom=" + "".join(tokens)], [1])
        assert np.isfinite(features.read(scene, scene.grid.window)[0]).all()
