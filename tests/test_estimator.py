import pickle

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from cropmap.errors import CropmapError
from cropmap.labels.samples import Samples
from cropmap.learners.fitting import fit_classifier, restore_classifier
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.learners import Estimator
from cropmap.recipes.networks import AnyLearner

ROWS = np.arange(200)
PIXELS = np.random.default_rng(0).normal(0, 8, (4, 9000)).astype(np.float32)


def blobs(classes=3):
    table, labels = make_blobs(len(ROWS), 4, centers=classes, cluster_std=6, random_state=0)
    return TrainingSet(Samples(ROWS, ROWS, labels, ROWS, np.ones(len(ROWS))), np.float32(table.T))


def fit(estimator, data, seed=0):
    return fit_classifier(Estimator(estimator=estimator), data, ROWS, seed)


class Contrary(LogisticRegression):
    """Its predictions are not its most probable classes."""

    def predict(self, X):
        return self.predict_proba(X).argmin(axis=1)


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize(
    "estimator",
    [
        KNeighborsClassifier(4),
        make_pipeline(StandardScaler(), LogisticRegression()),
        RidgeClassifier(),
        SVC(),
        SVC(decision_function_shape="ovo"),
        OutputCodeClassifier(RidgeClassifier(), code_size=4, random_state=1),
        Contrary(),
    ],
    ids=["neighbours", "pipeline", "decisions", "votes", "pairs", "classes only", "contrary"],
)
def test_the_most_probable_class_is_the_estimators_prediction(estimator, classes):
    data = blobs(classes)
    probabilities = fit(estimator, data).predict(PIXELS)
    assert (probabilities.dtype, probabilities.shape) == (np.float32, (classes, 9000))
    np.testing.assert_allclose(probabilities.sum(axis=0), 1, atol=1e-5)
    expected = estimator.fit(data.table.T, data.samples.classes).predict(PIXELS.T)
    np.testing.assert_array_equal(probabilities.argmax(axis=0), expected)


def test_probabilities_are_the_estimators():
    data = blobs()
    expected = KNeighborsClassifier().fit(data.table.T, data.samples.classes).predict_proba(PIXELS.T)
    np.testing.assert_allclose(fit(KNeighborsClassifier(), data).predict(PIXELS).T, expected, atol=1e-6)


def test_a_decision_between_two_classes_becomes_a_logistic_curve():
    data = blobs(2)
    decisions = RidgeClassifier().fit(data.table.T, data.samples.classes).decision_function(PIXELS.T)
    np.testing.assert_allclose(fit(RidgeClassifier(), data).predict(PIXELS)[1], 1 / (1 + np.exp(-decisions)), atol=1e-5)


def test_the_seed_fills_an_unset_random_state_and_the_users_object_is_untouched():
    data = blobs()
    pipeline = make_pipeline(StandardScaler(), ExtraTreesClassifier(3))
    before = pickle.dumps(pipeline)
    reference = make_pipeline(StandardScaler(), ExtraTreesClassifier(3, random_state=7))
    expected = reference.fit(data.table.T, data.samples.classes).predict_proba(PIXELS.T)
    np.testing.assert_allclose(fit(pipeline, data, seed=7).predict(PIXELS).T, expected, atol=1e-6)
    np.testing.assert_allclose(fit(reference, data, seed=8).predict(PIXELS).T, expected, atol=1e-6)
    assert pickle.dumps(pipeline) == before


def test_an_estimator_that_works_in_place_leaves_the_features_alone():
    data = blobs()
    pixels = np.asfortranarray(PIXELS)
    fit(make_pipeline(StandardScaler(copy=False), RidgeClassifier()), data).predict(pixels)
    np.testing.assert_array_equal(pixels, PIXELS)


def test_no_pixels_give_no_probabilities():
    assert fit(RidgeClassifier(), blobs()).predict(PIXELS[:, :0]).shape == (3, 0)


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (LinearRegression(), "LinearRegression is not a scikit-learn classifier"),
        (KMeans(), "KMeans is not a scikit-learn classifier"),
        (make_pipeline(StandardScaler()), "Pipeline is not a scikit-learn classifier"),
        (SVC, r"an instance of it: SVC\(\)"),
        (KNeighborsClassifier(500), "cannot be fitted to these 200 samples"),
    ],
)
def test_an_estimator_that_cannot_classify_is_explained(estimator, cause):
    with pytest.raises(CropmapError, match=cause):
        fit(estimator, blobs())


def test_the_estimator_survives_changes_copies_and_pickling():
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier(3))
    learner = Estimator(estimator=pipeline)
    assert learner.changed({}).estimator is pipeline
    assert learner.model_copy().estimator is pipeline
    assert TypeAdapter(AnyLearner).validate_python(learner.model_dump()).estimator is pipeline
    assert pickle.loads(pickle.dumps(learner)).estimator[-1].n_neighbors == 3


@pytest.mark.parametrize(
    "text",
    [
        '{"kind": "scikit-learn"}',
        '{"kind": "scikit-learn", "estimator": {"fit": 1}}',
        Estimator(estimator=SVC()).model_dump_json(),
        '{"kind": "patch-net", "head": {"kind": "scikit-learn"}}',
    ],
)
def test_no_file_can_make_an_estimator(text):
    with pytest.raises(ValidationError):
        TypeAdapter(AnyLearner).validate_json(text)


def test_an_estimator_cannot_be_restored():
    with pytest.raises(ValueError, match="model file"):
        restore_classifier(Estimator(estimator=SVC()), {}, features=4, classes=3)
