"""`open`, `fit` and `load`, as a notebook uses them."""

import inspect
import io
import pickle
import re
import subprocess
import sys
from pathlib import Path

import geopandas
import matplotlib
import numpy as np
import pandas
import pytest
import rasterio.windows
import rioxarray
import shapely
from affine import Affine
from scenes import BANDS, CRS, TRANSFORM, make_farm, pixel_box, read_raster, write_shapes
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import cropmap
from cropmap.cli.spelling import with_flags
from cropmap.features.feature_set import FeatureSet
from cropmap.parameters import MEANINGS

matplotlib.use("agg")
FOREST = {"method": "forest", "quick": True}


@pytest.fixture(scope="module")
def noisy_farm(tmp_path_factory):
    """So noisy that two different models would not give the same map."""
    return make_farm(tmp_path_factory.mktemp("noisy"), noise=0.2)


@pytest.fixture(scope="module")
def model(farm):
    return cropmap.fit(farm.image, farm.labels, **FOREST)


@pytest.mark.parametrize("method", ["auto", "forest", "obia-rf"])
def test_the_librarys_map_is_the_commands(method, noisy_farm, tmp_path, command):
    farm = noisy_farm
    register = write_shapes(tmp_path / "register.gpkg", farm.fields, number=range(36))
    run = tmp_path / "command"
    command(
        "classify", farm.image, "--labels", farm.labels, "--method", method, "--quick", "--parcels", register, "-o", run
    )
    with cropmap.open(farm.image) as scene:
        model = cropmap.fit(scene, farm.labels, method=method, quick=True)
        crop_map = model.predict(scene)
        assert np.array_equal(crop_map.to_xarray(), read_raster(run / "map.tif"))
        assert np.array_equal(crop_map.read(layer="confidence"), read_raster(run / "confidence.tif"))
        pandas.testing.assert_frame_equal(crop_map.areas(), pandas.read_csv(run / "areas.csv"))
        parcels = crop_map.parcels(register)
        written = geopandas.read_file(run / "parcels.gpkg")
        assert list(parcels.columns) == list(written.columns)
        for column in ("number", "main_class", "confidence", "basis", "ha_maize"):
            assert parcels[column].tolist() == written[column].tolist()
        saved = crop_map.save(tmp_path / "library", parcels=register)
    assert {path.name for path in saved.folder.iterdir()} == {path.name for path in run.iterdir()}
    for name in ("map.tif", "confidence.tif", "familiar.tif", "areas.csv", "accuracy.json"):
        assert (saved.folder / name).read_bytes() == (run / name).read_bytes()
    loaded = cropmap.load(model.save(tmp_path / "farm.cropmap"))
    assert loaded.accuracy == model.accuracy
    assert np.array_equal(loaded.predict(farm.image).read(), read_raster(run / "map.tif"))


def test_nothing_is_written_until_it_is_saved(farm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = cropmap.fit(farm.image, farm.labels, **FOREST)
    assert model.accuracy.overall_accuracy > 0.95
    assert model.predict(farm.image).areas()["pixels"].sum() == 120 * 120
    assert not list(tmp_path.iterdir())


def test_after_a_label_edit_no_feature_is_computed_twice(tmp_path, monkeypatch):
    farm = make_farm(tmp_path, across=12)
    computed = np.zeros((600, 600), int)
    read = FeatureSet.read

    def counting(features, scene, window):
        computed[window.shifted(100, 100).within(scene.grid.window)] += 1
        return read(features, scene, window)

    monkeypatch.setattr(FeatureSet, "read", counting)
    labels = geopandas.read_file(farm.labels).iloc[:24].copy()
    scene = cropmap.open(farm.image)
    view = np.s_[:64, :64]
    before = cropmap.fit(scene, labels, workers=1, **FOREST).predict(scene).read(view)
    assert not computed[250:].any()
    labels.loc[0, "class"] = "barley"
    labels.loc[99] = {"class": farm.crops[-1], "geometry": pixel_box(225, 225, 235, 235)}
    model = cropmap.fit(scene, labels, workers=1, **FOREST)
    after = model.predict(scene).read(view)
    assert computed.max() == 1
    assert computed[330, 330] == 1
    assert before[10, 10] == farm.truth[10, 10]
    assert model.legend[after[10, 10] - 1].name == "barley"


def test_a_parcel_whose_label_is_wrong_is_not_confirmed(farm):
    labels = geopandas.read_file(farm.labels)
    labels.loc[0, "class"] = wrong = next(name for name in ("maize", "soil") if name != farm.crops[0])
    register = geopandas.GeoDataFrame({"name": range(36)}, geometry=farm.fields, crs=CRS, index=range(100, 136))
    scene = cropmap.open(farm.image)
    crop_map = cropmap.fit(scene, labels, **FOREST).predict(scene)
    assert crop_map.legend[crop_map.read()[10, 10] - 1].name == wrong
    parcels = crop_map.parcels(register.to_crs(4326))
    assert parcels.crs == "EPSG:4326"
    assert parcels.loc[100, ["main_class", "basis"]].tolist() == [farm.crops[0], "held out"]
    assert parcels.loc[101, "basis"] == "map"
    assert np.allclose(parcels["mapped_ha"], 4, rtol=0.01)


def test_a_data_array_is_georeferenced_and_so_is_a_window_of_it(farm, model, tmp_path):
    crop_map = model.predict(farm.image)
    whole = crop_map.to_xarray()
    assert (whole.rio.crs, whole.rio.transform(), whole.rio.nodata) == (CRS, TRANSFORM, 0)
    assert whole.attrs["class_names"] == ["maize", "soil", "wheat"]
    assert np.mean(whole == farm.truth) > 0.9
    part = crop_map.to_xarray(rasterio.windows.Window(col_off=30, row_off=10, width=20, height=5))
    assert part.equals(whole[10:15, 30:50])
    assert part.rio.bounds() == (500_300, 4_999_850, 500_500, 4_999_900)
    whole.rio.to_raster(tmp_path / "map.tif")
    assert np.array_equal(read_raster(tmp_path / "map.tif"), whole)
    for window in (np.s_[200:300, :], np.s_[::2, :], (1, 2, 3, 4)):
        with pytest.raises(cropmap.CropmapError, match="window"):
            crop_map.read(window)


def test_arrays_shapely_and_a_dictionary_serve_as_inputs(farm):
    sparse = np.where(np.random.default_rng(0).random(farm.truth.shape) < 0.02, farm.truth, 0)
    plain = cropmap.fit(farm.values, sparse, legend={1: "maize", 2: ("soil", "#a0522d"), 3: "wheat"}, **FOREST)
    assert [(map_class.name, map_class.colour) for map_class in plain.legend][1] == ("soil", "#a0522d")
    plain_map = plain.predict(farm.values)
    assert np.mean(plain_map.read() == farm.truth) > 0.9
    assert plain_map.areas()["hectares"].isna().all()

    north = shapely.box(500_000, 4_999_400, 501_200, 5_000_000)
    scene = cropmap.open(farm.values, bands=BANDS, transform=TRANSFORM, crs=CRS, boundary=north)
    labels = rioxarray.open_rasterio(farm.image)[0].drop_attrs().copy(data=sparse)
    crop_map = cropmap.fit(scene, labels, **FOREST).predict(scene)
    assert np.mean(crop_map.read() == farm.truth[:60]) > 0.9
    assert crop_map.areas()["hectares"].sum() == pytest.approx(72, rel=0.01)


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(), LinearSVC()], ids=repr)
def test_a_scikit_learn_classifier_maps_but_is_not_saved(estimator, farm, tmp_path):
    scene = cropmap.open(farm.image)
    model = cropmap.fit(scene, farm.labels, method=estimator, features="bands", quick=True)
    assert model.accuracy.overall_accuracy > 0.95
    assert np.mean(model.predict(scene).read() == farm.truth) > 0.9
    assert not hasattr(estimator, "classes_")
    with pytest.raises(cropmap.CropmapError, match="pickle"):
        model.save(tmp_path / "model.cropmap")
    with pytest.raises(cropmap.CropmapError, match="pickle"):
        cropmap.train(farm.image, labels=farm.labels, method=estimator, out=tmp_path / "trained")
    assert not list(tmp_path.iterdir())
    result = cropmap.classify(farm.image, labels=farm.labels, method=estimator, quick=True, out=tmp_path)
    assert farm.agreement(result.map) > 0.9
    assert result.model is None
    assert any("pickle" in note for note in result.notes)


def test_a_classifier_is_measured_as_it_was_when_it_was_fitted(noisy_farm):
    estimator = KNeighborsClassifier(1)
    options = {"features": "bands", "quick": True}
    expected = cropmap.fit(noisy_farm.image, noisy_farm.labels, method=estimator, **options).accuracy
    model = cropmap.fit(noisy_farm.image, noisy_farm.labels, method=estimator, **options)
    estimator.set_params(n_neighbors=300)
    assert model.accuracy == expected


def test_the_same_paths_give_training_parcels_their_folds_until_the_file_changes(tmp_path):
    farm = make_farm(tmp_path)
    model = cropmap.fit(farm.image, farm.labels, **FOREST)
    assert set(model.predict(farm.image).parcels(farm.labels)["basis"]) == {"held out"}
    other = make_farm(tmp_path, seed=1)
    assert np.mean(model.predict(other.image).read() == other.truth) > 0.9


def test_a_fitted_model_can_be_sent_to_another_process(farm, model):
    assert np.array_equal(
        pickle.loads(pickle.dumps(model)).predict(farm.image).read(), model.predict(farm.image).read()
    )


def test_a_scene_and_its_map_take_the_same_windows(farm, model):
    scene = cropmap.open(farm.image)
    crop_map = model.predict(scene)
    for window in (np.s_[10:15, 30:50], rasterio.windows.Window(30, 10, 20, 5)):
        assert np.array_equal(scene.read(window), farm.values[:, 10:15, 30:50])
        assert np.array_equal(crop_map.read(window), crop_map.read(scene.grid.window)[10:15, 30:50])
    assert np.array_equal(scene.read(), farm.values)


def test_minus_one_is_unlabelled_and_a_colour_alone_renames_nothing(farm):
    sparse = np.where(np.random.default_rng(0).random(farm.truth.shape) < 0.02, farm.truth - 1, -1)
    model = cropmap.fit(farm.values, sparse, legend={0: "#ff0000"}, **FOREST)
    assert [map_class.name for map_class in model.legend] == ["0", "1", "2"]
    assert model.legend[0].colour == "#ff0000"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda farm, model: cropmap.open(farm.image, dates=("2020", "2021")), "`dates=` takes a text, not this tuple"),
        (lambda farm, model: cropmap.open(farm.image, bands=[1, 2, 3, 4, 5]), "`bands=` takes a name for each"),
        (lambda farm, model: cropmap.load(model), "takes a text or a path, not this CropModel"),
        (lambda farm, model: model.predict(farm.image).save(None), "`out=` takes"),
        (lambda farm, model: cropmap.fit(farm.image, farm.labels, settings="trees=5"), "takes a dictionary"),
        (lambda farm, model: cropmap.fit(farm.image, farm.labels, progress=True), "takes a function"),
        (lambda farm, model: cropmap.fit(farm.image, farm.labels, shrink="30m"), "takes a number"),
        (lambda farm, model: cropmap.fit(farm.image, pandas.DataFrame({"class": ["a"]})), "not DataFrame"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(farm, model, call, message):
    with pytest.raises(cropmap.CropmapError, match=message):
        call(farm, model)


def test_a_model_is_measured_and_saved_after_its_scene_was_closed(farm, model, tmp_path):
    with cropmap.open(farm.image) as scene:
        later = cropmap.fit(scene, farm.labels, **FOREST)
        crop_map = later.predict(scene)
    with pytest.raises(cropmap.CropmapError, match="closed"):
        crop_map.read()
    assert cropmap.load(later.save(tmp_path / "later.cropmap")).accuracy == model.accuracy


def test_a_model_is_not_measured_on_an_image_that_has_changed(tmp_path):
    farm = make_farm(tmp_path)
    with cropmap.open(farm.image) as scene:
        model = cropmap.fit(scene, farm.labels, **FOREST)
    make_farm(tmp_path, seed=1)
    with pytest.raises(cropmap.CropmapError, match="changed"):
        model.save(tmp_path / "model.cropmap")


def test_saving_replaces_nothing_unasked_and_never_an_input(farm, model, tmp_path):
    path = model.save(tmp_path / "farm.cropmap")
    with pytest.raises(cropmap.CropmapError, match="`overwrite=True`"):
        model.save(path)
    model.save(path, overwrite=True)
    with pytest.raises(cropmap.CropmapError, match="is an input"):
        model.save(farm.labels, overwrite=True)
    assert [file.name for file in tmp_path.iterdir()] == ["farm.cropmap"]


def test_saving_a_loaded_models_map_beside_it_keeps_the_model(farm, tmp_path):
    cropmap.train(farm.image, labels=farm.labels, out=tmp_path, **FOREST)
    result = cropmap.load(tmp_path).predict(farm.image).save(tmp_path)
    assert farm.agreement(result.map) > 0.9
    assert cropmap.load(tmp_path).accuracy.overall_accuracy > 0.95


def test_a_boundary_and_the_parcels_given_to_predict_are_never_replaced(farm, model, tmp_path):
    register = write_shapes(tmp_path / "parcels.gpkg", farm.fields, number=range(36))
    before = register.read_bytes()
    for crop_map in (
        model.predict(farm.image, parcels=register),
        model.predict(cropmap.open(farm.image, boundary=register)),
    ):
        with pytest.raises(cropmap.CropmapError, match="is an input"):
            crop_map.save(tmp_path, overwrite=True)
    assert register.read_bytes() == before


def test_a_map_of_the_training_image_is_saved_with_its_model_however_it_was_opened(noisy_farm, tmp_path):
    labels = geopandas.read_file(noisy_farm.labels)
    labels.loc[0, "class"] = next(name for name in ("maize", "soil") if name != noisy_farm.crops[0])
    run = cropmap.classify(noisy_farm.image, labels=labels, out=tmp_path / "command", **FOREST)
    crop_map = cropmap.fit(noisy_farm.image, labels, **FOREST).predict(noisy_farm.image)
    for overwrite in (False, True):
        saved = crop_map.save(tmp_path / "library", overwrite=overwrite)
        assert cropmap.load(saved.model).accuracy == run.accuracy
        for layer in ("recheck", "label_next"):
            assert len(geopandas.read_file(saved.review, layer=layer)) == len(
                geopandas.read_file(run.review, layer=layer)
            )


def test_saving_a_map_of_another_image_keeps_the_model_that_was_just_saved_there(model, noisy_farm, tmp_path):
    model.save(tmp_path / "model.cropmap")
    for overwrite in (False, True):
        model.predict(noisy_farm.image).save(tmp_path, overwrite=overwrite)
        assert cropmap.load(tmp_path).accuracy == model.accuracy


@pytest.mark.parametrize("options", [{"features": "red,nir"}, {"settings": {"keep": ["nir", "red"]}}], ids=str)
def test_a_model_knows_its_training_image_without_the_first_band(farm, tmp_path, options):
    with cropmap.open(farm.image) as scene:
        model = cropmap.fit(scene, farm.labels, **options, **FOREST)
    assert "blue" not in model.bands
    loaded = cropmap.load(model.save(tmp_path / "model.cropmap"))
    register = geopandas.GeoDataFrame(geometry=farm.fields, crs=CRS)
    assert loaded.predict(farm.image).parcels(register)["basis"].tolist() == ["training label", "map"] * 18


def test_values_show_themselves_briefly_and_names_stay_text(farm):
    scene = cropmap.open(farm.image)
    model = cropmap.fit(scene, farm.labels, legend={"maize": "<script>$x^$"}, **FOREST)
    crop_map = model.predict(scene)
    assert "first ask" in model._repr_html_()
    for value in (scene, model, model.accuracy, crop_map):
        assert len(repr(value)) < 140
        assert "\n" not in repr(value)
        assert "<script>" not in value._repr_html_()
    assert "&lt;script&gt;" in crop_map._repr_html_()
    assert "cross-validation" in model._repr_html_()
    crop_map.plot().figure.savefig(io.BytesIO())


def test_a_plot_puts_each_class_colour_where_the_class_is(tmp_path):
    turned = TRANSFORM @ Affine.rotation(30)
    farm = make_farm(tmp_path, transform=turned)
    crop_map = cropmap.fit(farm.image, farm.labels, **FOREST).predict(farm.image)
    axes = crop_map.plot()
    axes.figure.canvas.draw()
    picture = np.asarray(axes.figure.canvas.buffer_rgba())
    colours = {map_class.name: map_class.colour for map_class in crop_map.legend}
    for field, crop in zip(farm.fields, farm.crops, strict=True):
        x, y = axes.transData.transform(field.centroid.coords[0]).astype(int)
        assert f"#{picture[-y, x, :3].tobytes().hex()}" == colours[crop]


def public_functions():
    functions = [getattr(cropmap, name) for name in cropmap.__all__ if name.islower() and name[0] != "_"]
    for kind in (cropmap.CropModel, cropmap.CropMap):
        functions += [method for name, method in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"]
    return functions


@pytest.mark.parametrize("function", public_functions(), ids=lambda function: function.__qualname__)
def test_every_parameter_is_named_typed_and_documented(function):
    for name, parameter in inspect.signature(function).parameters.items():
        if name != "self":
            assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            assert parameter.annotation is not parameter.empty
            assert re.search(rf"^{name}\n    \S", function.__doc__, re.MULTILINE)


def test_errors_and_notes_name_keywords_in_python_and_flags_in_a_shell(farm, tmp_path, command):
    with pytest.raises(cropmap.CropmapError, match="`class_field=`"):
        cropmap.fit(farm.image, farm.labels, class_field="crop")
    with pytest.raises(SystemExit, match="for --class-field"):
        command("train", farm.image, "--labels", farm.labels, "--class-field", "crop", "-o", tmp_path)
    labels = tmp_path / "crops.gpkg"
    geopandas.read_file(farm.labels).rename(columns={"class": "crop"}).to_file(labels)
    printed = command("train", farm.image, "--labels", labels, "--method", "forest", "--quick", "-o", tmp_path / "run")
    assert "--class-field names another" in printed
    assert "--class-field names another" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "`class_field=` names another" in " ".join(cropmap.load(tmp_path / "run").notes)


@pytest.mark.parametrize(
    ("message", "in_a_shell"),
    [
        ("give `overwrite=True`", "give --overwrite"),
        ("`out=` must", "-o must"),
        ('`bands="red,nir"` `offset=-0.1`', "--bands red,nir --offset -0.1"),
        ('`settings={"pool": True, "tuner": "random"}`', "--set pool=true --set tuner=random"),
        ('`where="year = 2026"`', '--where "year = 2026"'),
        ("the class `a=b` of `cropmap sample`", "the class `a=b` of `cropmap sample`"),
    ],
)
def test_keywords_become_flags(message, in_a_shell):
    assert with_flags(message) == in_a_shell


def test_below_the_front_ends_messages_name_only_real_keywords_and_no_flag():
    source = Path(cropmap.__file__).parent
    of_the_library_alone = {"window", "zoom_out"}
    for path in source.rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        assert set(re.findall(r"`(\w+)=", text)) <= {*MEANINGS, *of_the_library_alone}, path
        if path.parent.name not in ("cli", "commands"):
            assert not re.search(r"(?<![\w-])--[a-z]{3}", text), path


def imported_by(code):
    script = f"import sys, cropmap\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_a_command_imports_only_what_it_uses(farm, model, tmp_path):
    assert not imported_by("import cropmap.cli") & {"numpy", "rasterio", "pydantic"}
    assert not imported_by("import cropmap.recipes.study") & {"numpy", "rasterio"}
    path = model.save(tmp_path / "farm.cropmap")
    imported = imported_by(f"cropmap.predict({str(path)!r}, {str(farm.image)!r}, out={str(tmp_path / 'run')!r})")
    assert not imported & {"torch", "sklearn", "xarray", "matplotlib", "scipy.spatial", "cropmap.objects.merging"}
