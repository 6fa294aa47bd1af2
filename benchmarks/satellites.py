"""Window texture, compositing and feature selection."""

import shutil
import warnings
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
from affine import Affine
from measuring import COST_HEADINGS, CROPMAP, SIDE, Case, beet_crop, cpu_seconds, create_raster, grass_with, run
from sklearn.datasets import make_classification

from cropmap.features.texture import window_texture
from cropmap.learners.selectors import SELECTORS
from cropmap.scene.median import median_of_dates


def window_texture_against_grass(folder):
    yield "Tool", "Statistics", "CPU, s", "Mpx per CPU-s", "Times GRASS"
    grid, values = beet_crop()
    greys = values[2] // 8
    grass_seconds = None
    with create_raster(folder / "grey.tif", grid, 1, "uint8") as file:
        file.write(greys, 1)

    def row(tool, statistics, seconds):
        speedup = f"{grass_seconds / seconds:.1f}" if grass_seconds else ""
        return tool, statistics, f"{seconds:.2f}", f"{SIDE**2 / 1e6 / seconds:.2f}", speedup

    if shutil.which("grass"):
        module = grass_with(folder / "grey.tif", folder)
        cost = run(*module, "r.texture", "input=band", "output=t", "size=7", "method=asm,corr,entr,idm,sa,se,sv")
        grass_seconds = cost.cpu
        yield row("GRASS `r.texture`", 7, grass_seconds)
    yield row("cropmap's texture step", 8, cpu_seconds(lambda: window_texture(greys, radius=3, levels=32)))
    settings = ("--features", "texture", "--set", "texture_radius=3", "--set", "grey_levels=32")
    cost = run(*CROPMAP, "stack", folder / "grey.tif", *settings, "-o", folder / "a.tif")
    yield row("`cropmap stack`, whole process", 8, cost.cpu)


def medians(_):
    yield "Dates, a third of them cloudy (simulated)", "NumPy `nanmedian`, Mpx per CPU-s", "cropmap", "Ratio"
    for dates in (3, 12, 60):
        yield dates, *_median_row(dates)


def _median_row(dates):
    stack = np.random.default_rng(0).random((dates, 512, 512), np.float32)
    stack[stack < 1 / 3] = np.nan
    with warnings.catch_warnings(action="ignore"):
        numpy_seconds = cpu_seconds(lambda: np.nanmedian(stack, axis=0))
        cropmap_seconds = cpu_seconds(lambda: median_of_dates(stack))
    rates = (f"{512**2 / 1e6 / seconds:.1f}" for seconds in (numpy_seconds, cropmap_seconds))
    return *rates, f"{numpy_seconds / cropmap_seconds:.0f}"


def growing_composites(folder):
    """Twelve dates of a real scene's four 10 m bands, repeated to size, under simulated clouds at 20 m."""
    yield "Megapixels", *COST_HEADINGS, "CPU, s per Mpx"
    with Case("brandenburg-s2").open() as scene:
        grid = scene.grid
        values = np.uint16(scene.read(grid.window, ["blue", "green", "red", "nir"]) * 10_000)
    for side in (2048, 6144):
        dates = folder / str(side)
        dates.mkdir()
        large = replace(grid, height=side, width=side)
        coarse = replace(grid, transform=grid.transform @ Affine.scale(2), height=side // 2, width=side // 2)
        for number in range(12):
            day = date(2017, 4, 1) + timedelta(15 * number)
            with create_raster(dates / f"T33UUU_{day}.tif", large, 4, "uint16", nodata=0, interleave="band") as file:
                file.write(np.tile(values + np.uint16(number), (1, 8, 4))[:, :side, :side])
                file.descriptions = "B02", "B03", "B04", "B08"
            clouds = np.random.default_rng(number).choice(np.uint8([4, 4, 9]), (side // 128, side // 128))
            with create_raster(dates / f"T33UUU_{day}_SCL.tif", coarse, 1, "uint8") as file:
                file.write(clouds.repeat(64, axis=0).repeat(64, axis=1), 1)
        cost = run(*CROPMAP, "stack", dates, "--composite", "median", "-o", folder / f"{side}.tif")
        yield f"{side**2 / 1e6:.0f}", *cost.cells, f"{cost.cpu / side**2 * 1e6:.2f}"
        shutil.rmtree(dates)


def selection(folder):
    yield "Job", "CPU, s", "Wall, s"
    table, classes = make_classification(5000, 66, n_informative=13, n_redundant=13, n_classes=5, random_state=0)
    for name, selector in SELECTORS.items():
        seconds = cpu_seconds(lambda selector=selector: selector().fit(table, classes), repeats=1)
        yield f"`{name}` on 5,000 simulated samples of 66 features", f"{seconds:.1f}", ""
    case = Case("brandenburg-s2")
    features = ("--features", "bands,indices,texture,context", "--set", "radii=3")
    cost = run(*CROPMAP, "select", *case.images, "--labels", case.labels, *features, "-o", folder)
    yield "`cropmap select` on brandenburg-s2: about 6,000 samples of 71 features", *cost.cells[:2]
