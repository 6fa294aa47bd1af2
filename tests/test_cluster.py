"""A real Dask scheduler and worker processes, on loopback."""

import json
import multiprocessing
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client
from scenes import BANDS, read_raster, write_raster
from test_search import serve

import cropmap
from cropmap.tiles import plan

DASK = [sys.executable, "-m", "dask"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Cluster:
    def __init__(self, folder):
        options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self._options, file = options, folder / "scheduler.json"
        self.processes = [
            subprocess.Popen([*DASK, "scheduler", *options, "--port", "0", "--scheduler-file", file], **QUIET)
        ]
        self.client = Client(scheduler_file=file, timeout=60, set_as_default=False)
        self.address = json.loads(file.read_text())["address"]
        self.add_workers(2)

    def add_workers(self, count):
        wanted = len(self.client.nthreads()) + count
        command = [*DASK, "worker", self.address, *self._options, "--no-nanny", "--nthreads", "1"]
        # Another folder than the client's, so that no relative path works by luck.
        self.processes += [subprocess.Popen(command, cwd="/", **QUIET) for _ in range(count)]
        self.client.wait_for_workers(wanted, timeout=60)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("GDAL_HTTP_RETRY_DELAY", "0.05")
        yield (started := Cluster(tmp_path_factory.mktemp("dask")))
    started.client.close()
    for process in started.processes:
        process.kill()
        process.wait()


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(plan, "_LARGEST_TILE", 32)


@pytest.mark.parametrize(
    ("method", "settings"), [("auto", {}), ("obia-rf", {"scale": 8}), ("unet", {"steps": 10, "folds": 2})]
)
def test_the_map_equals_the_local_one(farm, cluster, tmp_path, monkeypatch, command, method, settings):
    monkeypatch.chdir(tmp_path)
    shutil.copy(farm.image, "a.tif")
    local = cropmap.classify("a.tif", labels=farm.labels, out="local", method=method, settings=settings, quick=True)
    command("predict", "local", "a.tif", "-o", "spread", "--scheduler", cluster.address, "--parcels", farm.labels)
    for name in ("map.tif", "confidence.tif", "familiar.tif"):
        np.testing.assert_array_equal(read_raster(tmp_path / "spread" / name), read_raster(local.folder / name))


def test_workers_composite_a_season_and_read_from_a_web_server(farm, cluster, tmp_path):
    for month in (5, 6):
        write_raster(tmp_path / f"2026-0{month}-01.tif", farm.values * month / 6, BANDS)
    context = multiprocessing.get_context("spawn")
    (server := context.Process(target=serve, args=(tmp_path, port := context.Queue()), daemon=True)).start()
    root = f"http://127.0.0.1:{port.get(timeout=60)}"
    urls = [f"{root}/2026-0{month}-01.tif" for month in (5, 6)]
    result = cropmap.stack(urls, composite="median", out=tmp_path / "out/a.tif", scheduler=cluster.client)
    server.terminate()
    np.testing.assert_allclose(read_raster(result.path), farm.values[0] * 5.5 / 6, rtol=1e-5)


def test_a_study_gives_the_same_figures(farm, cluster, tmp_path):
    options = {"labels": farm.labels, "quick": True, "seeds": 2, "only": ["forest", "svm"]}
    local, spread = (
        cropmap.study("methods", farm.image, out=tmp_path / name, scheduler=scheduler, **options)
        for name, scheduler in (("a", None), ("b", cluster.client))
    )
    assert [variant.figures for variant in spread.variants] == [variant.figures for variant in local.variants]
    assert len(spread.variants) == 2


def test_a_worker_that_is_killed_midway_changes_nothing(farm, run, cluster, tmp_path):
    def kill(stage, done, total):
        if stage == "Mapping" and done == 3:
            cluster.processes[-1].kill()

    result = cropmap.predict(run.model, farm.image, out=tmp_path, scheduler=cluster.address, progress=kill)
    assert len(cluster.client.nthreads()) == 1
    np.testing.assert_array_equal(read_raster(result.map), read_raster(run.map))


def test_a_scheduler_that_is_not_there_is_reported(farm, run, tmp_path):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        with pytest.raises(cropmap.CropmapError, match="No Dask scheduler answers"):
            cropmap.predict(run.model, farm.image, out=tmp_path, scheduler=f"tcp://127.0.0.1:{taken.getsockname()[1]}")
