"""Images whose values or pixels are on another scale than those that they are used with."""

import numpy as np
import pytest
from affine import Affine
from scenes import BANDS, TRANSFORM, write_raster

import cropmap

FOREST = {"method": "forest", "quick": True, "features": "bands"}


def as_counts(farm, path, full):
    return write_raster(path, np.uint16(farm.values.clip(0.001) * full), BANDS)


@pytest.mark.parametrize(("trained", "given"), [(32768, 65535), (65535, 32768), (10_000, 32768)])
def test_counts_of_another_range_are_refused_until_their_factor_is_given(farm, tmp_path, trained, given):
    model = cropmap.fit(as_counts(farm, tmp_path / "a.tif", trained), farm.labels, **FOREST)
    other = as_counts(farm, tmp_path / "b.tif", given)
    with pytest.raises(cropmap.CropmapError, match="`scale=`"):
        model.predict(other)
    assert np.mean(model.predict(cropmap.open(other, scale=trained / given)).read() == farm.truth) > 0.9


def test_a_wrong_preset_is_refused_although_its_values_pass_for_reflectance(farm, tmp_path):
    model = cropmap.fit(farm.image, farm.labels, **FOREST)
    with pytest.raises(cropmap.CropmapError, match=r"`scale=` \(3.05176e-05 if"):
        model.predict(cropmap.open(as_counts(farm, tmp_path / "a.tif", 10_000), sensor="metashape"))


@pytest.mark.parametrize("light", [0.65, 1.5])
def test_a_darker_or_brighter_day_is_mapped(farm, tmp_path, light):
    model = cropmap.fit(as_counts(farm, tmp_path / "a.tif", 10_000), farm.labels, **FOREST)
    assert model.predict(as_counts(farm, tmp_path / "b.tif", 10_000 * light)).read().all()


def test_mosaic_pieces_of_8_and_16_bits_are_joined_only_on_one_scale(tmp_path):
    east = TRANSFORM @ Affine.translation(2, 0)
    in_bytes = write_raster(tmp_path / "west.tif", np.uint8([[[10, 200]]]), ["red"])
    alike = write_raster(tmp_path / "alike.tif", np.uint16([[[20, 250]]]), ["red"], transform=east)
    assert cropmap.open([in_bytes, alike]).read().tolist() == [[[10, 200, 20, 250]]]
    wider = write_raster(tmp_path / "east.tif", np.uint16([[[5000, 60_000]]]), ["red"], transform=east)
    with pytest.raises(cropmap.CropmapError, match=r"8 bits in west\.tif, but larger values in east\.tif"):
        cropmap.open([in_bytes, wider])


def write_striped_chips(folder, pixel, side):
    across = (np.arange(side) + 0.5) * pixel
    rng = np.random.default_rng(side)
    for row, (name, spacing) in enumerate({"narrow": 4, "wide": 16}.items()):
        (folder / name).mkdir(parents=True)
        for number in range(8):
            stripes = np.sign(np.sin(2 * np.pi * (across / spacing + rng.integers(4) / 4)))
            values = np.float32(0.2 + 0.1 * stripes + rng.normal(0, 0.01, (5, side, side)))
            place = Affine(pixel, 0, 500_000 + 1000 * (2 * number + row), 0, -pixel, 5_000_000)
            write_raster(folder / name / f"{number}.tif", values, BANDS, transform=place)
    return folder


def test_chips_must_have_the_models_size_on_the_ground_and_its_pixels(tmp_path):
    run = cropmap.train(write_striped_chips(tmp_path / "a", 1, 32), method="forest", quick=True, out=tmp_path / "run")
    for pixel, side in [(0.25, 32), (0.5, 64), (1, 16)]:
        chips = write_striped_chips(tmp_path / f"{pixel}-{side}", pixel, side)
        with pytest.raises(cropmap.CropmapError, match=f"are {pixel * side:g} m across.* were 32 m in pixels of 1 m"):
            cropmap.predict(run.model, chips, out=tmp_path / "other")
    alike = cropmap.predict(run.model, write_striped_chips(tmp_path / "b", 1, 32), out=tmp_path / "alike")
    assert alike.accuracy.overall_accuracy > 0.8
