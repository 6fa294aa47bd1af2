"""Large inputs made of real imagery, every command from the shell and from Python, and files in strips."""

import time
from dataclasses import replace

import numpy as np
import rasterio
from measuring import COST_HEADINGS, CROPMAP, Case, create_raster, run

import cropmap
from cropmap.scene.grid import Grid, Window

BEET = Case("beet-uav")


def repeated(path, down, across, **profile):
    """The drone mosaic, side by side so many times."""
    with rasterio.open(BEET.images[0]) as source:
        values, (height, width) = source.read(), source.shape
        grid = replace(Grid(source.crs, source.transform, height, width), height=height * down, width=width * across)
        with create_raster(path, grid, 3, "uint8", nodata=source.nodata, photometric="minisblack", **profile) as file:
            file.descriptions = source.descriptions
            for row in range(down):
                file.write(
                    np.tile(values, (1, 1, across)),
                    window=Window(row * height, 0, (row + 1) * height, grid.width).for_rasterio(),
                )
    return path


def _model(folder, method):
    run(*CROPMAP, "train", *BEET.images, "--labels", BEET.labels, "--method", method, "--quick", "-o", folder / method)
    return folder / method


def gigapixel(folder):
    yield "Model", "Megapixels", *COST_HEADINGS
    images = {101: repeated(folder / "tenth.tif", 1, 5), 1011: repeated(folder / "whole.tif", 10, 5)}
    for method in ("auto", "obia-rf"):
        model = _model(folder, method)
        for size, image in images.items():
            cost = run(*CROPMAP, "predict", model, image, "--memory", "2GB", "-o", folder / "map", "--overwrite")
            yield f"`{method}`", f"{size:,}", *cost.cells


def workers_and_strips(folder):
    yield "Megapixels", "Run", "Wall, s", "Speed against the first"
    model, tiled = _model(folder, "forest"), repeated(folder / "tiled.tif", 1, 5, compress="deflate", zlevel=1)
    strips = repeated(folder / "strips.tif", 1, 5, compress="deflate", zlevel=1, tiled=False, blockysize=1)

    def seconds(image, *options):
        return run(*CROPMAP, "predict", model, image, "-o", folder / "map", "--overwrite", *options).wall

    times = {
        "Two workers": seconds(tiled, "--workers", 2),
        "Two workers, one-row strips": seconds(strips, "--workers", 2),
    }
    times["One worker"] = seconds(tiled, "--workers", 1)
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        times["Two Dask workers"] = seconds(tiled, "--scheduler", cluster.scheduler_address)
    for name in ("One worker", "Two workers", "Two Dask workers", "Two workers, one-row strips"):
        yield 101, name, f"{times[name]:.1f}", f"{times['One worker'] / times[name]:.2f}"


def every_command(folder):
    """On two scenes that no default was chosen on. From Python the libraries are loaded already."""
    yield "Command", "Small: shell, wall s", "Python", "Large: shell, wall s", "Python"
    small = BEET.folder.parents[1] / "scenes/amazon-s2-srtm"
    inputs = [
        (small / "s2.tif", small / "labels.gpkg", folder / "small"),
        (_enlarged(small / "s2.tif", folder / "large.tif"), small / "labels.gpkg", folder / "large"),
    ]
    rows = {}
    for image, labels, out in inputs:
        calls = {
            "inspect": ([image], {"labels": labels, "out": out / "a.png"}),
            "classify": ([image], {"labels": labels, "out": out / "run"}),
            "train": ([image], {"labels": labels, "out": out / "model"}),
            "predict": ([out / "run", image], {"out": out / "again"}),
            "segment": ([image], {"out": out / "objects", "object_size": 100}),
            "stack": ([image], {"out": out / "stack.tif", "features": "ndvi,ndre", "offset": 0}),
            "select": ([image], {"labels": labels, "out": out / "select", "features": "bands,differences"}),
            "sample": ([out / "run"], {"out": out / "points.gpkg"}),
            # Only the time matters here, so the mapped classes stand in for a survey.
            "assess": (
                [out / "again"],
                {"labels": out / "points.gpkg", "class_field": "stratum", "out": out / "assess"},
            ),
        }
        for name, (arguments, options) in calls.items():
            typed = [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)]
            shell = run(*CROPMAP, name, *arguments, *typed, "--overwrite").wall
            start = time.perf_counter()
            getattr(cropmap, name)(*arguments, **options, overwrite=True)
            rows.setdefault(name, []).extend([f"{shell:.1f}", f"{time.perf_counter() - start:.1f}"])
    yield from ((f"`{name}`", *cells) for name, cells in rows.items())
    fresh = [
        "env",
        f"NUMBA_CACHE_DIR={folder / 'kernels'}",
        *CROPMAP,
        "classify",
        inputs[0][0],
        "--labels",
        inputs[0][1],
    ]
    yield "`classify`, first run after installing", f"{run(*fresh, '-o', folder / 'first').wall:.1f}", "", "", ""


def _enlarged(source, path):
    with rasterio.open(source) as file:
        values = np.pad(file.read(), ((0, 0), (0, 2000 - file.height), (0, 2000 - file.width)), "symmetric")
        with create_raster(
            path, Grid(file.crs, file.transform, 2000, 2000), file.count, file.dtypes[0], nodata=file.nodata
        ) as target:
            target.descriptions = file.descriptions
            target.write(values)
    return path
