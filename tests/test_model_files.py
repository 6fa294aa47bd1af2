import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import read_raster

import cropmap
from cropmap.learners import AnyLearner
from cropmap.mapping.model_file import checksum, load_model
from cropmap.recipes.loading import load_method

SAVED = Path(__file__).parent / "models/format-1"
KINDS = [kind.model_fields["kind"].default for kind in get_args(get_args(AnyLearner)[0])] + ["blend"]
LIGHT = [kind for kind in KINDS if kind not in ("unet", "patch-net")]
ODD = st.sampled_from([None, -1, 0, 1, 2, 10**9, 1e308, "", "nir", "<b>", [], [0], {}, True])


def contents(kind):
    with zipfile.ZipFile(SAVED / f"{kind}.cropmap") as archive:
        return json.loads(archive.read("manifest.json")), safetensors.numpy.load(archive.read("arrays.safetensors"))


def forged(path, manifest, arrays, sign=True):
    """As someone would who knows the format."""
    parts = json.dumps(manifest).encode(), safetensors.numpy.save(arrays) if isinstance(arrays, dict) else arrays
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive:
        for name, content in zip(("manifest.json", "arrays.safetensors"), parts, strict=True):
            archive.writestr(name, content)
        archive.writestr("checksum.sha256", checksum(*parts) if sign else "0" * 64)
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_a_format_1_model_still_gives_its_map(tmp_path, kind):
    result = cropmap.predict(SAVED / f"{kind}.cropmap", SAVED / "scene.tif", out=tmp_path)
    # Another processor rounds differently, which may turn a pixel on the edge between two classes.
    assert np.mean(read_raster(result.map) == read_raster(SAVED / f"{kind}.tif")) > 0.995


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
@given(st.sampled_from(LIGHT), st.data(), ODD)
def test_any_change_to_a_manifest_maps_or_is_refused(tmp_path_factory, kind, data, value):
    manifest, arrays = contents(kind)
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
        assert load_model(path).manifest == load_model(SAVED / "linear.cropmap").manifest


@settings(max_examples=200)
@given(st.sampled_from(["auto", "forest", "rsmpa", "obia-rf"]), st.data(), ODD | st.text(max_size=12))
def test_any_recipe_loads_or_is_refused(tmp_path_factory, name, data, value):
    recipe = load_method(name)
    lines = recipe.to_toml().splitlines()
    line = data.draw(st.sampled_from([n for n, line in enumerate(lines) if line and line[0] != "#"]))
    lines[line] = f"{lines[line].partition(' = ')[0]} = {json.dumps(value)}"
    (path := tmp_path_factory.getbasetemp() / "any.toml").write_text("\n".join(lines), "utf-8")
    key = data.draw(st.sampled_from(recipe.parts[0].paths))
    for source, changes in ((path, {}), (name, {key: value})):
        with suppress(cropmap.CropmapError):
            assert load_method(source, settings=changes).parts
