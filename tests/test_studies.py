import csv
import shlex
from collections import Counter

import geopandas
import numpy as np
import pytest
from scenes import BANDS, make_farm, write_labels, write_raster
from test_chips import make_chips

import cropmap
from cropmap.nets.size import network_size
from cropmap.objects import levels, measuring
from cropmap.recipes.networks import PatchNet
from cropmap.recipes.study import load_study, study_names
from cropmap.studies import running
from cropmap.studies.comparing import paired_p_value
from cropmap.training import lessons

TINY = {
    "steps": 1,
    "batch": 2,
    "pretrained": False,
    "tuner": "none",
    "trees": 5,
    "selector_trees": 2,
    "samples_per_class": 8,
}
CUSTOM_STUDY = """
seeds = 2
folds = 3
method = "max-likelihood"
variants = [
    { name = "<b>all</b>" },
    { name = "blue", settings = { features = "blue" } },
    { name = "thermal", settings = { features = "thermal" } },
    { name = "broken", settings = { trees = 5 } },
]
"""


@pytest.fixture
def study_file(tmp_path):
    (tmp_path / "own.toml").write_text(CUSTOM_STUDY)
    return tmp_path / "own.toml"


def tiny(name, folder, command):
    """The study as `cropmap methods` prints it, at the least effort."""
    listed_name = "rsmpa-study" if name == "rsmpa" else name
    text = command("methods", listed_name).replace("tested_per_class = 400", "tested_per_class = 8")
    effort = "".join(
        f"{key} = {str(value).lower() if isinstance(value, bool) else repr(value)}\n"
        for key, value in TINY.items()
        if key != "pretrained"
    )
    lines = [
        line for line in text.splitlines() if line.partition(" = ")[0] not in TINY or line.startswith("pretrained")
    ]
    (folder / "tiny.toml").write_text("\n".join(lines).replace("[quick_settings]\n", "[quick_settings]\n" + effort))
    return folder / "tiny.toml"


@pytest.mark.parametrize("name", study_names())
def test_every_study_runs_to_its_report(farm, tmp_path, name, command, monkeypatch):
    monkeypatch.setattr(running, "_PATCHES_ACROSS_THE_EXCERPT", 2)
    data = (
        {"images": make_chips(tmp_path / "chips", 0, 10)}
        if "rsmpa" in name
        else {"images": farm.image, "labels": farm.labels}
    )
    settings = {} if name == "obia-schemes" else {"pretrained": False, "tuner": "none"}
    result = cropmap.study(
        tiny(name, tmp_path, command), **data, out=tmp_path / "run", quick=True, seeds=1, settings=settings
    )
    assert result.failures == {}
    assert [variant.name for variant in result.variants] == [variant.name for variant in load_study(name).variants]
    assert len(list(result.folder.glob("recipe-*.toml"))) == len(result.variants)
    assert result.best in result.report.read_text(encoding="utf-8")


def test_a_study_explains_failures_and_its_command_maps_the_scene(study_file, tmp_path, command):
    farm = make_farm(tmp_path, noise=0.04)
    printed = command("study", study_file, farm.image, "--labels", farm.labels, "-o", tmp_path / "my run")
    with (tmp_path / "my run/results.csv").open(encoding="utf-8-sig") as file:
        rows = {row["variant"]: row for row in csv.DictReader(file)}
    assert (rows["<b>all</b>"]["verdict"], rows["blue"]["verdict"]) == ("best", "worse")
    assert "no feature 'thermal'" in rows["thermal"]["failure"]
    assert "no single setting 'trees'" in rows["broken"]["failure"]
    assert "<b>all</b>" not in (tmp_path / "my run/report.html").read_text(encoding="utf-8")
    assert set(geopandas.read_file(tmp_path / "my run/split.gpkg")["fold"]) == {1, 2, 3}
    command(*shlex.split(next(line for line in printed.splitlines() if line.startswith("cropmap ")))[1:])
    assert farm.agreement(tmp_path / "my run/best/map.tif") > 0.9


def test_shared_work_runs_once(farm, tmp_path, monkeypatch, study_file):
    calls = Counter()
    for module, name in (
        (levels, "segment_scene"),
        (lessons, "gather"),
        (measuring, "measure_objects"),
        (measuring, "measure"),
    ):
        original = getattr(module, name)

        def counting(*arguments, name=name, original=original):
            calls[name] += 1
            return original(*arguments)

        monkeypatch.setattr(module, name, counting)
    options = {"labels": farm.labels, "quick": True, "seeds": 2}
    cropmap.study("obia-schemes", farm.image, out=tmp_path / "objects", settings={"scale": 8, "trees": 5}, **options)
    # One batch is for the labelled objects, and eight are for the excerpts, which show objects that have no label.
    assert calls == {"segment_scene": 1, "measure_objects": 1, "measure": 9}
    calls.clear()
    only = [f"LCNet-13, {side} x {side}" for side in (3, 5, 9)]
    cropmap.study("lcnet", farm.image, out=tmp_path / "patches", only=only, settings={"steps": 2}, **options)
    assert calls == {"gather": 1}


def test_an_interrupted_study_goes_on_where_it_stopped(farm, study_file, tmp_path, monkeypatch, caplog):
    options = {"labels": farm.labels, "workers": 1, "only": ["blue", "<b>all</b>"]}
    unbroken = cropmap.study(study_file, farm.image, out=tmp_path / "unbroken", **options)

    def interrupt(stage, done, total):
        if stage == "Running variants" and done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cropmap.study(study_file, farm.image, out=tmp_path / "run", progress=interrupt, **options)
    with caplog.at_level("INFO", "cropmap"):
        resumed = cropmap.study(study_file, farm.image, out=tmp_path / "run", **options)
    assert "1 run to do, after 3" in caplog.text
    assert [variant.figures for variant in resumed.variants] == [variant.figures for variant in unbroken.variants]


@pytest.mark.parametrize("method", ["forest", "obia-rf"])
def test_the_random_split_flatters_fields_that_only_look_like_themselves(tmp_path, method):
    farm, rng = make_farm(tmp_path, across=8), np.random.default_rng(0)
    values = np.kron(rng.random((5, 8, 8)), np.ones((20, 20))) + rng.normal(0, 0.01, (5, 160, 160))
    (tmp_path / "own.toml").write_text(f'seeds = 1\nvariants = [{{ name = "one", method = "{method}" }}]')
    result = cropmap.study(
        tmp_path / "own.toml",
        write_raster(tmp_path / "a.tif", np.float32(values), BANDS),
        labels=write_labels(tmp_path / "a.gpkg", farm.fields, farm.crops),
        out=tmp_path / "run",
        split="both",
        quick=True,
        settings={"object_size": 30} if method == "obia-rf" else {},
    )
    by_field, at_random = (variant.mean("kappa") for variant in result.variants)
    assert by_field < 0.3
    assert at_random > 0.8


def test_equal_variants_are_called_different_one_time_in_twenty():
    rng, groups = np.random.default_rng(0), np.arange(45).repeat(10)

    def p_value(gain):
        hard = rng.random(45)
        answers = [(groups + (hard + rng.normal(0, 0.2, 45) > limit)[groups])[None] % 3 for limit in (0.7, 0.7 - gain)]
        return paired_p_value(groups % 3, np.ones(450), groups, answers, 3)

    assert np.mean([p_value(0) < 0.05 for _ in range(200)]) <= 0.09
    assert np.mean([p_value(0.35) < 0.05 for _ in range(20)]) >= 0.8


@pytest.mark.parametrize(
    ("network", "millions"), [("darknet-53", 569.72), ("efficientnet-b0", 33.41), ("resnet-50", 332.98)]
)
def test_operations_are_counted_as_in_the_paper(network, millions):
    assert network_size(PatchNet(network=network), 5, 3)[1] / 1e6 == pytest.approx(millions, abs=0.02)


def test_settings_reach_a_learner_that_was_swapped_in_and_a_typo_is_named(study_file):
    recipes, _ = load_study(study_file).recipes({"c": 0.5, "learner": "svm"}, quick=False, chips=False)
    assert recipes["blue"].members[0].learner.c == 0.5
    with pytest.raises(cropmap.CropmapError, match="has the setting treees"):
        load_study(study_file).recipes({"treees": 3}, quick=False, chips=False)
