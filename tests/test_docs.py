"""Runs the examples of the docs on simulated files with the names that they use."""

import re
import shlex
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
from affine import Affine
from scenes import BANDS, TRANSFORM, make_farm, pixel_box, write_labels, write_raster
from test_chips import make_chips
from test_drones import opendronemap

import cropmap
from cropmap.commands.scenes_file import read_scenes
from cropmap.recipes.study import load_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = ("drone.md", "season.md")
# These need a server, or hours; their options are still checked.
NOT_RUN = re.compile(r"search |study |items |--scheduler|--scenes|--method (resnet|cf-)")
SMALL = {
    "selector=rf-rfe": "selector_trees=2 folds=2",
    "select ": "selector_trees=2 folds=2",
    "lcnet-27": "steps=5",
    "chips/train -o": "steps=2 tuner=none pretrained=false input_size=32",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("cropmap ")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    field = make_farm(folder, transform=(fine := TRANSFORM @ Affine.scale(0.05)))
    opendronemap(field, folder / "flight")
    for name in ("ortho.tif", "scene.tif", "survey.tif", "next_flight.tif"):
        shutil.copy(field.image, folder / name)
    shutil.copy(field.labels, folder / "fields.gpkg")
    for name, year in (("downloads", 2026), ("next_year", 2027), ("downloads_2027", 2027)):
        (folder / name).mkdir()
        for month in (5, 7):
            write_raster(folder / name / f"{year}-0{month}-10.tif", field.values * month / 7, BANDS, transform=fine)
    shutil.copy(field.labels, folder / "known.gpkg")
    write_labels(folder / "register.gpkg", field.fields, field.crops)
    shutil.copy(write_labels(folder / "district.gpkg", [pixel_box(0, 0, 120, 100, fine)], "a"), folder / "farm.gpkg")
    write_raster(folder / "dem.tif", np.float32(np.hypot(*np.mgrid[1:121, 1:121])), transform=fine)
    write_raster(folder / "photo.tif", np.uint8(field.values[2::-1].clip(0) * 900), photometric="rgb")
    (folder / "legend.csv").write_text(blocks(ROOT / "docs/season.md", "csv")[0])
    make_chips(folder / "chips/train", 0), make_chips(folder / "chips/test", 1)
    return folder


def survey():
    """Stands in for the walk over the fields."""
    points = geopandas.read_file("points.gpkg").drop(columns="class")
    for name in ("points.gpkg", "checked.gpkg"):
        points.sjoin(geopandas.read_file("register.gpkg")).to_file(name, layer="sample")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) or blocks(page, "python")], ids=lambda page: page.name
)
def test_the_examples_run(page, files, tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    for line in commands(page):
        line, _, target = line.partition(" #")[0].partition(" > ")
        words = shlex.split(line)[1:]
        if NOT_RUN.search(line):
            assert all(word in command(words[0], "--help") for word in words if word.startswith("--"))
            continue
        if words[0] in ("predict", "sample") and not Path("run").exists():
            cropmap.classify("ortho.tif", labels="fields.gpkg", out="run", quick=True)
        smaller = [
            word
            for key, settings in SMALL.items()
            if key in line
            for setting in settings.split()
            for word in ("--set", setting)
        ]
        again = ["--overwrite"] if page.name not in TUTORIALS and "-o" in words else []
        Path(target or "printed.txt").write_text(command(*words, *smaller, *again), encoding="utf-8")
        assert "-o" not in words or Path(words[words.index("-o") + 1]).exists()
        if words[0] == "sample":
            survey()
    shutil.rmtree("run", ignore_errors=True)
    for code in blocks(page, "python"):
        exec(code, {})


def test_the_toml_examples_load(tmp_path):
    for page in ("studies", "inputs"):
        (tmp_path / f"{page}.toml").write_text(blocks(ROOT / f"docs/{page}.md", "toml")[0])
    assert len(load_study(tmp_path / "studies.toml").variants) == 3
    assert [entry.name for entry in read_scenes(tmp_path / "inputs.toml", ())] == ["north", "south"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        ]
