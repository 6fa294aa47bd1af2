"""Segmentation beside GRASS, on flat areas, and on rasters larger than its memory."""

import shutil
from dataclasses import replace

import numpy as np
import rasterio
from kernels import FIVE_BANDS
from measuring import COST_HEADINGS, CROPMAP, SIDE, Case, beet_crop, cpu_seconds, create_raster, grass_with, run

from cropmap.objects.levels import segment_scene
from cropmap.recipes.segmentation import Segmentation
from cropmap.scene.opening import open_scene
from cropmap.tiles.runner import Runner


def against_grass(folder):
    yield "Tool", "Objects", "CPU, s", "Mpx per CPU-s", "Times GRASS"
    grid, values = beet_crop()

    def saved(name, layers):
        with create_raster(folder / name, grid, 3, "uint8", nodata=0, photometric="minisblack") as file:
            file.write(layers)
        return folder / name

    def row(tool, objects, seconds):
        speedup = f"{grass_seconds / seconds:.0f}" if grass_seconds else ""
        return tool, f"{objects:,}", f"{seconds:.1f}", f"{SIDE**2 / 1e6 / seconds:.3f}", speedup

    crop = saved("crop.tif", values)
    objects = 4000
    grass_seconds = None
    if shutil.which("grass"):
        objects, grass_seconds = _grass(crop, folder)
        yield row("GRASS `i.segment`", objects, grass_seconds)
    size = round(values.all(axis=0).sum() / objects)
    scale = _segmented(crop, Segmentation(object_size=size), folder).scale
    saturated = values.copy()
    saturated[:, SIDE // 8 : -SIDE // 8] = 255
    images = {
        "": crop,
        ", 3/4 saturated": saved("saturated.tif", saturated),
        ", constant": saved("flat.tif", np.full_like(values, 9)),
    }
    settings = Segmentation(scale=[scale])
    for name, image in images.items():
        seconds = cpu_seconds(lambda image=image: _segmented(image, settings, folder))
        yield row(f"cropmap's segmentation step{name}", _segmented(image, settings, folder).count, seconds)
    cost = run(*CROPMAP, "segment", crop, "--object-size", size, "-o", folder / "run")
    with rasterio.open(folder / "run/segments.tif") as file:
        yield row("`cropmap segment --object-size`, whole process", file.read().max(), cost.cpu)


def _segmented(image, settings, folder):
    with open_scene(image) as scene:
        return segment_scene(scene, settings, folder, Runner(1)).segments[0]


def _grass(image, folder):
    """Only i.segment itself is timed."""
    module = grass_with(image, folder)
    cost = run(*module, "i.segment", "group=band", "output=ids", "threshold=0.05", "minsize=150", "memory=2000")
    run(*module, "r.out.gdal", "input=ids", f"output={folder / 'grass.tif'}", "type=Int32", "-c")
    with rasterio.open(folder / "grass.tif") as file:
        return len(np.unique(file.read(masked=True).compressed())), cost.cpu


def large_rasters(folder):
    """Five bands of a real scene, mirrored over and over."""
    yield "Megapixels", *COST_HEADINGS, "CPU, s per Mpx"
    with Case("brandenburg-s2").open() as scene:
        grid = scene.grid
        values = np.uint16(scene.read(grid.window, FIVE_BANDS) * 10_000)
    values = np.pad(values, ((0, 0), (0, grid.height), (0, grid.width)), "symmetric")
    for megapixels in (20, 200):
        side = round(1000 * megapixels**0.5)
        large = replace(grid, height=side, width=side)
        with create_raster(folder / "large.tif", large, 5, "uint16", bigtiff=True) as file:
            for tile in large.window.cut(1024):
                rows, cols = np.ogrid[tile.within(large.window)]
                file.write(values[:, rows % values.shape[1], cols % values.shape[2]], window=tile.for_rasterio())
        cost = run(
            *CROPMAP, "segment", folder / "large.tif", "--segment-scale", 30, "-o", folder / "run", "--overwrite"
        )
        yield megapixels, *cost.cells, f"{cost.cpu / megapixels:.2f}"
