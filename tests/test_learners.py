import subprocess
import sys
from concurrent.futures import CancelledError
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.datasets import make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from cropmap.labels.samples import Samples
from cropmap.learners.base import Workplace
from cropmap.learners.discriminants import fit_discriminants, with_discriminants
from cropmap.learners.fitting import fit_classifier, restore_classifier
from cropmap.learners.forest import FittedForest, flatten, grow_trees
from cropmap.learners.scaling import standardise
from cropmap.learners.surroundings import Surroundings
from cropmap.learners.training_set import TrainingSet
from cropmap.learners.tuned_forest import mean_decrease_in_accuracy, out_of_bag_errors
from cropmap.recipes.learners import Forest, MaxLikelihood, Svm, TableLearner, TunedForest


def blobs(classes, features=4, count=600):
    table, labels = make_blobs(count, features, centers=classes, cluster_std=4, random_state=0)
    numbers = np.arange(count)
    return TrainingSet(Samples(numbers, numbers, labels, numbers, np.ones(count)), np.float32(table.T))


def fit(learner, data, **options):
    return fit_classifier(learner, data, np.arange(len(data.samples)), seed=0, **options)


@given(st.integers(2, 19), st.integers(1, 30), st.sampled_from([1, 63, 512, 1500]), st.integers(1, 4))
def test_the_forest_kernel_gives_scikit_learns_probabilities(classes, features, pixels, leaf):
    data = blobs(classes, features)
    forest = RandomForestClassifier(7, min_samples_leaf=leaf, random_state=0).fit(data.table.T, data.samples.classes)
    table = np.random.default_rng(0).normal(0, 8, (features, pixels)).astype(np.float32)
    # A value on the threshold itself tests its rounding to float32.
    root = forest.estimators_[0].tree_
    table[root.feature[0], 0] = root.threshold[0]
    ours = FittedForest(flatten(forest.estimators_)).predict(table)
    np.testing.assert_allclose(ours.T, forest.predict_proba(table.T), atol=1e-6)


@pytest.mark.parametrize(("name", "value"), [("child", 10**6), ("child", 0), ("feature", 4), ("roots", -1)])
def test_a_forest_that_points_outside_its_arrays_is_refused(name, value):
    arrays = dict(fit(Forest(trees=2), blobs(3)).arrays)
    arrays[name][0] = value
    with pytest.raises(ValueError, match="outside"):
        restore_classifier(Forest(), arrays, features=4, classes=3)


@pytest.mark.parametrize("classes", [2, 5])
def test_the_svms_margins_are_scikit_learns(classes):
    data = blobs(classes)
    fitted = fit(Svm(), data)
    table = standardise(data.table.T, fitted.arrays)
    machine = SVC(C=10, gamma=0.2 / 4, class_weight="balanced", decision_function_shape="ovo")
    expected = machine.fit(table, data.samples.classes).decision_function(table)
    np.testing.assert_allclose(
        fitted.margins(data.table).T, -expected[:, None] if classes == 2 else expected, atol=2e-3
    )
    assert np.mean(fitted.predict(data.table).argmax(axis=0) == machine.predict(table)) > 0.98


def test_maximum_likelihood_without_regularisation_is_the_textbooks():
    data = blobs(3)
    tables = [data.table[:, data.samples.classes == label] for label in range(3)]
    gaussians = [multivariate_normal(table.mean(axis=1), np.cov(table, ddof=0)) for table in tables]
    densities = np.array([gaussian.pdf(data.table.T) for gaussian in gaussians])
    fitted = fit(MaxLikelihood(pooling=0, ridge=1e-9), data)
    np.testing.assert_allclose(fitted.predict(data.table), densities / densities.sum(axis=0), atol=1e-4)


@given(st.integers(-20, 40), st.integers(-20, 50), st.integers(1, 30))
def test_crops_from_blocks_equal_slices_of_the_image(top, left, side):
    image = np.random.default_rng(0).random((32, 48, 2), np.float32)
    blocks = image.reshape(2, 16, 3, 16, 2).swapaxes(1, 2).reshape(6, 16, 16, 2)
    index = np.arange(1, 7, dtype=np.int32).reshape(2, 3)
    around = Surroundings(index, np.concatenate([blocks[:1] * np.nan, blocks]), None)
    padded = np.pad(image, ((50, 50), (50, 50), (0, 0)), constant_values=np.nan)
    expected = padded[50 + top :, 50 + left :][:side, :side]
    np.testing.assert_array_equal(around.crops(np.array([top]), np.array([left]), side)[0], expected)


def test_discriminants_point_the_way_that_scikit_learns_do():
    data = blobs(2)
    ours = with_discriminants(data.table, fit_discriminants(data.table, data.samples.classes))[-1]
    theirs = LinearDiscriminantAnalysis().fit(data.table.T, data.samples.classes).decision_function(data.table.T)
    assert np.corrcoef(ours, theirs)[0, 1] < -0.998


def test_the_out_of_bag_error_is_scikit_learns():
    data = blobs(4)
    forest = RandomForestClassifier(40, oob_score=True, random_state=0).fit(data.table.T, data.samples.classes)
    drawn = [np.isin(np.arange(600), rows) for rows in forest.estimators_samples_]
    errors = out_of_bag_errors(zip(forest.estimators_, drawn, strict=True), data.table, data.samples.classes)
    assert errors[-1] == pytest.approx(1 - forest.oob_score_)


def test_mean_decrease_in_accuracy_is_the_mean_loss_over_its_standard_error():
    data = blobs(3)
    data.table[3] = 1
    grown = grow_trees(Forest(trees=15), data.table, data.samples, seed=0)
    rng = np.random.default_rng(5)
    losses = []
    for tree, drawn in grown:
        unseen = rng.permutation(np.flatnonzero(~drawn))
        intact = data.table[:, unseen]
        truth = data.samples.classes[unseen]
        permuted = rng.permuted(intact, axis=1)
        versions = (np.where(np.arange(4)[:, None] == feature, permuted, intact) for feature in range(4))
        losses.append([tree.score(intact.T, truth) - tree.score(version.T, truth) for version in versions])
    losses = np.array(losses)[:, :3]
    expected = [*(losses.mean(axis=0) / (losses.std(axis=0) / np.sqrt(15))), 0]
    np.testing.assert_allclose(mean_decrease_in_accuracy(grown, data.table, data.samples.classes, 5), expected)


def test_an_exhaustive_search_tries_every_number_and_keeps_the_lowest_error():
    fitted = fit(TunedForest(search="exhaustive", trees=30, tuning_trees=10), blobs(4, features=6))
    features, trees = fitted.findings.curves
    assert features.x == [1, 2, 3, 4, 5, 6]
    assert features.marks == [np.argmin(features.y) + 1]
    assert len(fitted.arrays["roots"]) == np.argmin(trees.y) + 1


@pytest.mark.parametrize("kept", [[0, 2], [1]])
def test_a_fold_that_lacks_classes_never_predicts_them(kept):
    data = blobs(3)
    fitted = fit_classifier(Svm(), data, np.flatnonzero(np.isin(data.samples.classes, kept)), seed=0)
    assert np.unique(fitted.predict_samples(data, np.arange(600)).argmax(axis=0)).tolist() == kept


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("thresholds", ["best", "random"])
def test_a_forest_is_scikit_learns_trees_on_weighted_samples_on_any_number_of_threads(thresholds, threads):
    data = blobs(8)
    # So few draws leave some trees without some classes.
    learner = Forest(trees=30, thresholds=thresholds, max_bag=12, balance=False)
    rng = np.random.default_rng(0)
    expected = []
    for _ in range(30):
        tree = DecisionTreeClassifier(splitter=thresholds, max_features="sqrt", random_state=rng.integers(2**31))
        tree.fit(data.table.T, data.samples.classes, sample_weight=rng.multinomial(12, np.full(600, 1 / 600)))
        expected.append(tree.predict_proba(data.table.T))
    forest = fit(learner, data, workplace=Workplace(threads=threads))
    np.testing.assert_allclose(forest.predict(data.table).T, np.mean(expected, axis=0), atol=1e-6)


def test_a_forest_on_threads_stops_at_the_tick_that_cancels_it(monkeypatch):
    grown = []
    monkeypatch.setattr(DecisionTreeClassifier, "fit", lambda tree, *arguments, **options: grown.append(tree))

    def cancel(share):
        raise CancelledError

    with pytest.raises(CancelledError):
        fit(Forest(trees=500), blobs(3), tick=cancel, workplace=Workplace(threads=2))
    assert len(grown) < 20


def test_a_forest_gives_a_pixel_the_same_probabilities_in_any_batch():
    data = blobs(3, features=300)
    forest = fit(Forest(trees=5, discriminants=True), data)
    repeated = np.tile(data.table, 15)
    np.testing.assert_array_equal(forest.predict(repeated), np.tile(forest.predict(data.table), 15))


@pytest.mark.parametrize("settings", get_args(TableLearner))
def test_a_restored_classifier_predicts_as_the_fitted_one(settings):
    data = blobs(3, count=90)
    fitted = fit(settings(), data)
    restored = restore_classifier(settings(), fitted.arrays, features=4, classes=3)
    np.testing.assert_array_equal(restored.predict(data.table), fitted.predict(data.table))


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        (
            ["cropmap.recipes.networks", "cropmap.recipes.selection", "cropmap.recipes.tuning"],
            ["numpy", "cropmap.learners"],
        ),
        (
            ["cropmap.learners.fitting", *(settings.module for settings in get_args(TableLearner))],
            ["sklearn", "torch", "scipy.stats", "scipy.spatial", "scipy.sparse"],
        ),
    ],
    ids=["settings", "prediction"],
)
def test_only_what_is_needed_is_imported(modules, unwanted):
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not set(unwanted) & set(loaded)
