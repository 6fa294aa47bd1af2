import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scenes import BANDS, scene_of
from scipy.ndimage import convolve

from cropmap import CropmapError
from cropmap.features.choosing import choose_features
from cropmap.features.context import local_moments, window_sums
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
