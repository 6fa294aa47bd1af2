"""Writes tiles as they come, and finishes them as a Cloud-Optimized GeoTIFF."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio
import rasterio.shutil

from cropmap.arrays import Array
from cropmap.scene.grid import Grid, Window


class TileWriter:
    """A tiled scratch raster beside `path`. Tiles that are never written stay nodata and take no space."""

    def __init__(
        self, path: Path, grid: Grid, dtype: str, nodata: float, names: Sequence[str], resampling: str
    ) -> None:
        self.path = path
        self._scratch = path.with_suffix(".tiles.tif")
        self._resampling = resampling
        georeferencing = {} if grid.transform.is_identity else {"crs": grid.crs, "transform": grid.transform}
        self.dataset: Any = rasterio.open(
            self._scratch,
            "w+",
            driver="GTiff",
            width=grid.width,
            height=grid.height,
            count=len(names),
            dtype=dtype,
            nodata=nodata,
            tiled=True,
            sparse_ok=True,
            interleave="band",
            bigtiff="if_safer",
            **georeferencing,
        )
        self.dataset.descriptions = tuple(names)

    def write(self, window: Window, values: Array) -> None:
        self.dataset.write(values.reshape(-1, *window.shape), window=window.for_rasterio())

    def finish(self, threads: int = 1) -> None:
        rasterio.shutil.copy(
            self.dataset,
            self.path,
            driver="COG",
            compress="deflate",
            level=2,
            num_threads=threads,
            overview_resampling=self._resampling,
            bigtiff="if_safer",
        )

    def close(self) -> None:
        self.dataset.close()
        self._scratch.unlink()


@contextmanager
def class_raster(path: Path, grid: Grid, classes: Mapping[int, tuple[str, str]]) -> Iterator[TileWriter]:
    """A writer for class values, given each value's name and #rrggbb colour."""
    dtype = "uint8" if max(classes) < 256 else "uint16"
    writer = TileWriter(path, grid, dtype=dtype, nodata=0, names=["class"], resampling="mode")
    names = {value: name for value, (name, _) in classes.items()}
    try:
        colours = {value: (*bytes.fromhex(colour[1:]), 255) for value, (_, colour) in classes.items()}
        writer.dataset.write_colormap(1, {0: (0, 0, 0, 0), **colours})
        writer.dataset.update_tags(**{f"CLASS_{value}": name for value, name in names.items()})
        yield writer
        _write_category_names(path, names)
    finally:
        writer.close()


def _write_category_names(raster: Path, names: Mapping[int, str]) -> None:
    """GeoTIFF has no place for category names; GDAL and QGIS look for them in this side file."""
    root = ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    categories = ElementTree.SubElement(band, "CategoryNames")
    for value in range(max(names) + 1):
        ElementTree.SubElement(categories, "Category").text = names.get(value, "")
    ElementTree.ElementTree(root).write(f"{raster}.aux.xml", encoding="utf-8")
