import geopandas
import numpy as np
import pytest
import rasterio.features
from hypothesis import given
from hypothesis import strategies as st
from scenes import BANDS, SPECTRA, make_farm, pixel_box, read_raster, write_labels, write_raster
from scipy.spatial.distance import cdist

import cropmap
from cropmap.arrays import softmax
from cropmap.model.edges import _sweep
from cropmap.model.familiar import near_any
from cropmap.model.file import load_model
from cropmap.outputs import sieve
from cropmap.validation.calibration import fit_calibration
from cropmap.validation.intervals import overall_intervals, resampled_margins
from cropmap.validation.proportions import estimate_proportions


@given(st.integers(1, 9), st.integers(1, 4), st.integers(0, 99))
def test_a_sweep_is_a_mean_weighted_along_the_path(step, radius, seed):
    rng = np.random.default_rng(seed)
    layers, links = np.float32(rng.random((2, 40))), np.float32(rng.uniform(0.2, 1, 40))
    weights = np.eye(40)
    for start, distance in np.ndindex(40, radius):
        if (end := start + (distance + 1) * step) < 40:
            weights[start, end] = weights[end, start] = links[start:end:step].prod()
    np.testing.assert_allclose(_sweep(layers, links, step, radius), layers @ weights / weights.sum(axis=0), rtol=1e-5)


@given(st.integers(1, 6), st.integers(0, 99))
def test_familiar_pixels_are_those_near_a_prototype(blocks, seed):
    rng = np.random.default_rng(seed)
    pixels, prototypes = np.float32(rng.normal(0, 4, (200, 3))), np.float32(rng.normal(0, 4, (blocks, 3, 32)))
    expected = cdist(pixels, prototypes.swapaxes(1, 2).reshape(-1, 3)).min(axis=1) <= 1
    np.testing.assert_array_equal(near_any(pixels, prototypes), expected)


def gaussian_classes(shares, rng, count=20_000):
    """Classes, and their exact probabilities if all were equally common."""
    classes, means = rng.choice(3, count, p=shares), np.array([[0], [2], [4]])
    return classes, softmax(-0.5 * (rng.normal(means[classes, 0]) - means) ** 2, axis=0)


def test_calibration_finds_a_known_temperature_and_bias():
    classes, even = gaussian_classes([0.6, 0.3, 0.1], np.random.default_rng(0))
    distorted = softmax(0.5 * np.add(np.log(even), [[1], [0], [-1]]), axis=0)
    temperature, biases = fit_calibration(distorted, classes, np.arange(len(classes)), biased=True)
    assert temperature == pytest.approx(0.5, abs=0.03)
    np.testing.assert_allclose(biases - biases[1], [-1, 0, 1], atol=0.15)


def test_rare_classes_are_mapped_at_their_true_share():
    _, even = gaussian_classes([0.9, 0.08, 0.02], np.random.default_rng(0), 100_000)
    assert np.mean(even.argmax(axis=0) == 1) > 0.16
    found = estimate_proportions(even, np.zeros(3), np.ones(3), 1e-4)
    np.testing.assert_allclose(found.shares, [0.9, 0.08, 0.02], rtol=0.15)
    together = estimate_proportions(even, np.zeros(3), np.array([1.0, 0, 0]), 1e-4)
    assert together.log_odds[1] == pytest.approx(together.log_odds[2])
    assert together.shares[0] == pytest.approx(0.9, abs=0.04)


def test_intervals_cover_the_accuracy_when_whole_fields_are_right_or_wrong():
    rng, covered = np.random.default_rng(0), 0
    groups = np.arange(60).repeat(20)
    for _ in range(100):
        mapped = (groups + (rng.random(60) > 0.7)[groups]) % 3
        low, high = overall_intervals(resampled_margins(groups % 3, mapped, np.ones(1200), groups, 3))[
            "overall_accuracy"
        ]
        covered += low <= 0.7 <= high
    assert covered >= 89


def test_the_report_ranks_the_members_and_the_model_keeps_those_with_weight(run):
    model, evidence = load_model(run.model)
    weighted = {score.name for score in evidence.ranking if score.weight}
    assert weighted == {fitted.member.name for fitted in model.blend.members}
    assert sum(model.blend.finish.weights) == pytest.approx(1)
    assert "How the method was chosen" in run.report.read_text(encoding="utf-8")


def test_the_blend_follows_the_member_that_can_see_the_difference(tmp_path):
    """The two classes differ only in the grain of their texture."""
    rng = np.random.default_rng(0)
    truth = np.kron(rng.permutation(64).reshape(8, 8) % 2, np.ones((24, 24), int))
    values = np.where(truth, rng.normal(size=(2, 192, 192)), np.kron(rng.normal(size=(2, 64, 64)), np.ones((3, 3))))
    boxes = [pixel_box(24 * y + 4, 24 * x + 4, 24 * y + 20, 24 * x + 20) for y, x in np.ndindex(8, 8)]
    labels = write_labels(tmp_path / "a.gpkg", boxes, truth[::24, ::24].ravel() + 1)
    result = cropmap.classify(
        write_raster(tmp_path / "a.tif", np.float32(values)), labels=labels, out=tmp_path / "run", quick=True
    )
    model, _ = load_model(result.model)
    assert all(fitted.member.name.startswith("context") for fitted in model.blend.members)
    assert result.accuracy.kappa > 0.9


def test_how_many_labels_were_drawn_does_not_decide_the_hectares(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.random((240, 240)) < 0.05
    image = write_raster(tmp_path / "a.tif", np.float32(rng.normal(10, 1, (2, 240, 240)) + 2.3 * truth))
    shares = []
    for rare, common in ((1600, 400), (400, 1600)):
        places = [rng.permutation(np.argwhere(mask))[:count] for mask, count in ((truth, rare), (~truth, common))]
        boxes = [pixel_box(row, col, row + 1, col + 1) for row, col in np.vstack(places)]
        labels = write_labels(tmp_path / "a.gpkg", boxes, ["weed"] * rare + ["soil"] * common)
        result = cropmap.classify(image, labels=labels, out=tmp_path / "run", quick=True, overwrite=True)
        shares.append(result.areas[1].pixels / truth.sum())
        confidence, right = read_raster(result.confidence) / 100, (read_raster(result.map) == 2) == truth
        assert confidence.mean() == pytest.approx(right.mean(), abs=0.015)
    np.testing.assert_allclose(shares, 1, atol=0.25)


def test_ground_unlike_the_labels_is_marked_on_a_new_flight(farm, run, tmp_path):
    values = farm.values.copy()
    values[:, :30, :40] = np.float32([0.3, 0.3, 0.3, 0.3, 0.05])[:, None, None]
    result = cropmap.predict(run.model, write_raster(tmp_path / "a.tif", values, BANDS), out=tmp_path / "run")
    familiar = read_raster(result.familiar)
    assert not familiar[:30, :40].any()
    assert familiar[30:].mean() > 0.9
    assert result.unfamiliar_share == pytest.approx(1 - familiar.mean())
    places = geopandas.read_file(result.review, layer="label_next")
    assert places[places["reason"] == "unlike the labels"].within(pixel_box(0, 0, 30, 40)).tolist()[:3] == [True] * 3


def test_relabelled_fields_head_the_review_list(tmp_path):
    farm = make_farm(tmp_path, across=10, side=12, noise=0.03)
    wrong, names = np.random.default_rng(0).permutation(100)[:10], list(SPECTRA)
    crops = [names[(names.index(crop) + (number in wrong)) % 3] for number, crop in enumerate(farm.crops)]
    result = cropmap.train(
        farm.image, labels=write_labels(tmp_path / "a.gpkg", farm.fields, crops), out=tmp_path / "run", quick=True
    )
    first = geopandas.read_file(result.review, layer="recheck")[:10]
    found = {number for number in wrong if first.contains(farm.fields[number].centroid).any()}
    assert len(found) >= 9
    cropmap.predict(result.folder, farm.image, out=result.folder)
    assert set(geopandas.list_layers(result.review)["name"]) == {"recheck", "label_next", "trained_on"}


def test_no_patch_is_below_the_minimum_and_polygons_are_the_map(tmp_path, monkeypatch):
    monkeypatch.setattr(sieve, "_BLOCK", 50)
    farm = make_farm(tmp_path, noise=0.05)
    farm.values[:, :9, :9] = np.nan
    options = {
        "labels": farm.labels,
        "method": "max-likelihood",
        "polygons": True,
        "overwrite": True,
        "out": tmp_path / "run",
    }
    image = write_raster(tmp_path / "a.tif", farm.values, BANDS)
    assert geopandas.read_file(cropmap.classify(image, **options).objects)["pixels"].min() == 1
    result = cropmap.classify(image, min_area="0.2 ha", parcels=farm.labels, **options)
    patches, mapped = geopandas.read_file(result.objects), read_raster(result.map)
    assert patches["pixels"].min() >= 20
    burnt = rasterio.features.rasterize(
        zip(patches.geometry, patches["value"], strict=True), (120, 120), transform=rasterio.open(image).transform
    )
    np.testing.assert_array_equal(burnt, mapped)
    assert (mapped == 0).sum() == 81
    assert patches.groupby("class")["hectares"].sum().tolist() == pytest.approx(
        [area.hectares for area in result.areas]
    )
