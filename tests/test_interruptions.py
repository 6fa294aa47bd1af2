"""Real processes that are killed, share a folder, or run out of disk."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rio_cogeo import cog_validate
from scenes import read_raster

import cropmap
from cropmap.objects import hierarchy
from cropmap.tiles import plan

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
KILLED_MIDWAY = """
import os, signal, sys, cropmap
from cropmap.tiles import plan
plan._LARGEST_TILE = 32
def die(stage, done, total):
    if stage == "Mapping" and done == 9:
        os.kill(os.getpid(), signal.SIGKILL)
cropmap.predict(sys.argv[1], sys.argv[2], out=sys.argv[3], overwrite=True, progress=die)
"""


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


@posix
def test_a_killed_run_leaves_the_earlier_one_whole_and_resumes_to_the_same_map(
    farm, run, tmp_path, monkeypatch, caplog
):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    before = visible(folder)
    assert (
        subprocess.run([sys.executable, "-c", KILLED_MIDWAY, run.model, farm.image, folder]).returncode
        == -signal.SIGKILL
    )
    assert visible(folder) == before
    with next(folder.glob(".checkpoints/stage-*")).open("ab") as journal:
        journal.write(b"half a record, as a power cut leaves it")
    monkeypatch.setattr(plan, "_LARGEST_TILE", 32)
    with caplog.at_level("INFO", "cropmap"):
        result = cropmap.predict(run.model, farm.image, out=folder, overwrite=True)
    assert "9 tiles came from" in caplog.text
    np.testing.assert_array_equal(read_raster(result.map), read_raster(run.map))
    assert result.areas[0].pixels == run.areas[0].pixels
    assert not list(folder.glob(".*"))


@pytest.mark.parametrize(
    ("function", "stage", "output"),
    [("segment", "Segmenting", "run/segments.tif"), ("stack", "Computing features", "run/a.tif")],
)
def test_segment_and_stack_resume_unless_their_input_changed(
    farm, tmp_path, monkeypatch, caplog, function, stage, output
):
    monkeypatch.setattr(plan, "_LARGEST_TILE", 32)
    monkeypatch.setattr(hierarchy, "tile_side", lambda *_, **__: 32)
    image = Path(shutil.copy(farm.image, tmp_path))

    def call(folder, **options):
        out = tmp_path / folder / output
        extra = {"out": out.parent, "segment_scale": 9} if function == "segment" else {"out": out, "features": "ndvi"}
        getattr(cropmap, function)(image, **extra, **options)
        return read_raster(out)

    def interrupt(now, done, total):
        if now == stage and done == 5:
            raise KeyboardInterrupt

    for folder in ("same", "changed"):
        with pytest.raises(KeyboardInterrupt):
            call(folder, progress=interrupt)
    with caplog.at_level("INFO", "cropmap"):
        np.testing.assert_array_equal(call("same"), call("unbroken"))
    assert "5 tiles came from" in caplog.text
    with rasterio.open(image, "r+") as file:
        file.write(file.read()[:, ::-1])
    with pytest.raises(cropmap.CropmapError, match="have changed since"):
        call("changed")
    np.testing.assert_array_equal(call("changed", overwrite=True), call("fresh"))


def test_a_second_run_into_the_folder_is_turned_away(farm, run, tmp_path):
    messages = []

    def intrude(stage, done, total):
        if stage == "Mapping" and done:
            arguments = [
                sys.executable,
                "-m",
                "cropmap",
                "predict",
                run.model,
                farm.image,
                "-o",
                tmp_path,
                "--overwrite",
            ]
            messages.append(subprocess.run(arguments, capture_output=True, text=True).stderr)

    result = cropmap.predict(run.model, farm.image, out=tmp_path, progress=intrude)
    assert "Another run is writing" in messages[0]
    np.testing.assert_array_equal(read_raster(result.map), read_raster(run.map))


@posix
@pytest.mark.parametrize("kilobytes", [20, 100, 250])
def test_a_full_disk_gives_a_message_and_keeps_the_earlier_run(farm, run, tmp_path, kilobytes):
    """A limit on the size of files fails their writes in the same way."""
    import resource

    folder = shutil.copytree(run.folder, tmp_path / "run")
    before, arguments = (
        visible(folder),
        ["stack", farm.image, "-o", folder / "map.tif"]
        if kilobytes > 100
        else ["predict", run.model, farm.image, "-o", folder],
    )
    done = subprocess.run(
        [sys.executable, "-m", "cropmap", *arguments, "--overwrite"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000 * kilobytes,) * 2),
    )
    assert "cannot be written" in done.stderr
    assert "Traceback" not in done.stderr
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_a_limit_on_memory_is_checked_and_kept(farm, run, tmp_path, monkeypatch):
    from cropmap.tiles.memory import MemoryLimit

    with pytest.raises(cropmap.CropmapError, match="at least 1GB"):
        cropmap.predict(run.model, farm.image, out=tmp_path, memory="200MB")
    assert MemoryLimit("1GB").workers == 1 < MemoryLimit(4).workers < MemoryLimit("16 GiB").workers
    held = []
    with pytest.raises(cropmap.CropmapError, match="needs more than the 1,024 MB"):
        cropmap.predict(
            run.model, farm.image, out=tmp_path, memory=1, progress=lambda *_: held or held.append(np.ones(2**27))
        )


@posix
def test_an_installation_that_cannot_be_written_to_works(farm, run, tmp_path):
    """Files in place of the cache folders block even the administrator."""
    copy = shutil.copytree(
        Path(cropmap.__file__).parent, tmp_path / "site/cropmap", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [copy, *(path for path in copy.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = os.environ | {
        "PYTHONPATH": str(copy.parent),
        "HOME": str(tmp_path / "home"),
        "XDG_CACHE_HOME": str(tmp_path / "home"),
    }
    arguments = ["stack", farm.image, "--features", "ndvi,context", "-o", tmp_path / "a.tif"]
    subprocess.run([sys.executable, "-m", "cropmap", *arguments], env=environment, check=True, capture_output=True)
    assert np.isfinite(read_raster(tmp_path / "a.tif")).all()


def test_a_map_with_overviews_validates_as_a_cog(farm, run, tmp_path):
    from scenes import BANDS, write_raster

    result = cropmap.predict(
        run.model, write_raster(tmp_path / "a.tif", np.tile(farm.values, (1, 5, 1)), BANDS), out=tmp_path / "run"
    )
    assert [cog_validate(path, strict=True, quiet=True) for path in (result.map, result.confidence)] == [
        (True, [], [])
    ] * 2


@pytest.mark.skipif(not shutil.which("gdalinfo"), reason="GDAL's programs are not installed")
def test_gdalinfo_shows_the_names_and_colours(run):
    shown = subprocess.check_output(["gdalinfo", run.map], text=True)
    assert all(text in shown for text in ("1: maize", "3: wheat", "1: 242,194,48,255"))
