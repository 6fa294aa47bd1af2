"""Large inputs made of real imagery, every command from the shell and from Python, and files in strips."""

import time

import numpy as np
import rasterio
from measuring import COST_HEADINGS, CROPMAP, DATA, Case, create_raster, run

import cropmap
from cropmap.scene.grid import Grid, Window


def repeated(path, down, across, **profile):
    """The drone mosaic, side by side so many times."""
    with rasterio.open(Case("beet-uav").images[0]) as source:
        values = source.read()
        height, width = source.shape
        grid = Grid(source.crs, source.transform, height * down, width * across)
        with create_raster(path, grid, 3, "uint8", nodata=source.nodata, photometric="minisblack", **profile) as file:
            file.descriptions = source.descriptions
            for row in range(down):
                window = Window(row * height, 0, (row + 1) * height, grid.width)
                file.write(np.tile(values, (1, 1, across)), window=window.for_rasterio())
    return path


def _model(folder, method):
    case = Case("beet-uav")
    run(*CROPMAP, "train", *case.images, "--labels", case.labels, "--method", method, "--quick", "-o", folder / method)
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
    model = _model(folder, "forest")
    tiled = repeated(folder / "tiled.tif", 1, 5, compress="deflate", zlevel=1)
    strips = repeated(folder / "strips.tif", 1, 5, compress="deflate", zlevel=1, tiled=False, blockysize=1)

    def seconds(image, *options):
        return run(*CROPMAP, "predict", model, image, "-o", folder / "map", "--overwrite", *options).wall

    times = {
        "Two workers": seconds(tiled, "--workers", 2),
        "Two workers, one-row strips": seconds(strips, "--workers", 2),
        "One worker": seconds(tiled, "--workers", 1),
    }
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        times["Two Dask workers"] = seconds(tiled, "--scheduler", cluster.scheduler_address)
    for name in ("One worker", "Two workers", "Two Dask workers", "Two workers, one-row strips"):
        yield 101, name, f"{times[name]:.1f}", f"{times['One worker'] / times[name]:.2f}"


def every_command(folder):
    """On two scenes that no default was chosen on. From Python the libraries are loaded already."""
    yield "Command", "Small: shell, wall s", "Python", "Large: shell, wall s", "Python"
    labels = DATA / "scenes/amazon-s2-srtm/labels.gpkg"
    small = DATA / "scenes/amazon-s2-srtm/s2.tif"
    large = _enlarged(small, folder / "large.tif")
    rows = {}
    for image, out in [(small, folder / "small"), (large, folder / "large")]:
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
            flags = []
            for keyword, value in options.items():
                flags += [f"--{keyword.replace('_', '-')}", value]
            shell_seconds = run(*CROPMAP, name, *arguments, *flags, "--overwrite").wall
            start = time.perf_counter()
            getattr(cropmap, name)(*arguments, **options, overwrite=True)
            python_seconds = time.perf_counter() - start
            rows.setdefault(name, []).extend([f"{shell_seconds:.1f}", f"{python_seconds:.1f}"])
    for name, cells in rows.items():
        yield f"`{name}`", *cells
    without_compiled_kernels = ["env", f"NUMBA_CACHE_DIR={folder / 'kernels'}"]
    cost = run(*without_compiled_kernels, *CROPMAP, "classify", small, "--labels", labels, "-o", folder / "first")
    yield "`classify`, first run after installing", f"{cost.wall:.1f}", "", "", ""


def _enlarged(source, path):
    with rasterio.open(source) as file:
        values = np.pad(file.read(), ((0, 0), (0, 2000 - file.height), (0, 2000 - file.width)), "symmetric")
        grid = Grid(file.crs, file.transform, 2000, 2000)
        with create_raster(path, grid, file.count, file.dtypes[0], nodata=file.nodata) as target:
            target.descriptions = file.descriptions
            target.write(values)
    return path
