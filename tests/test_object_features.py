import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import BANDS, scene_of
from scipy.ndimage import binary_dilation, gaussian_filter
from skimage.feature import graycomatrix, graycoprops
from skimage.measure import regionprops

from cropmap.objects.feature_set import choose_object_features
from cropmap.objects.geometry import MEASURES, measure_shapes
from cropmap.objects.measuring import measure_objects
from cropmap.objects.zones import Zones, runs_of
from cropmap.scene.grid import Window
from cropmap.tiles import plan
from cropmap.tiles.runner import Runner

PROPERTIES = {"sd": "std", "asm": "ASM"}
STATISTICS = ("mean", "sd", "entropy", "homogeneity", "contrast", "dissimilarity", "asm", "correlation")
# scikit-image turns clockwise on the screen, and remote sensing anticlockwise.
ANGLES = {0: 0, 45: 3 * np.pi / 4, 90: np.pi / 2, 135: np.pi / 4}


class GivenZones(Zones):
    def __init__(self, grid, ids):
        super().__init__(grid, ids.max())
        self._ids = np.pad(np.uint32(ids), 1)

    def read(self, window):
        return self._ids[window.within(self.grid.window.padded(1))].copy()


def measured(scene, ids, *wanted):
    features, _ = choose_object_features(scene, wanted)
    table = measure_objects(scene, GivenZones(scene.grid, ids), features, None, Runner()).table
    return dict(zip(features.names, table, strict=True))


def shape_of(mask):
    runs = runs_of(np.uint32(mask), 0, 0)
    return dict(zip(MEASURES, measure_shapes(runs, np.array([0, len(runs)]))[0], strict=True))


def patches(shape, seed):
    return np.digitize(gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3), [-0.08, 0, 0.08]) + 1


def test_the_schemes_have_the_papers_feature_counts(stack, farm):
    scene = scene_of(stack, farm.values, BANDS)
    counts = [len(choose_object_features(scene, [f"S{number}"])[0]) for number in range(1, 9)]
    assert counts == [12, 52, 24, 28, 64, 68, 40, 80]
    assert len(choose_object_features(scene, ["texture-directions"])[0]) == 200


def test_spectral_features_and_indices_come_from_the_objects_pixels(stack, farm):
    ids = patches(farm.truth.shape, 0)
    found = measured(scene_of(stack, farm.values, BANDS), ids, "S7")
    pixels = np.float64(farm.values[:, ids == 2])
    means = pixels.mean(axis=1)
    expected = {
        "red_mean": means[2],
        "nir_sd": pixels[4].std(),
        "brightness": means.mean(),
        "max_diff": np.ptp(means) / means.mean(),
        "ndvi": (means[4] - means[2]) / (means[4] + means[2]),
        "area": pixels.shape[1] * 100 / 0.9996**2,
    }
    assert {name: found[name][1] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_texture_equals_scikit_images(stack, seed):
    rng = np.random.default_rng(seed)
    grey, ids = np.uint8(rng.integers(1, [256, 30, 3][seed], (40, 50))), patches((40, 50), seed)
    grey[rng.random(grey.shape) < 0.05] = 0
    found = measured(scene_of(stack, grey, ["red"], nodata=0), ids, "texture-directions")

    def matrices(mask):
        return np.int64(graycomatrix(grey * mask, [1], list(ANGLES.values()), symmetric=True))

    for zone in range(1, ids.max() + 1):
        # The pairs with a pixel in the object: those in it and its rim, less those in the rim alone.
        around = binary_dilation(ids == zone, np.ones((3, 3)))
        counts = matrices(around) - matrices(around & (ids != zone))
        counts[0] = counts[:, 0] = 0
        views = {"": counts.sum(axis=3, keepdims=True)} | {f"_{a}": counts[..., [n]] for n, a in enumerate(ANGLES)}
        for view, matrix in views.items():
            expected = [graycoprops(matrix, PROPERTIES.get(name, name)).item() for name in STATISTICS]
            ours = [found[f"red_glcm_{name}{view}"][zone - 1] for name in STATISTICS]
            assert ours == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_the_shape_that_ecognition_exported():
    found = shape_of([[0, 0, 1, 1], [1, 1, 1, 1], [1, 1, 1, 1]])
    expected = {"border_length": 14, "length_width": 1.33, "compactness": 1.2, "border_index": 1, "asymmetry": 0.42}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.005)
    assert 0.85 <= round(found["rectangular_fit"], 2) <= 0.86


@pytest.mark.parametrize(
    ("mask", "direction"), [(np.ones((9, 3)), 0), (np.eye(9)[::-1], 45), (np.ones((3, 9)), 90), (np.eye(9), 135)]
)
def test_the_main_direction_turns_clockwise_from_the_top(mask, direction):
    assert shape_of(mask)["main_direction"] == direction


def test_rectangles_and_ellipses_fit_themselves():
    rows, cols = np.mgrid[-100:100, -100:100]
    along, across = rows * 0.8 + cols * 0.6, rows * 0.6 - cols * 0.8
    rectangle, ellipse = (
        shape_of((abs(along) < 80) & (abs(across) < 20)),
        shape_of(np.hypot(along / 80, across / 30) < 1),
    )
    assert [rectangle[n] for n in ("rectangular_fit", "length_width")] == pytest.approx([1, 4], rel=0.03)
    assert [ellipse[n] for n in ("elliptic_fit", "roundness")] == pytest.approx([1, 0], abs=0.02)


@given(st.integers(0, 999), st.integers(1, 4))
def test_geometry_equals_a_count_of_pixels(seed, zone):
    mask = np.pad(patches((14, 17), seed) == zone, 20)
    mask[25, 25] = True
    found, pixels = shape_of(mask), mask.sum()
    covariance = np.cov(np.nonzero(mask), ddof=0) + np.eye(2) / 12
    offsets = np.indices(mask.shape).transpose(1, 2, 0) - regionprops(np.uint8(mask))[0].centroid
    squared = np.einsum("yxi,ij,yxj->yx", offsets, np.linalg.inv(covariance), offsets)
    radii = np.sqrt(squared * np.pi * np.sqrt(np.linalg.det(covariance)) / pixels)
    small, large = np.linalg.eigvalsh(covariance)
    border = (mask[1:] != mask[:-1]).sum() + (mask[:, 1:] != mask[:, :-1]).sum()
    expected = {
        "pixels": pixels,
        "shape_index": border / 4 / np.sqrt(pixels),
        "asymmetry": (large - small) / (large + small),
        "enclosing_ellipse": radii[mask].max(),
        "enclosed_ellipse": radii[~mask].min(),
        "elliptic_fit": max(2 * np.mean(radii[mask] <= 1) - 1, 0),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_objects_that_span_tiles_measure_the_same(stack, farm, monkeypatch):
    scene = scene_of(stack, farm.values, BANDS)
    ids = patches(farm.truth.shape, 0)
    ids[Window(10, 10, 30, 30).within(scene.grid.window)] = 5
    whole = measured(scene, ids, "S8", "texture-directions")
    monkeypatch.setattr(plan, "_LARGEST_TILE", 24)
    tiled = measured(scene, ids, "S8", "texture-directions")
    np.testing.assert_allclose(list(tiled.values()), list(whole.values()), rtol=1e-5, atol=1e-7)
