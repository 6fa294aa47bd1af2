"""Small simulated scenes, and helpers that write and read the files of a run."""

import csv
import json
import os
from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.io import MemoryFile

from cropmap.scene.opening import open_scene

CRS = "EPSG:32633"
TRANSFORM = Affine(10, 0, 500_000, 0, -10, 5_000_000)
BANDS = ("blue", "green", "red", "rededge", "nir")
SPECTRA = {
    "maize": (0.04, 0.09, 0.05, 0.25, 0.50),
    "soil": (0.12, 0.16, 0.22, 0.25, 0.28),
    "wheat": (0.07, 0.14, 0.11, 0.32, 0.38),
}
DATA = Path(os.environ.get("CROPMAP_DATA", Path(__file__).parents[2] / "shared"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real scenes are absent; set CROPMAP_DATA")


def write_raster(path, values, names=None, crs=CRS, transform=TRANSFORM, **profile):
    values = np.asarray(values).reshape(-1, *np.shape(values)[-2:])
    size = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with rasterio.open(path, "w", dtype=values.dtype, crs=crs, transform=transform, **size, **profile) as file:
        file.write(values)
        if names:
            file.descriptions = names
    return path


def read_raster(path):
    with rasterio.open(path) as file:
        return file.read(1)


def pixel_box(top, left, bottom, right, transform=TRANSFORM):
    return shapely.Polygon([transform @ xy for xy in [(left, top), (right, top), (right, bottom), (left, bottom)]])


def write_shapes(path, shapes, crs=CRS, **columns):
    geopandas.GeoDataFrame(columns, geometry=list(shapes), crs=crs).to_file(path)
    return path


def write_labels(path, shapes, classes, crs=CRS, **columns):
    return write_shapes(path, shapes, crs, **{"class": list(classes)}, **columns)


def read_areas(folder):
    with (folder / "areas.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["class"]: row for row in csv.DictReader(file)}


def scene_of(stack, values, names=None, **profile):
    """A scene in memory that stays open as long as the ExitStack."""
    file = stack.enter_context(MemoryFile(ext=".tif"))
    return stack.enter_context(open_scene(write_raster(file.name, values, names, driver="GTiff", **profile)))


@dataclass
class Farm:
    """Square fields of three crops. Every other field is labelled, 3 pixels in from its edges."""

    image: Path
    labels: Path
    values: np.ndarray
    truth: np.ndarray
    """Map values: 1 maize, 2 soil, 3 wheat."""
    fields: list
    crops: list

    def agreement(self, map_path):
        return np.mean(read_raster(map_path) == self.truth)


def make_farm(folder, across=6, side=20, noise=0.01, transform=TRANSFORM, crs=CRS, seed=0):
    rng = np.random.default_rng(seed)
    crops = np.empty(across**2, int)
    for half in (crops[::2], crops[1::2]):
        half[:] = rng.permutation(len(half)) % 3
    truth = np.kron(crops.reshape(across, across), np.ones((side, side), int))
    values = np.array(list(SPECTRA.values()))[truth].transpose(2, 0, 1)
    values = (values + rng.normal(0, noise, values.shape)).astype(np.float32)
    corners = [(row * side, col * side) for row in range(across) for col in range(across)]
    fields = [pixel_box(top, left, top + side, left + side, transform) for top, left in corners]
    drawn = [pixel_box(top + 3, left + 3, top + side - 3, left + side - 3, transform) for top, left in corners[::2]]
    names = [list(SPECTRA)[crop] for crop in crops]
    image = write_raster(folder / "farm.tif", values, BANDS, crs, transform)
    return Farm(image, write_labels(folder / "labels.gpkg", drawn, names[::2], crs), values, truth + 1, fields, names)


def case_arguments(name):
    """The command-line arguments for one of the real cases."""
    folder = DATA / "cases" / name
    case = json.loads((folder / "case.json").read_text())
    return [*(folder / image for image in case["images"]), *case["options"], "--labels", folder / "train.gpkg"]
