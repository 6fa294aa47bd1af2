import csv

import geopandas
import numpy as np
import pytest
from affine import Affine
from scenes import BANDS, TRANSFORM, make_farm, read_raster, write_labels, write_raster, write_shapes

import cropmap

QUICK = {"method": "forest", "quick": True, "settings": {"trees": 10}}
LIST = """
[[scenes]]
name = "north"
images = "north/farm.tif"
labels = "north/two crops.gpkg"

[[scenes]]
name = "Süd"
images = ["south/finer.tif"]
labels = "south/labels.gpkg"
bands = "nir,rededge,red,green,blue"
parcels = "south/labels.gpkg"

[[scenes]]
name = "unlabelled"
images = "north/farm.tif"
"""


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    for name in ("north", "south"):
        (folder / name).mkdir()
    north, south = make_farm(folder / "north"), make_farm(folder / "south", crs="EPSG:32632", seed=1)
    known = [number for number, crop in enumerate(north.crops) if crop != "wheat"]
    write_labels(folder / "north/two crops.gpkg", [north.fields[n] for n in known], [north.crops[n] for n in known])
    finer = south.values[::-1].repeat(2, axis=1).repeat(2, axis=2)
    write_raster(folder / "south/finer.tif", finer, crs="EPSG:32632", transform=TRANSFORM @ Affine.scale(0.5))
    (folder / "scenes.toml").write_text(LIST, encoding="utf-8")
    return folder / "scenes.toml", north, south


def test_one_model_learns_from_all_scenes_and_maps_each(sites, tmp_path, command):
    scenes, north, south = sites
    assert "north, ha" in command("classify", "--scenes", scenes, "-o", tmp_path, "--quick")
    assert north.agreement(tmp_path / "north/map.tif") > 0.9 < north.agreement(tmp_path / "unlabelled/map.tif")
    assert np.mean(read_raster(tmp_path / "Süd/map.tif")[::2, ::2] == south.truth) > 0.9
    assert set(geopandas.read_file(tmp_path / "Süd/parcels.gpkg")["basis"]) == {"training label"}
    with (tmp_path / "scenes.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert sum(float(row["hectares"]) for row in rows if row["scene"] == "Süd") == pytest.approx(144, rel=0.002)


def test_whole_scenes_can_be_held_out_and_predicting_many_resumes(sites, tmp_path):
    run = cropmap.train(scenes=sites[0], group_field="scene", out=tmp_path / "run", **QUICK)
    assert run.accuracy.validation.groups == 2
    started = []

    def interrupt(stage, done, total):
        if stage == "Mapping" and not done:
            started.append(stage)
        if len(started) == 2 and stage == "Mapping" and not done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cropmap.predict(run.model, scenes=sites[0], out=tmp_path / "maps", progress=interrupt)
    result = cropmap.predict(run.model, scenes=sites[0], out=tmp_path / "maps", progress=interrupt)
    assert (len(started), list(result.areas)) == (4, ["north", "Süd", "unlabelled"])


def test_a_finished_scene_is_mapped_again_once_its_boundary_has_changed(tmp_path):
    farm = make_farm(tmp_path)
    run = cropmap.train(farm.image, labels=farm.labels, out=tmp_path / "run", **QUICK)
    scenes = tmp_path / "scenes.toml"
    scenes.write_text(
        '[[scenes]]\nname = "a"\nimages = "farm.tif"\nboundary = "part.gpkg"\n'
        '[[scenes]]\nname = "b"\nimages = "b.tif"\n'
    )
    write_shapes(tmp_path / "part.gpkg", farm.fields[:1])
    with pytest.raises(cropmap.CropmapError, match=r"b\.tif"):
        cropmap.predict(run.model, scenes=scenes, out=tmp_path / "maps")
    write_raster(tmp_path / "b.tif", farm.values, BANDS)
    write_shapes(tmp_path / "part.gpkg", farm.fields[:2])
    result = cropmap.predict(run.model, scenes=scenes, out=tmp_path / "maps", overwrite=True)
    assert sum(area.pixels for area in result.areas["a"]) == 2 * 20 * 20


def test_a_field_flown_twice_does_not_vouch_for_itself(tmp_path):
    farm, rng = make_farm(tmp_path, across=8), np.random.default_rng(0)
    values, text = np.kron(rng.random((5, 8, 8)), np.ones((20, 20))), ""
    write_labels(tmp_path / "all.gpkg", farm.fields, farm.crops)
    for day in "ab":
        write_raster(tmp_path / f"{day}.tif", np.float32(values + rng.normal(0, 0.01, values.shape)), BANDS)
        text += f'[[scenes]]\nname = "{day}"\nimages = "{day}.tif"\nlabels = "all.gpkg"\n'
    (tmp_path / "scenes.toml").write_text(text)
    assert cropmap.train(scenes=tmp_path / "scenes.toml", out=tmp_path / "run", **QUICK).accuracy.kappa < 0.25


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"Süd"', '"../out"', "name"),
        ('"Süd"', '"North"', "name of its own"),
        ("bands =", "scale = 1000\nbands =", "In the scene 'Süd'.*`scale="),
        ("south/finer", "south/lost", "In the scene 'Süd'.*lost.tif"),
    ],
)
def test_a_fault_in_the_list_names_its_scene(sites, tmp_path, old, new, cause):
    (path := sites[0].with_name("faulty.toml")).write_text(LIST.replace(old, new), encoding="utf-8")
    with pytest.raises(cropmap.CropmapError, match=cause):
        cropmap.classify(scenes=path, out=tmp_path / "run", **QUICK)
