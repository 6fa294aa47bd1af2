import geopandas
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import pixel_box, read_raster, write_labels, write_raster
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist
from sklearn import metrics

import cropmap
from cropmap.labels.samples import Samples
from cropmap.validation.folds import split_at_random, split_samples
from cropmap.validation.metrics import Validation, confusion, summarise


@given(st.integers(2, 6), st.integers(0, 99))
def test_the_figures_are_scikit_learns(classes, seed):
    rng = np.random.default_rng(seed)
    truth, weights = rng.integers(classes, size=300), rng.random(300)
    mapped = np.where(rng.random(300) < 0.6, truth, rng.integers(classes, size=300))
    how = Validation(method="none", description="")
    ours = summarise(confusion(truth, mapped, weights, classes), "abcdef"[:classes], range(6), range(6), how)

    def theirs(score, **options):
        return pytest.approx(score(truth, mapped, sample_weight=weights, **options))

    assert ours.overall_accuracy == theirs(metrics.accuracy_score)
    assert ours.balanced_accuracy == theirs(metrics.balanced_accuracy_score)
    assert ours.kappa == theirs(metrics.cohen_kappa_score)
    assert ours.mcc == theirs(metrics.matthews_corrcoef)
    assert ours.macro_f1 == theirs(metrics.f1_score, average="macro")
    assert [entry.users_accuracy for entry in ours.classes] == theirs(metrics.precision_score, average=None)
    assert [entry.producers_accuracy for entry in ours.classes] == theirs(metrics.recall_score, average=None)


@given(st.integers(0, 99), st.booleans())
def test_folds_keep_groups_whole_and_training_beyond_the_gap(seed, grouped):
    rng = np.random.default_rng(seed)
    fields = np.repeat(np.arange(40), 5)
    positions = rng.integers(500, size=(40, 2))[fields] + rng.integers(6, size=(200, 2))
    groups = np.arange(40) // 4 if grouped else None
    split = split_samples(Samples(*positions.T, fields % 3, fields, np.ones(200)), groups, 5, 8, seed)
    owners = groups[fields] if grouped else fields
    assert sorted(np.concatenate([fold.held_out for fold in split.folds])) == list(range(200))
    for fold in split.folds:
        assert not set(owners[fold.training]) & set(owners[fold.held_out])
        assert cdist(positions[fold.training], positions[fold.held_out], "chebyshev").min() > split.gap


def kappa_on_smooth_noise(folder, corners, classes, rng, method="forest"):
    noise = gaussian_filter(rng.normal(size=(4, 400, 400)), (0, 12, 12)).astype(np.float32)
    boxes = [pixel_box(top, left, top + 5, left + 5) for top, left in corners]
    image, labels = write_raster(folder / "noise.tif", noise), write_labels(folder / "labels.gpkg", boxes, classes)
    return cropmap.train(
        image, labels=labels, out=folder / "run", method=method, quick=True, overwrite=True
    ).accuracy.kappa


@pytest.mark.parametrize("method", ["forest", "obia-rf"])
def test_kappa_is_near_zero_for_classes_dealt_at_random(tmp_path, method):
    rng = np.random.default_rng(0)
    corners = [(top, left) for top in range(10, 390, 25) for left in range(10, 390, 25)]
    assert abs(kappa_on_smooth_noise(tmp_path, corners, rng.integers(1, 4, len(corners)), rng, method)) < 0.12


@pytest.mark.parametrize("spacing", [7, 16], ids=["apart", "touching"])
def test_kappa_is_near_zero_where_neighbours_share_a_random_class(tmp_path, spacing):
    """Holding out single polygons gives a kappa above 0.5 here."""
    rng = np.random.default_rng(0)
    clusters = [(top, left) for top in range(5, 390, 49) for left in range(5, 390, 49)]
    corners = [(y + down * spacing, x + across * spacing) for y, x in clusters for down, across in np.ndindex(3, 3)]
    kappas = [kappa_on_smooth_noise(tmp_path, corners, np.repeat(rng.integers(1, 4, 64), 9), rng) for _ in range(4)]
    assert abs(np.mean(kappas)) < 0.12


def test_a_class_with_one_field_is_mapped_but_has_no_accuracy(farm, tmp_path):
    crops = ["rye" if crop == "wheat" else crop for crop in farm.crops]
    kept = [index for index, crop in enumerate(crops) if crop != "rye"] + [crops.index("rye")]
    labels = write_labels(tmp_path / "a.gpkg", [farm.fields[i] for i in kept], [crops[i] for i in kept])
    result = cropmap.classify(farm.image, labels=labels, out=tmp_path / "run", method="max-likelihood")
    assert [entry.f1 is None for entry in result.accuracy.classes] == [False, True, False]
    assert result.areas[1].pixels == pytest.approx((farm.truth == 3).sum(), rel=0.02)


def test_a_group_field_holds_out_its_groups(farm, tmp_path):
    labels = write_labels(tmp_path / "a.gpkg", farm.fields, farm.crops, farm_name=np.arange(36) // 12)
    result = cropmap.train(farm.image, labels=labels, out=tmp_path / "run", group_field="farm_name", quick=True)
    assert (result.accuracy.validation.held_out, result.accuracy.validation.groups) == ("groups", 3)


def test_test_labels_score_exactly_the_map_and_never_the_training_fields(farm, tmp_path):
    shuffled = np.random.default_rng(0).permutation(farm.crops)
    test = write_labels(tmp_path / "test.gpkg", farm.fields, shuffled)
    result = cropmap.classify(farm.image, labels=farm.labels, test_labels=test, out=tmp_path / "run", quick=True)
    reference = np.kron(np.unique(shuffled, return_inverse=True)[1].reshape(6, 6) + 1, np.ones((20, 20), int))
    unseen = ~np.tile(np.arange(40) < 20, (120, 3))
    expected = metrics.confusion_matrix(reference[unseen], read_raster(result.map)[unseen])
    np.testing.assert_array_equal(result.accuracy.confusion_matrix.pixels, expected)


@pytest.mark.parametrize(
    "patches",
    [[(2, 2, 38, 20), (2, 20, 38, 38)], [(y, x, y + 8, x + 8) for y in (1, 31) for x in (1, 31)]],
    ids=["halves", "corners"],
)
def test_patches_of_one_field_do_not_vouch_for_each_other(tmp_path, patches):
    rng = np.random.default_rng(0)
    values = np.kron(rng.random((5, 8, 8)), np.ones((40, 40))) + rng.normal(0, 0.02, (5, 320, 320))
    boxes = [pixel_box(*np.add(patch, [40 * y, 40 * x] * 2)) for y, x in np.ndindex(8, 8) for patch in patches]
    labels = write_labels(tmp_path / "a.gpkg", boxes, np.repeat(rng.permutation(64) % 3, len(patches)))
    result = cropmap.train(
        write_raster(tmp_path / "a.tif", np.float32(values)), labels=labels, out=tmp_path / "run", quick=True
    )
    assert result.accuracy.kappa < 0.2


def test_labels_dissolved_by_crop_and_a_test_layer_in_the_same_file(farm, tmp_path):
    fields = geopandas.GeoDataFrame({"crop": farm.crops}, geometry=farm.fields, crs=32633)
    geopandas.read_file(farm.labels).dissolve("class").reset_index().to_file(tmp_path / "a.gpkg", layer="train")
    fields[1::2].to_file(tmp_path / "a.gpkg", layer="test")
    options = {
        "labels": tmp_path / "a.gpkg",
        "layer": "train",
        "out": tmp_path / "run",
        "quick": True,
        "overwrite": True,
    }
    assert cropmap.train(farm.image, **options).accuracy.classes[0].fields == 6
    assert cropmap.train(farm.image, test_labels=tmp_path / "a.gpkg", test_layer="test", **options).accuracy.kappa > 0.9


def test_an_accuracy_shows_itself_in_one_line_and_escapes_its_html():
    how = Validation(
        method="cross-validation", description="a < b", caution="<script>", folds=5, groups=12, held_out="fields"
    )
    accuracy = summarise(np.array([[60.0, 20], [0, 20]]), ["<b>rye</b>", "oats"], [1, 2], [8, 4], how)
    accuracy.intervals = {"overall_accuracy": (0.7, 0.9)}
    # The classes have the recalls 3/4 and 1, and the F1 scores 6/7 and 2/3.
    line = "Accuracy 80.0% overall, 87.5% balanced, macro F1 0.762 (5-fold cross-validation over 12 fields)"
    assert (str(accuracy), repr(accuracy)) == (line, f"<{line}>")
    page = accuracy._repr_html_()
    for text in ("70.0% to 90.0%", "&lt;b&gt;rye&lt;/b&gt;", "0.857", "a &lt; b", "&lt;script&gt;"):
        assert text in page


def test_an_accuracy_that_was_not_measured_says_so():
    how = Validation(method="none", description="There is one field of each class.")
    accuracy = summarise(np.zeros((2, 2)), ["rye", "oats"], [1, 2], [1, 1], how)
    assert "could not be measured" in repr(accuracy)
    assert "one field of each class" in accuracy._repr_html_()


def test_a_split_is_a_key_by_its_identity():
    first, second = (split_at_random(np.arange(20) % 2, 5, 0, "pixels") for _ in range(2))
    assert len({first, second, first}) == 2
    assert first.grouping == "pixels"
