"""Times commands and functions, and finds the real scenes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio

from cropmap.scene.grid import Window
from cropmap.scene.opening import open_scene
from cropmap.scene.options import ImageOptions

DATA = Path(os.environ.get("CROPMAP_DATA", Path(__file__).resolve().parents[2] / "shared"))
SIDE = 2048
CROPMAP = (sys.executable, "-m", "cropmap")
# A child starts with its parent's peak memory on record, so commands are started from a small process.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
open(sys.argv[1], "w").write(f"{used.ru_utime + used.ru_stime} {used.ru_maxrss / 1024}")
"""


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    megabytes: float

    def __add__(self, other):
        return Cost(self.cpu + other.cpu, self.wall + other.wall, max(self.megabytes, other.megabytes))

    @property
    def cells(self):
        return f"{self.cpu:.1f}", f"{self.wall:.1f}", f"{self.megabytes:,.0f}"


COST_HEADINGS = ("CPU, s", "Wall, s", "Peak MB")


def run(*command):
    with tempfile.NamedTemporaryFile("r") as record:
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", _LAUNCHER, record.name, *map(str, command)], capture_output=True, text=True
        )
        wall = time.perf_counter() - start
        if done.returncode:
            sys.exit(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        cpu, megabytes = map(float, record.read().split())
    return Cost(cpu, wall, megabytes)


def cpu_seconds(function, repeats=3):
    """The best of a few calls, so that loading compiled kernels is not counted."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


class Case:
    def __init__(self, name):
        self.name = name
        self.folder = DATA / "cases" / name
        spec = json.loads((self.folder / "case.json").read_text())
        self.images = [self.folder / image for image in spec["images"]]
        self.labels = self.folder / "train.gpkg"
        self.classes = spec["classes"]
        self.options = spec["options"]
        flags, values = self.options[::2], self.options[1::2]
        self.keywords = {flag.removeprefix("--"): value for flag, value in zip(flags, values, strict=True)}

    def open(self):
        return open_scene(self.images, ImageOptions(**self.keywords))

    def score(self, folder):
        return json.loads(subprocess.check_output([sys.executable, DATA / "score.py", self.folder, folder]))


def create_raster(path, grid, count, dtype, **profile):
    size = {"width": grid.width, "height": grid.height, "count": count}
    profile = {"tiled": True} | profile
    return rasterio.open(path, "w", dtype=dtype, crs=grid.crs, transform=grid.transform, **size, **profile)


def beet_crop():
    """The grid and the byte values of the middle of the drone mosaic."""
    with Case("beet-uav").open() as scene:
        top = (scene.grid.height - SIDE) // 2
        left = (scene.grid.width - SIDE) // 2
        window = Window(top, left, top + SIDE, left + SIDE)
        return scene.grid[window], np.uint8(np.nan_to_num(scene.read(window)))


def grass_with(image, folder):
    """The start of a command that runs a GRASS module, with the image imported as `band`."""
    run("grass", "-c", image, "-e", folder / "grass")
    module = ("grass", folder / "grass/PERMANENT", "--exec")
    run(*module, "r.in.gdal", f"input={image}", "output=band")
    return module
