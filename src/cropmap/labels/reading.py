"""Hands each kind of label file to its reader."""

import json
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from rasterio.errors import RasterioError

from cropmap.addresses import is_path
from cropmap.errors import CropmapError
from cropmap.labels.arrays import read_label_array
from cropmap.labels.envi import read_envi_regions
from cropmap.labels.labelme import read_labelme
from cropmap.labels.options import LabelOptions
from cropmap.labels.rasters import read_label_raster
from cropmap.labels.tables import read_label_table
from cropmap.labels.vectors import Shapes, ShapeSource, is_geodataframe, is_kml, read_shapes
from cropmap.scene.datasets import damaged, open_dataset
from cropmap.scene.environment import quiet_about_georeferencing, reading_settings
from cropmap.scene.finding import RASTER_SUFFIXES, envi_data_file
from cropmap.scene.frames import Frames
from cropmap.scene.in_memory import is_array

_LARGEST_TEXT_FILE = 2**30
_TABLES = (".csv", ".tsv", ".txt")


def read_label_shapes(source: ShapeSource, frames: Frames, options: LabelOptions, layer_keyword: str) -> Shapes:
    shapes = _read_ourselves(source, frames, options.encoding)
    filtered_by_gdal = False
    if shapes is None:
        # The field with a KML file's folders is ours, so GDAL cannot filter by it.
        filtered_by_gdal = not (is_path(source) and is_kml(Path(source)))
        shapes = read_shapes(
            source,
            layer=options.layer,
            where=options.where if filtered_by_gdal else None,
            encoding=options.encoding,
            layer_keyword=layer_keyword,
        )
    if not options.where:
        return shapes
    _require_quoted_fields(shapes, options.where)
    return shapes if filtered_by_gdal else _filtered(shapes, options.where)


def _read_ourselves(source: ShapeSource, frames: Frames, encoding: str | None) -> Shapes | None:
    """None for a GeoDataFrame, and for what GDAL reads as vectors."""
    if is_path(source):
        return _read_file(Path(source), frames, encoding) if Path(source).is_file() else None
    if is_geodataframe(source):
        return None
    if is_array(source):
        return read_label_array(source, frames.whole)
    if hasattr(source, "read_masks"):
        return read_label_raster(source, frames.whole)
    raise CropmapError(
        "Labels must be a path or a GeoDataFrame, an open raster, or an xarray or NumPy array; "
        f"not {type(source).__name__}."
    )


def _read_file(path: Path, frames: Frames, encoding: str | None) -> Shapes | None:
    suffix = path.suffix.lower()
    envi_data = envi_data_file(path)
    if envi_data or suffix in RASTER_SUFFIXES:
        try:
            with quiet_about_georeferencing(), reading_settings(), open_dataset(str(envi_data or path)) as dataset:
                return read_label_raster(dataset, frames.whole)
        except RasterioError as error:
            raise damaged(path.name, error) from error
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
        if isinstance(content, dict) and "shapes" in content:
            return read_labelme(path, content, frames)
    if suffix == ".xml":
        return read_envi_regions(path, frames.whole)
    if suffix in _TABLES:
        return read_label_table(path, encoding, frames.whole)
    return None


def _require_quoted_fields(shapes: Shapes, where: str) -> None:
    """SQLite takes a misspelt field in double quotes for a text, and would keep every row."""
    without_texts = re.sub(r"'[^']*'", "", where)
    for field in re.findall(r'"([^"]*)"', without_texts):
        if field.casefold() != "fid":
            shapes.column(field, "`where=`, in which a text takes 'single quotes'")


def _filtered(shapes: Shapes, where: str) -> Shapes:
    """Apply the same SQL that GDAL applies to its formats. Cells that look like numbers compare as numbers."""
    escaped_fields = [field.replace('"', '""') for field in shapes.columns]
    definitions = ", ".join(f'"{field}" NUMERIC' for field in escaped_fields)
    placeholders = ",".join("?" for _ in shapes.columns)
    try:
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"CREATE TABLE labels ({definitions})")
            records = zip(*shapes.columns.values(), strict=True)
            database.executemany(f"INSERT INTO labels VALUES ({placeholders})", records)
            matches = database.execute(f"SELECT rowid FROM labels WHERE {where}")
            rows = np.array([rowid - 1 for (rowid,) in matches], int)
    except (sqlite3.Error, OverflowError) as error:
        raise CropmapError(
            f"The condition in `where=` ({where}) cannot be applied to {shapes.name}: {error}."
        ) from error
    if not len(rows):
        raise CropmapError(f"{shapes.name} holds no shapes where {where}.")
    return replace(
        shapes,
        geometries=shapes.geometries[rows],
        columns={field: column[rows] for field, column in shapes.columns.items()},
        feature_ids=shapes.row_ids[rows],
    )
