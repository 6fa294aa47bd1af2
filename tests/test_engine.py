"""The engine's values on simulated scenes in memory. No test here writes a folder."""

import pickle

import geopandas
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import BANDS, CRS, TRANSFORM, pixel_box

from cropmap import CropmapError
from cropmap.cache import Cache
from cropmap.features.cached import features_in, features_of_pixels
from cropmap.features.choosing import choose_features
from cropmap.labels.labels import read_labels
from cropmap.labels.parcels import read_parcels
from cropmap.labels.samples import draw_samples
from cropmap.model.mixing import mixed
from cropmap.recipes.loading import MethodOptions, load_for_chips, load_recipe
from cropmap.recipes.recipe import Recipe
from cropmap.scene.grid import Window
from cropmap.scene.opening import open_scene
from cropmap.scene.options import ImageOptions
from cropmap.tiles.runner import Runner
from cropmap.training.dataset import Dataset
from cropmap.training.evaluate import evaluate
from cropmap.training.fit import fit, validated
from cropmap.training.suiting import suited
from cropmap.units.choosing import unit_of

QUICK = MethodOptions(quick=True)
RUNNER = Runner()


def scene_of(values, cache_bytes=2**28):
    return open_scene(values, ImageOptions(bands=BANDS, transform=TRANSFORM, crs=CRS), cache_bytes=cache_bytes)


def dataset_of(scene, labels, recipe, **keywords):
    return Dataset.build(scene, read_labels(labels, scene), recipe.members, RUNNER, folds=recipe.folds, **keywords)


def whole_map(model, scene, parcels=None):
    values, _ = model.predict(scene, RUNNER, parcels).read(scene.grid.window)
    return values


@pytest.fixture
def scene(farm):
    with scene_of(farm.values) as scene:
        yield scene


def test_a_dataset_holds_every_labelled_pixel_with_its_class_and_never_divides_a_field(farm, scene):
    dataset = dataset_of(scene, farm.labels, load_recipe("forest"))
    samples = dataset.samples
    assert len(samples) == 18 * 14 * 14
    assert dataset.class_names == ["maize", "soil", "wheat"]
    assert np.array_equal(samples.classes + 1, farm.truth[samples.rows, samples.cols])
    for fold in dataset.folds:
        assert not set(samples.fields[fold.training]) & set(samples.fields[fold.held_out])
    rows, _ = dataset.held_out(len(dataset.folds))
    assert sorted(rows) == list(range(len(samples)))


def test_a_single_method_maps_without_a_split_and_validation_changes_no_class(farm):
    noisy = farm.values + np.random.default_rng(0).normal(0, 0.2, farm.values.shape).astype(np.float32)
    scene = scene_of(noisy)
    recipe = load_recipe("forest", QUICK)
    dataset = dataset_of(scene, farm.labels, recipe)
    model = fit(dataset, recipe, RUNNER)
    classes = whole_map(model, scene)
    assert "split" not in vars(dataset)
    later = validated(model, dataset, RUNNER)
    assert later.blend.finish.temperature != 1
    assert later.blend.finish == fit(dataset, recipe, RUNNER, validate=True).blend.finish
    assert np.array_equal(whole_map(later, scene), classes)
    assert 0.5 < np.mean(classes == farm.truth) < 1


def test_evaluate_finds_no_skill_in_random_classes_that_the_model_has_learnt_by_heart(farm):
    rng = np.random.default_rng(1)
    of_each_field = rng.uniform(0.05, 0.5, (5, 12, 12)).astype(np.float32)
    scene = scene_of(np.kron(of_each_field, np.ones((10, 10), np.float32)))
    fields = [pixel_box(top, left, top + 10, left + 10) for top in range(0, 120, 10) for left in range(0, 120, 10)]
    classes = rng.integers(1, 3, len(fields))
    labels = geopandas.GeoDataFrame({"class": classes}, geometry=fields, crs=CRS)
    recipe = load_recipe("forest", MethodOptions(quick=True, features="bands", settings={"smoothing": 0}))
    dataset = dataset_of(scene, labels, recipe)
    model = fit(dataset, recipe, RUNNER, validate=True)
    assert np.mean(whole_map(model, scene)[5::10, 5::10].ravel() == classes) > 0.95
    assert abs(evaluate(model, dataset, model.predict(scene, RUNNER)).accuracy.kappa) < 0.25


@pytest.mark.parametrize("method", ["auto", "forest", "obia-rf"])
def test_a_window_is_that_part_of_the_whole_map(method, farm, scene):
    recipe = load_recipe(method, QUICK)
    recipe, _ = suited(recipe, scene, read_labels(farm.labels, scene), RUNNER)
    model = fit(dataset_of(scene, farm.labels, recipe), recipe, RUNNER)
    whole = whole_map(model, scene)
    assert np.mean(whole == farm.truth) > 0.9
    crop_map = model.predict(scene_of(farm.values, cache_bytes=0), RUNNER)
    assert np.array_equal(crop_map.read(Window(13, 47, 90, 71))[0], whole[13:90, 47:71])
    assert np.array_equal(crop_map.read(Window(13, 47, 90, 71), step=7)[0], whole[13:90:7, 47:71:7])
    assert [area.pixels for area in crop_map.areas()] == np.bincount(whole.ravel())[1:].tolist()


@given(
    st.lists(
        st.tuples(st.integers(-40, 130), st.integers(-40, 130), st.integers(1, 90), st.integers(1, 90)), max_size=4
    )
)
def test_cached_features_are_the_computed_ones_whatever_was_read_before(farm, windows):
    values = farm.values.copy()
    values[:, 50:60, 20:70] = np.nan
    scene = scene_of(values, cache_bytes=2**21)
    features, _ = choose_features(scene, ["bands", "ndvi", "context"], (1, 3))
    for top, left, height, width in windows:
        window = Window(top, left, top + height, left + width)
        expected, expected_valid = features.read(scene, window)
        cached, valid = features_in(scene, features, window)
        assert np.array_equal(cached, expected, equal_nan=True)
        assert np.array_equal(valid, expected_valid)
    rows, cols = np.array([119, 0, 33, 31]), np.array([5, 0, 64, 63])
    whole, _ = features.read(scene, scene.grid.window)
    assert np.array_equal(features_of_pixels(scene, features, rows, cols), whole[:, rows, cols])


def test_samples_after_an_edit_are_those_of_a_fresh_scene(farm, scene):
    labels = geopandas.read_file(farm.labels)
    draw_samples(scene, read_labels(labels, scene), RUNNER, 500)
    edited = labels.drop(index=2).iloc[::-1].copy()
    edited.loc[5, "class"] = "barley"
    again, _ = draw_samples(scene, read_labels(edited, scene), RUNNER, 500)
    fresh_scene = scene_of(farm.values, cache_bytes=0)
    fresh, _ = draw_samples(fresh_scene, read_labels(edited, fresh_scene), RUNNER, 500)
    assert all(np.array_equal(vars(again)[column], values) for column, values in vars(fresh).items())


def test_the_cache_forgets_what_was_used_longest_ago_and_travels_empty():
    cache = Cache(limit=10)
    cache.put("first", 1, size=4)
    cache.put("second", 2, size=4)
    assert cache.get("first") == 1
    cache.put("third", 3, size=4)
    cache.put("too large", 4, size=11)
    assert [cache.get(key) for key in ("first", "second", "third", "too large")] == [1, None, 3, None]
    assert pickle.loads(pickle.dumps(cache)).get("first") is None


def test_the_members_that_answer_share_the_weight_of_one_that_does_not():
    everywhere = np.float32([[0.8, 0.8], [0.2, 0.2]])
    in_a_parcel = np.float32([[0.0, 0.0], [1.0, 0.0]])
    assert np.allclose(mixed([everywhere, in_a_parcel], [0.25, 0.75]), [[0.2, 0.8], [0.8, 0.2]])


def blend_of_units():
    forest = {"kind": "forest", "trees": 10}
    objects = {"unit": "object", "features": ["S1"], "learner": forest}
    members = [
        {"name": "pixels", "learner": {"kind": "linear"}},
        {"name": "fine", **objects, "segmentation": {"object_size": 50}},
        {"name": "coarse", **objects, "segmentation": {"object_size": 400}},
        {"name": "parcels", **objects, "unit": "parcel"},
    ]
    return Recipe.model_validate({"name": "units", "folds": 3, "members": members})


def test_a_blend_holds_two_segmentations_and_parcels_and_maps_outside_the_parcels_too(farm, scene):
    recipe = blend_of_units()
    register = geopandas.GeoDataFrame(geometry=farm.fields[:30], crs=CRS)
    parcels = read_parcels(register, scene.grid)
    model = fit(dataset_of(scene, farm.labels, recipe, parcels=parcels), recipe, RUNNER)
    members = {fitted.member.name: fitted for fitted in model.blend.members}
    assert list(members) == ["pixels", "fine", "coarse", "parcels"]
    assert members["fine"].scale.scale < members["coarse"].scale.scale
    classes, confidence = model.predict(scene, RUNNER, parcels).read(scene.grid.window)
    assert np.mean(classes == farm.truth) > 0.99
    assert np.median(confidence[100:]) > 80
    with pytest.raises(CropmapError, match="parcels="):
        whole_map(model, scene)


def test_without_parcels_a_blend_leaves_that_member_out(farm, scene):
    recipe, notes = suited(blend_of_units(), scene, read_labels(farm.labels, scene), RUNNER)
    assert [member.name for member in recipe.members] == ["pixels", "fine", "coarse"]
    assert "did not try parcels" in notes[0]


@pytest.mark.parametrize(
    ("method", "settings", "unit"),
    [
        ("forest", {}, "PixelUnit"),
        ("forest", {"pool": True}, "PooledUnit"),
        ("obia-rf", {}, "SegmentUnit"),
        ("obia-rf", {"unit": "parcel"}, "ParcelUnit"),
        ("lcnet-13", {}, "SharpenedUnit"),
        ("lcnet-13", {"pool": True}, "SampledUnit"),
        ("lcnet-13", {"exact": True}, "PixelUnit"),
    ],
)
def test_a_members_settings_name_its_unit(method, settings, unit):
    (member,) = load_recipe(method, MethodOptions(settings=settings)).members
    assert type(unit_of(member)).__name__ == unit


def test_chips_are_a_unit_of_their_own():
    assert type(unit_of(load_for_chips("forest").members[0])).__name__ == "ChipUnit"
