import csv

import numpy as np
import pytest
from scenes import BANDS, make_farm, pixel_box, read_raster, write_labels, write_raster
from sklearn.metrics import normalized_mutual_info_score
from sklearn.utils.estimator_checks import check_estimator

import cropmap
from cropmap.learners.cfs import symmetric_uncertainty
from cropmap.learners.selectors import SELECTORS, CorrelationSelector
from cropmap.model.file import load_model

INFORMATIVE, COPIES = range(10, 14), range(14, 18)


def planted(seed):
    """Ten noise features, four informative ones of falling strength, and a copy or near copy of each of those."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(4, size=1500)
    signal = np.column_stack([rng.permutation(4)[classes] * strength for strength in (1.2, 0.8, 0.6, 0.5)])
    signal += rng.normal(size=signal.shape)
    copies = signal * 3 + rng.normal(size=signal.shape) * [0, 0.1, 0, 0.3]
    return np.hstack([rng.normal(size=(1500, 10)), signal, copies]), classes


@pytest.mark.parametrize("name", ["oob", "mi", "rf-rfe"])
def test_noise_is_ranked_last(name):
    order = SELECTORS[name](count=4, trees=40).fit(*planted(0)).order_
    assert set(order[:8]) == {*INFORMATIVE, *COPIES}


@pytest.mark.parametrize("seed", range(4))
def test_cfs_takes_each_informative_feature_once(seed):
    kept = CorrelationSelector().fit(*planted(seed)).get_support(indices=True)
    assert sorted(10 + (kept - 10) % 4) == list(INFORMATIVE)
    assert kept.min() >= 10


def test_symmetric_uncertainty_is_normalised_mutual_information():
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=200)
    codes = classes + rng.integers([[1], [3], [9]], size=(3, 200))
    expected = [normalized_mutual_info_score(row, classes) for row in codes]
    assert symmetric_uncertainty(codes, classes)[0] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", SELECTORS)
def test_selectors_are_scikit_learn_estimators(name):
    assert {check["status"] for check in check_estimator(SELECTORS[name](count=2, trees=3))} <= {"passed", "skipped"}


@pytest.fixture(scope="module")
def padded_farm(tmp_path_factory):
    """The farm with four bands of noise added."""
    folder = tmp_path_factory.mktemp("padded")
    farm = make_farm(folder, noise=0.03)
    noise = np.float32(np.random.default_rng(0).random((4, 120, 120)))
    return farm, write_raster(folder / "padded.tif", np.concatenate([farm.values, noise]), [*BANDS, "w", "x", "y", "z"])


@pytest.mark.parametrize(
    "options", [{"features": "bands,ratio=nir/red"}, {"method": "obia-rf", "features": "S3", "segment_scale": 6}]
)
def test_select_writes_curves_and_a_recipe_that_classifies(padded_farm, tmp_path, options):
    farm, image = padded_farm
    result = cropmap.select(image, labels=farm.labels, out=tmp_path / "select", quick=True, **options)
    with result.results.open(encoding="utf-8-sig") as file:
        assert {row["variant"] for row in csv.DictReader(file)} == set(SELECTORS)
    assert result.report.read_text(encoding="utf-8").count("<polyline") == 4
    run = cropmap.classify(image, labels=farm.labels, method=result.recipe, out=tmp_path / "run", quick=True)
    assert set(load_model(run.model)[0].blend.members[0].features.names) == set(result.selectors[0].features)
    assert farm.agreement(run.map) > 0.9


@pytest.mark.parametrize(("method", "more"), [("svm", {}), ("unet", {"steps": 40, "folds": 2})])
def test_prediction_needs_only_the_bands_of_the_features_kept(padded_farm, tmp_path, method, more):
    farm, image = padded_farm
    settings = {"selector": "mi", "count": 3, **more}
    run = cropmap.classify(
        image, labels=farm.labels, method=method, settings=settings, out=tmp_path / "run", quick=True
    )
    assert len(load_model(run.model)[0].blend.members[0].features) == 3
    np.testing.assert_array_equal(
        read_raster(cropmap.predict(run.model, farm.image, out=tmp_path / "again").map), read_raster(run.map)
    )


def test_selection_inside_the_folds_finds_nothing_in_noise(tmp_path):
    """Selecting 10 of 400 noise bands on all 60 labels first would give a kappa above 0.5."""
    rng = np.random.default_rng(0)
    image = write_raster(tmp_path / "noise.tif", np.float32(rng.random((400, 20, 12))))
    boxes = [pixel_box(row, col, row + 1, col + 1) for row in range(0, 20, 2) for col in range(0, 12, 2)]
    labels = write_labels(tmp_path / "labels.gpkg", boxes, rng.permutation(60) % 2)
    settings = {"selector": "cfs", "count": 10}
    run = cropmap.train(image, labels=labels, method="max-likelihood", settings=settings, out=tmp_path / "run")
    assert run.accuracy.kappa < 0.25
