import math
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.utils.estimator_checks import parametrize_with_checks

import cropmap
from cropmap.labels.samples import Samples
from cropmap.learners import elm
from cropmap.learners.elm_estimator import ExtremeLearningMachine
from cropmap.learners.searching import SEARCHES, marine_predators
from cropmap.learners.training_set import TrainingSet
from cropmap.learners.tuning import tune
from cropmap.model.file import load_model
from cropmap.nets.patch_layers import PatchLayers
from cropmap.nets.simam import simam
from cropmap.recipes.learners import Elm
from cropmap.recipes.networks import PatchNet
from cropmap.recipes.space import Dimension
from cropmap.recipes.tuning import Tuning
from cropmap.validation.metrics import Validation, summarise


def ackley(x):
    return 20 + math.e - 20 * math.exp(-0.2 * math.sqrt(x @ x / len(x))) - math.exp(np.cos(2 * np.pi * x).mean())


def camel(point):
    x, y = point
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2


@pytest.mark.parametrize(
    ("function", "bound", "size", "limit"),
    [
        (lambda x: x @ x, 100, 50, 1e-18),
        (lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2), 30, 50, 50),
        (lambda x: np.sum(x**2 - 10 * np.cos(2 * np.pi * x) + 10), 5.12, 50, 1e-8),
        (ackley, 32, 50, 1e-9),
        (lambda x: -x @ np.sin(np.sqrt(np.abs(x))), 500, 50, -12_000),
        (camel, 5, 2, -1.031628 + 1e-5),
    ],
    ids=["sphere", "rosenbrock", "rastrigin", "ackley", "schwefel", "camel"],
)
def test_the_predators_reach_the_published_optima(function, bound, size, limit):
    edge = np.full(size, float(bound))
    costs = [marine_predators(function, -edge, edge, 25_000, np.random.default_rng(seed))[1] for seed in range(3)]
    assert np.mean(costs) < limit


@pytest.mark.parametrize("search", SEARCHES.values())
@pytest.mark.parametrize("budget", [1, 7, 50])
def test_a_search_spends_exactly_its_budget_inside_the_box(search, budget):
    asked = []

    def cost(point):
        asked.append(point.copy())
        return point.sum()

    search(cost, np.zeros(3), np.ones(3), budget, np.random.default_rng(0))
    assert len(asked) == budget
    assert 0 <= np.min(asked) <= np.max(asked) <= 1


@pytest.mark.parametrize(
    ("text", "whole", "values"),
    [
        ("a: 0 to 0.5", False, [0, 0.25, 0.5]),
        ("a: 1e-3 to 10 log", False, [0.001, 0.1, 10]),
        ("a: 10 to 21", True, [10, 16, 21]),
        ("a: x | y | z", False, ["x", "y", "z"]),
    ],
)
def test_each_kind_of_setting_spans_its_axis(text, whole, values):
    dimension = Dimension.parse(text)
    assert [dimension.value_at(position, whole) for position in (-1, 0, 1)] == values
    assert [dimension.value_at(dimension.position_of(value), whole) for value in values] == values


def table_of(X, y):
    rows = np.arange(len(y))
    return TrainingSet(Samples(rows, rows, y, rows, np.ones(len(y))), np.float32(X.T))


def test_tuning_reuses_one_factorisation_and_never_looks_at_other_rows(monkeypatch):
    X, y = make_classification(400, random_state=0)
    solver = Mock(wraps=elm.ElmSolver)
    monkeypatch.setattr(elm, "ElmSolver", solver)
    tuning = Tuning(tuner="marine-predators", space=("c: 1e-3 to 1e7 log",), evaluations=20)
    chosen = []
    for other_classes in (y[300:], 1 - y[300:]):
        data = table_of(X, np.concatenate([y[:300], other_classes]))
        learner, _ = tune(tuning, Elm(width=240, c=1e7), data, np.arange(300), seed=0)
        chosen.append(learner.c)
    assert solver.call_count == 2
    assert chosen[0] == chosen[1] < 1000


def test_a_tuned_recipe_saves_the_settings_that_it_chose(farm, tmp_path):
    space = "max_depth: 1 to 6, thresholds: best | random, bag: 0.1 to 1 log"
    settings = {"max_depth": 1, "trees": 1, "tuner": "random", "space": space, "evaluations": 8}
    result = cropmap.classify(
        farm.image, labels=farm.labels, out=tmp_path, method="forest", settings=settings, quick=True
    )
    assert load_model(result.model)[0].blend.members[0].member.learner.max_depth > 1
    assert "The random search" in result.report.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ("depth: 1 to 3", "no setting 'depth'"),
        ("trees: 0 to 9", "greater than"),
        ("trees: 9", "is not like"),
        ("kind: 1 to 2", "not a number"),
    ],
)
def test_a_space_that_the_learner_cannot_take_is_explained(farm, tmp_path, space, cause):
    with pytest.raises(cropmap.CropmapError, match=cause):
        cropmap.train(
            farm.image, labels=farm.labels, out=tmp_path, method="forest", settings={"tuner": "random", "space": space}
        )


@parametrize_with_checks([ExtremeLearningMachine(width=60, C=100)])
def test_the_elm_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("width", [30, 300])
def test_the_elm_becomes_the_pseudoinverse_as_its_penalty_vanishes(width):
    X, y = make_classification(100, n_informative=6, n_classes=3, random_state=0)
    machine = ExtremeLearningMachine(width, C=1e14, gain=3).fit(X, y)
    np.testing.assert_allclose(
        machine.coef_, np.linalg.pinv(machine.hidden_layer(X)) @ (2 * np.eye(3)[y] - 1), atol=1e-4
    )


def test_the_elms_confidence_is_calibrated():
    X, y = make_classification(6000, n_informative=6, n_classes=3, flip_y=0.1, random_state=0)
    probabilities = ExtremeLearningMachine(300, gain=4).fit(X[:1000], y[:1000]).predict_proba(X[1000:])
    assert probabilities.max(axis=1).mean() == pytest.approx(
        np.mean(probabilities.argmax(axis=1) == y[1000:]), abs=0.04
    )


def test_simam_matches_its_vector_and_formula():
    torch.testing.assert_close(simam(torch.full((1, 2, 3, 3), 2.0)), torch.full((1, 2, 3, 3), 2 * 0.62246))
    assert simam(torch.ones(1, 1, 1, 1)).item() == pytest.approx(0.62246, abs=1e-5)
    expected = [
        x / (1 + math.exp(-d / (4 * (3 + 1e-4)) - 0.5)) for x, d in ((1, 0.25), (1, 0.25), (0, 2.25), (4, 6.25))
    ]
    np.testing.assert_allclose(simam(torch.tensor([[[[1.0, 1], [0, 4]]]])).ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize("place", ["first", "last"])
def test_simam_changes_efficientnet_without_changing_its_weights(place):
    plain = PatchLayers(PatchNet(network="efficientnet-b0", patch=64), 3, 3)
    attentive = PatchLayers(PatchNet(network="efficientnet-b0", simam=place, patch=64), 3, 3)
    attentive.load_state_dict(plain.state_dict())
    images = torch.randn(4, 3, 64, 64)
    assert not torch.allclose(plain.train().backbone(images), attentive.train().backbone(images), atol=1e-3)


def test_the_papers_accuracy_is_a_mean_against_the_rest():
    correct = np.array([433, 299, 253, 124, 59, 53])
    totals = np.array([443, 305, 265, 138, 68, 71])
    matrix = np.diag(correct) + np.roll(np.diag(totals - correct), 1, axis=1)
    accuracy = summarise(matrix, "abcdef", range(6), range(6), Validation(method="none", description=""))
    assert round(100 * accuracy.mean_one_vs_rest_accuracy, 2) == 98.22
    assert round(100 * accuracy.overall_accuracy, 2) == 94.65
