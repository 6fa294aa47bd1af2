import json
import tomllib
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import make_farm, read_raster, write_shapes
from test_chips import make_chips

import cropmap
from cropmap.model.file import checksum, load_model
from cropmap.recipes.loading import MethodOptions, load_recipe
from cropmap.recipes.networks import AnyLearner
from cropmap.recipes.printing import as_toml
from cropmap.recipes.study import load_study

SAVED = Path(__file__).parent / "models/format-1"
SAVED_UNITS = Path(__file__).parent / "models/format-1-units"
SAVED_RECIPES = Path(__file__).parent / "recipes/format-1"
LEARNER_KINDS = [kind.model_fields["kind"].default for kind in get_args(get_args(AnyLearner)[0])]
OF_EVERY_FORMAT = sorted(SAVED.parent.glob("format-?/*.cropmap"))
LIGHT = [path.stem for path in sorted(SAVED.glob("*.cropmap")) if path.stem not in ("unet", "patch-net")]
ODD = st.sampled_from([None, -1, 0, 1, 2, 10**9, 1e308, "", "nir", "<b>", [], [0], {}, True])


@pytest.fixture(scope="module")
def saved_again(tmp_path_factory):
    """The same models in today's format."""
    folder = tmp_path_factory.mktemp("models")
    for kind in LIGHT:
        cropmap.load(SAVED / f"{kind}.cropmap").save(folder / f"{kind}.cropmap")
    return folder


def contents(kind, folder=SAVED):
    with zipfile.ZipFile(folder / f"{kind}.cropmap") as archive:
        return json.loads(archive.read("manifest.json")), safetensors.numpy.load(archive.read("arrays.safetensors"))


def forged(path, manifest, arrays, sign=True):
    """As someone would who knows the format."""
    parts = json.dumps(manifest).encode(), safetensors.numpy.save(arrays) if isinstance(arrays, dict) else arrays
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive:
        for name, content in zip(("manifest.json", "arrays.safetensors"), parts, strict=True):
            archive.writestr(name, content)
        archive.writestr("checksum.sha256", checksum(*parts) if sign else "0" * 64)
    return path


def test_every_learner_that_can_be_saved_has_a_saved_model():
    assert set(LEARNER_KINDS) - {path.stem for path in OF_EVERY_FORMAT} == {"scikit-learn"}


@pytest.mark.parametrize("path", OF_EVERY_FORMAT, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_still_gives_its_map(tmp_path, path):
    result = cropmap.predict(path, path.with_name("scene.tif"), out=tmp_path)
    # Another processor rounds differently, which may turn a pixel on the edge between two classes.
    assert np.mean(read_raster(result.map) == read_raster(path.with_suffix(".tif"))) > 0.995


@pytest.mark.parametrize("kind", ["objects-blend", "pooled", "parcels"])
def test_a_format_1_model_of_objects_still_gives_its_map(tmp_path, kind):
    register = write_shapes(tmp_path / "register.gpkg", make_farm(tmp_path, across=4, side=12).fields, number=range(16))
    result = cropmap.predict(
        SAVED_UNITS / f"{kind}.cropmap", SAVED / "scene.tif", parcels=register, out=tmp_path / "run"
    )
    assert np.mean(read_raster(result.map) == read_raster(SAVED_UNITS / f"{kind}.tif")) > 0.995


def test_a_format_1_model_of_chips_still_gives_its_classes(tmp_path):
    result = cropmap.predict(SAVED_UNITS / "chips.cropmap", make_chips(tmp_path / "chips", 1), out=tmp_path / "run")
    assert result.predictions.read_text("utf-8") == (SAVED_UNITS / "chips.csv").read_text("utf-8")


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for inner in (value.values() if isinstance(value, dict) else value) for leaf in leaves(inner)]
    return [value]


@pytest.mark.parametrize("kind", LIGHT)
def test_the_migration_loses_nothing(saved_again, kind):
    old, old_arrays = contents(kind)
    new, new_arrays = contents(kind, saved_again)
    np.testing.assert_equal(new_arrays, old_arrays)
    assert new["evidence"] == old["evidence"] | {"quick": True}
    assert new["finish"]["corrections"] == old["finish"]["trust"]
    assert [new[key] for key in ("imagery", "legend", "trained")] == [
        old[key] for key in ("imagery", "legend", "trained")
    ]
    del old["versions"]
    assert set(leaves(old)) <= set(leaves(new))


def settings_in(table):
    """The values of a TOML file by their place in it."""
    values = {}
    for key, value in table.items() if isinstance(table, dict) else enumerate(table):
        inner = settings_in(value) if isinstance(value, dict | list) else {(): value}
        values |= {(key, *place): leaf for place, leaf in inner.items()}
    return values


@pytest.mark.parametrize("name", ["auto", "obia-rf", "rsmpa", "obia-schemes"])
def test_a_format_1_recipe_or_study_opens_whole(name):
    path = SAVED_RECIPES / f"{name}.toml"
    opened = load_study(path) if name == "obia-schemes" else load_recipe(path)
    assert (
        settings_in(tomllib.loads(path.read_text("utf-8"))).items()
        <= settings_in(tomllib.loads(as_toml(opened))).items()
    )


def test_altered_oversized_and_hollow_models_are_refused(tmp_path):
    manifest, arrays = contents("patch-net")
    with pytest.raises(cropmap.CropmapError, match="changed after it was saved"):
        load_model(forged(tmp_path / "a", manifest, arrays, sign=False))
    with pytest.raises(cropmap.CropmapError, match="unpacks to far more"):
        load_model(forged(tmp_path / "a", manifest, bytes(2**25)))
    manifest["members"][0]["recipe"]["learner"] |= {"patch": 255, "input_size": 512}
    with pytest.raises(cropmap.CropmapError, match="wrong type or shape"):
        load_model(forged(tmp_path / "a", manifest, arrays))


def places_in(value):
    for key in value if isinstance(value, dict) else range(min(len(value), 2)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def maps_or_is_refused(path):
    with suppress(cropmap.CropmapError):
        result = cropmap.predict(path, SAVED / "scene.tif", out=path.parent / "any", overwrite=True, workers=1)
        assert read_raster(result.map).shape == (48, 48)


@settings(max_examples=250)
@given(st.sampled_from(LIGHT), st.booleans(), st.data(), ODD)
def test_any_change_to_a_manifest_maps_or_is_refused(tmp_path_factory, saved_again, kind, is_old, data, value):
    manifest, arrays = contents(kind, SAVED if is_old else saved_again)
    places = list(places_in(manifest))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = value
    maps_or_is_refused(forged(tmp_path_factory.getbasetemp() / "any.cropmap", manifest, arrays))


@settings(max_examples=80)
@given(st.sampled_from(LIGHT), st.data(), st.sampled_from([-2, -1, 0, 1, 7, 2**31 - 1, "cut"]))
def test_any_change_to_an_array_maps_or_is_refused(tmp_path_factory, kind, data, value):
    manifest, arrays = contents(kind)
    name = data.draw(st.sampled_from(sorted(arrays)))
    arrays[name] = arrays[name][1:].copy() if value == "cut" else arrays[name].copy()
    if value != "cut":
        arrays[name].flat[data.draw(st.integers(0, arrays[name].size - 1))] = value
    maps_or_is_refused(forged(tmp_path_factory.getbasetemp() / "any.cropmap", manifest, arrays))


@settings(max_examples=80)
@given(st.data(), st.booleans())
def test_any_damaged_byte_is_refused_or_harmless(tmp_path_factory, data, cut):
    content = bytearray((SAVED / "linear.cropmap").read_bytes())
    content[place := data.draw(st.integers(0, len(content) - 1) | st.integers(-200, -1))] ^= 0x55
    (path := tmp_path_factory.getbasetemp() / "any.cropmap").write_bytes(content[:place] if cut else content)
    with suppress(cropmap.CropmapError):
        (model, evidence), (intact, intact_evidence) = load_model(path), load_model(SAVED / "linear.cropmap")
        assert (model.recipe, model.imagery, model.blend.finish) == (intact.recipe, intact.imagery, intact.blend.finish)
        assert evidence.model_dump() == intact_evidence.model_dump()


@settings(max_examples=200)
@given(st.sampled_from(["auto", "forest", "rsmpa", "obia-rf"]), st.data(), ODD | st.text(max_size=12))
def test_any_recipe_loads_or_is_refused(tmp_path_factory, name, data, value):
    recipe = load_recipe(name)
    lines = recipe.to_toml().splitlines()
    line = data.draw(st.sampled_from([n for n, line in enumerate(lines) if line and line[0] != "#"]))
    lines[line] = f"{lines[line].partition(' = ')[0]} = {json.dumps(value)}"
    (path := tmp_path_factory.getbasetemp() / "any.toml").write_text("\n".join(lines), "utf-8")
    key = data.draw(st.sampled_from(recipe.paths + recipe.members[0].paths))
    for source, changes in ((path, {}), (name, {key: value})):
        with suppress(cropmap.CropmapError):
            assert load_recipe(source, MethodOptions(settings=changes)).members
