import itertools
import math

import geopandas
import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from scenes import BANDS, read_raster, write_raster
from scipy.ndimage import gaussian_filter
from skimage.measure import label

import cropmap
from cropmap.objects import graph
from cropmap.objects.criterion import Criterion
from cropmap.objects.graph import merge_window
from cropmap.objects.merging import cut
from cropmap.objects.segmenter import Segmenter
from cropmap.objects.survey import Survey
from cropmap.recipes.segmentation import Segmentation
from cropmap.scene.grid import Window
from cropmap.scene.opening import open_scene
from cropmap.tiles import plan
from cropmap.tiles.runner import Runner


def merged(levels, scale, shape=0.1, compactness=0.5):
    levels = np.int16(levels)
    whole, weights = Window(0, 0, *levels.shape[1:]), np.full(len(levels), 1 / len(levels))
    found = merge_window(
        levels, np.ones(whole.shape, bool), whole, whole, Criterion(weights, shape, compactness, scale**2)
    )
    return cut(found.tree.parents, found.tree.heights, scale**2)[0][found.entries]


def plainly_merged(levels, scale, shape, compactness):
    """The definition, with every cost worked out afresh from masks."""

    def heterogeneity(mask):
        pixels, padded = mask.sum(), np.pad(mask, 1)
        border = (padded[1:] != padded[:-1]).sum() + (padded[:, 1:] != padded[:, :-1]).sum()
        box = 2 * sum(np.ptp(axis) + 1 for axis in np.nonzero(mask))
        form = compactness * border * math.sqrt(pixels) + (1 - compactness) * pixels * border / box
        return (1 - shape) * pixels * levels[:, mask].std(axis=1).mean() + shape * form

    ids = np.arange(levels[0].size).reshape(levels[0].shape)
    while True:
        costs = {
            (a, b): heterogeneity((ids == a) | (ids == b)) - heterogeneity(ids == a) - heterogeneity(ids == b)
            for a, b in neighbours(ids)
        }
        best = {region: pair for pair in sorted(costs, key=costs.get, reverse=True) for region in pair}
        if not (pairs := [(a, b) for (a, b), cost in costs.items() if best[a] == best[b] and cost < scale**2]):
            return ids
        for a, b in pairs:
            ids[ids == b] = a


def neighbours(ids):
    sides = [(ids[1:], ids[:-1]), (ids[:, 1:], ids[:, :-1])]
    return {(min(a, b), max(a, b)) for one, other in sides for a, b in zip(one.flat, other.flat, strict=True) if a != b}


def same_partition(first, second):
    return len(np.unique(first)) == len(np.unique(second)) == len(set(zip(first.flat, second.flat, strict=True)))


def landscape(shape, seed=0, bands=3):
    """Simulated: smooth patterns at two sizes, under pixel noise."""
    noise = np.random.default_rng(seed).normal(size=(3, bands, *shape))
    mixed = 0.3 * noise[0] + 3 * gaussian_filter(noise[1], (0, 2, 2)) + 12 * gaussian_filter(noise[2], (0, 8, 8))
    return np.float32(0.3 + 0.03 * mixed)


def segmented(folder, values, **options):
    result = cropmap.segment(write_raster(folder / "a.tif", values), out=folder / "run", overwrite=True, **options)
    with rasterio.open(result.segments) as file:
        return file.read(), result


def test_two_pixels_ten_apart_merge_at_scale_3_01_but_not_at_3():
    assert merged([[[0, 10]]], 3.0).tolist() == [[0, 1]]
    assert merged([[[0, 10]]], 3.01).tolist() == [[0, 0]]


@given(st.integers(0, 999), st.floats(10, 60), st.floats(0, 0.9), st.floats(0, 1))
def test_merging_follows_the_definition(seed, scale, shape, compactness):
    levels = np.random.default_rng(seed).integers(3000, size=(4, 5, 6))
    assert same_partition(merged(levels, scale, shape, compactness), plainly_merged(levels, scale, shape, compactness))


@given(st.integers(0, 99), st.integers(1, 90), st.integers(1, 90), st.sampled_from([0, 0.1, 0.5]), st.booleans())
def test_objects_are_connected_cover_the_valid_pixels_and_nest(tmp_path_factory, seed, height, width, holes, flat):
    values = landscape((height, width), seed) * (not flat) + flat
    missing = np.random.default_rng(seed).random((height, width)) < holes
    missing[32:64, :32] = holes > 0
    missing[0, 0] = False
    values[seed % 3, missing] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_LARGEST_TILE", 32)
        patch.setattr(graph, "PIECE", 16)
        levels, result = segmented(tmp_path_factory.mktemp("a"), values, segment_scale=[3, 12, 40])
    for ids, level in zip(levels, result.levels, strict=True):
        np.testing.assert_array_equal(ids == 0, missing)
        assert same_partition(ids, label(ids, connectivity=1))
        assert np.unique(ids[ids > 0]).tolist() == list(range(1, level.objects + 1))
    for finer, coarser in itertools.pairwise(levels):
        assert len(set(zip(finer.flat, coarser.flat, strict=True))) == len(np.unique(finer))


@pytest.mark.parametrize("scale", [10, 30])
def test_tiles_leave_no_seams(tmp_path, monkeypatch, scale):
    values = landscape((768, 768))
    monkeypatch.setattr(plan, "_LARGEST_TILE", 128)
    monkeypatch.setattr(graph, "PIECE", 64)
    tiled = segmented(tmp_path, values, segment_scale=scale)[0][0]
    monkeypatch.setattr(plan, "_LARGEST_TILE", 1024)
    monkeypatch.setattr(graph, "PIECE", 1024)
    whole = segmented(tmp_path, values, segment_scale=scale)[0][0]
    assert tiled.max() == pytest.approx(whole.max(), rel=0.02)
    boundaries = ((tiled[1:] != tiled[:-1]).mean(axis=1) + (tiled[:, 1:] != tiled[:, :-1]).mean(axis=0)) / 2
    assert boundaries[63::64].mean() < 1.05 * boundaries.mean()


def test_workers_do_not_change_the_objects(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_TILE", 64)
    np.testing.assert_array_equal(*(segmented(tmp_path, landscape((200, 200)), workers=n)[0] for n in (1, 4)))


def test_the_value_range_does_not_change_the_objects(tmp_path):
    counts = np.uint16(landscape((150, 150)) * 10_000)
    versions = [counts, np.float32(counts / 10_000), np.float32(counts * 3.2768), counts + np.uint16(1000)]
    first, *others = (segmented(tmp_path, values, segment_scale=15)[0] for values in versions)
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_a_constant_area_without_a_shape_weight_is_one_object(tmp_path):
    _, result = segmented(tmp_path, np.full((600, 600), 7, np.uint8), segment_scale=5, settings={"shape": 0})
    assert result.levels[0].objects == 1


def test_a_band_of_weight_zero_has_no_say(tmp_path):
    values = landscape((60, 60))
    weighted = segmented(tmp_path, values, segment_scale=15, settings={"band_weights": "band3:0"})[0]
    np.testing.assert_array_equal(weighted, segmented(tmp_path, values[:2], segment_scale=15)[0])


@pytest.mark.parametrize("size", [5, 60, 900])
def test_an_object_size_is_met_where_the_sample_misleads(tmp_path, size):
    values = landscape((640, 640))
    values[:, 150:, 150:] = 0.3 + (values[:, 150:, 150:] - 0.3) / 20
    assert segmented(tmp_path, values, object_size=size)[1].levels[0].mean_size == pytest.approx(size, rel=0.03)


def test_the_surveys_measures_follow_their_definitions(tmp_path):
    with open_scene(write_raster(tmp_path / "a.tif", landscape((60, 60), bands=1))) as scene:
        segmenter = Segmenter.for_scene(scene, Segmentation())
        survey, levels = Survey(scene, segmenter, 64, 3600, Runner()), segmenter.read(scene, scene.grid.window)[0]
    tree = merge_window(levels, levels[0] < 9999, *[scene.grid.window] * 2, segmenter.criterion(math.inf)).tree
    scales, spreads, variances, morans = [8, 15, 25, 40], [], [], []
    for scale in scales:
        ids, grey = cut(tree.parents, tree.heights, scale**2)[0].reshape(60, 60), levels[0] / 4
        objects = [grey[ids == zone] for zone in range(ids.max() + 1)]
        spreads.append(np.mean([pixels.std() for pixels in objects]))
        variances.append(sum(pixels.size * pixels.var() for pixels in objects) / grey.size)
        z = np.array([pixels.mean() for pixels in objects]) - grey.mean()
        morans.append(np.mean([z[a] * z[b] for a, b in neighbours(ids)]) / np.mean(z**2))
    v, m = ((np.max(x) - x) / np.ptp(x) for x in (variances, morans))
    np.testing.assert_allclose(survey.local_variances(np.array(scales)), spreads, rtol=1e-3)
    np.testing.assert_allclose(survey.johnson_scores(scales), 2 * v * m / (v + m), atol=1e-6)


@pytest.mark.parametrize("labelled", [False, True])
def test_the_chosen_scale_keeps_crops_apart(farm, tmp_path, labelled):
    result = cropmap.segment(farm.image, labels=farm.labels if labelled else None, out=tmp_path)
    ids = read_raster(result.segments)
    pure = sum(np.bincount(farm.truth[ids == zone]).max() for zone in np.unique(ids))
    assert pure > 0.99 * ids.size
    assert result.levels[0].mean_size >= 8
    assert ("macro F1" if labelled else "Johnson") in result.report.read_text(encoding="utf-8")


def test_outlines_cover_their_pixels_with_all_80_features_and_their_parents(command, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_TILE", 32)
    image = write_raster(tmp_path / "a.tif", landscape((100, 120), bands=5), BANDS)
    command("segment", image, "-o", tmp_path / "run", "--segment-scale", "15,70", "--polygons")
    fine, coarse = (geopandas.read_file(tmp_path / "run/objects.gpkg", layer=f"scale_{n}") for n in (15, 70))
    assert len(coarse.columns) == 80 + len(["id", "geometry"])
    for objects in (fine, coarse):
        assert objects.is_valid.all()
        np.testing.assert_allclose(objects.geometry.area, 100 * objects["pixels"])
        np.testing.assert_allclose(objects.geometry.length, 10 * objects["border_length"])
    parents = coarse.set_index("id").geometry[fine["parent"]]
    assert fine.within(parents, align=False).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 3), (40, 40)])
@pytest.mark.parametrize("options", [{}, {"object_size": 50}])
def test_tiny_and_constant_images_are_segmented(tmp_path, shape, options):
    for values in (landscape(shape), np.ones((2, *shape), np.float32)):
        assert segmented(tmp_path, values, polygons=True, **options)[0].all()


def test_specks_taken_in_together_leave_the_right_sums():
    """Thousands of specks on one flat area; the root of the tree must have the whole image's spread."""
    levels, whole = np.int16(np.random.default_rng(0).random((1, 300, 300)) < 0.1), Window(0, 0, 300, 300)
    tree = merge_window(levels, levels[0] >= 0, whole, whole, Criterion(np.ones(1), 0.0, 0.5, math.inf)).tree
    assert cut(tree.parents, tree.heights, math.inf)[1] == 1
    assert tree.spread_changes.sum(dtype=float) == pytest.approx(levels.std(), rel=1e-4)
