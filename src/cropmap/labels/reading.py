"""Hands each kind of label file to its reader."""

import json
import os
import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from cropmap.errors import CropmapError
from cropmap.labels.envi import read_envi_regions
from cropmap.labels.labelme import read_labelme
from cropmap.labels.rasters import read_label_raster
from cropmap.labels.tables import read_points
from cropmap.labels.vectors import Shapes, ShapeSource, is_kml, read_shapes
from cropmap.scene.finding import RASTER_SUFFIXES, envi_data_file
from cropmap.scene.grid import Grid
from cropmap.scene.raster import open_dataset, quiet_about_georeferencing

_LARGEST_TEXT_FILE = 2**30
_TABLES = (".csv", ".tsv", ".txt")


def read_label_shapes(
    source: ShapeSource,
    frames: Mapping[str, Grid],
    layer: str | None,
    where: str | None,
    encoding: str | None,
    layer_option: str,
) -> Shapes:
    """`frames` has each raster's grid by its file's stem, and under "" the whole scene's."""
    shapes = _read_ourselves(source, frames, encoding)
    # The field with a KML file's folders is ours, so GDAL cannot filter by it.
    by_gdal = shapes is None and not (isinstance(source, str | os.PathLike) and is_kml(Path(source)))
    shapes = shapes or read_shapes(source, layer, where if by_gdal else None, encoding, layer_option)
    # SQLite takes a misspelt field in double quotes for a text, and keeps every row.
    for title in re.findall(r'"([^"]*)"', re.sub(r"'[^']*'", "", where or "")):
        if title.casefold() != "fid":
            shapes.column(title, "--where, in which a text takes 'single quotes'")
    return _filtered(shapes, where) if where and not by_gdal else shapes


def _read_ourselves(source: ShapeSource, frames: Mapping[str, Grid], encoding: str | None) -> Shapes | None:
    """None for what GDAL reads as vectors."""
    if hasattr(source, "read_masks"):
        return read_label_raster(source, frames[""])
    if not isinstance(source, str | os.PathLike) or not (path := Path(source)).is_file():
        return None
    suffix = path.suffix.lower()
    if (data := envi_data_file(path)) or suffix in RASTER_SUFFIXES:
        with quiet_about_georeferencing(), open_dataset(str(data or path)) as dataset:
            return read_label_raster(dataset, frames[""])
    if suffix == ".roi":
        raise CropmapError(
            f"{path.name} is in ENVI Classic's binary format. Open it in ENVI, and save the regions as XML."
        )
    if suffix in (".xml", ".json", *_TABLES) and path.stat().st_size > _LARGEST_TEXT_FILE:
        raise CropmapError(f"{path.name} is larger than the limit of 1 GB for labels as text. Save it as a GeoPackage.")
    if suffix == ".json":
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise CropmapError(f"{path.name} is not valid JSON, or is nested too deeply: {error}.") from error
        return read_labelme(path.name, content, frames) if isinstance(content, dict) and "shapes" in content else None
    if suffix == ".xml":
        return read_envi_regions(path, frames[""])
    return read_points(path, encoding, frames[""]) if suffix in _TABLES else None


def _filtered(shapes: Shapes, where: str) -> Shapes:
    """The same SQL that GDAL applies to its formats. Cells that look like numbers compare as numbers."""
    titles = ", ".join('"{}" NUMERIC'.format(title.replace('"', '""')) for title in shapes.columns)
    try:
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"CREATE TABLE labels ({titles})")
            database.executemany(
                f"INSERT INTO labels VALUES ({','.join('?' * len(shapes.columns))})",
                zip(*shapes.columns.values(), strict=True),
            )
            rows = np.array([row - 1 for (row,) in database.execute(f"SELECT rowid FROM labels WHERE {where}")], int)
    except (sqlite3.Error, OverflowError) as error:
        raise CropmapError(f"--where {where} cannot be applied to {shapes.name}: {error}.") from error
    if not len(rows):
        raise CropmapError(f"{shapes.name} holds no shapes where {where}.")
    return replace(
        shapes, geometries=shapes.geometries[rows], columns={title: own[rows] for title, own in shapes.columns.items()}
    )
