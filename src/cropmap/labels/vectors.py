"""Reads vector files and GeoDataFrames as shapes with attributes, and places them on a grid."""

import json
import os
import re
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.scene.grid import Grid, describe_extent

# A path or a GeoDataFrame.
ShapeSource = str | os.PathLike[str] | Any

LABEL_NEXT = "label_next"
"""The layer of our own review file in which users fill in classes."""
MAX_SHAPES = 2_000_000
_LARGEST_COUNTED_FILE = 2**26
_UNICODE_FORMATS = (".gpkg", ".geojson", ".json", ".kml", ".kmz", ".fgb")
_ZONED = re.compile(r"T.*[Z+-]")
_ATTRIBUTES_OF_KML = {
    "altitudeMode",
    "begin",
    "drawOrder",
    "end",
    "extrude",
    "icon",
    "id",
    "tessellate",
    "visibility",
    "timestamp",
}


@dataclass(frozen=True)
class Shapes:
    name: str
    geometries: Array
    columns: dict[str, Array]
    crs: Any
    numbers: Mapping[str, int] = field(default_factory=dict)
    """Raster values and colours by class name, where the file has a legend of its own."""
    colours: Mapping[str, str] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    """The columns' types in the file: whole numbers with gaps are read as floats."""
    ids: tuple[str, Array] | None = None
    """The name and values of a GeoPackage's own row ids, which users join on."""

    @property
    def has_own_classes(self) -> bool:
        """As a raster has, even where --class-field is given for another file."""
        return set(self.columns) in ({"class"}, {"class", "group_id", "description"}) and not self.types

    def column(self, wanted: str, option: str) -> Array:
        for name in sorted(self.columns, key=lambda name: name != wanted):
            if name.casefold() == wanted.casefold():
                return self.columns[name]
        fields = listing(self.columns, 30) or "none"
        raise CropmapError(f"{self.name} has no field '{wanted}' for {option}. Its fields: {fields}.")

    def in_pixels(self, grid: Grid) -> Array:
        """Valid geometries with x as column and y as row; None where one is missing or cannot be projected."""
        if grid.crs and not self.crs:
            raise CropmapError(
                f"{self.name} has no coordinate system (is its .prj missing?). {self.compare_extents(grid)} "
                "Assign the one that it was drawn in (in QGIS: Assign Projection)."
            )
        # QGIS shows an image without georeferencing below the x axis, so shapes drawn on it have negative y.
        flip = -1 if grid.transform.is_identity and sum(shapely.total_bounds(self.geometries)[1::2]) < 0 else 1
        points, owners = shapely.get_coordinates(self.geometries, return_index=True)
        points = np.column_stack(grid.to_pixels(points[:, 0], flip * points[:, 1], self.crs))
        lost = ~np.isfinite(points).all(axis=1)
        points[lost] = 0
        placed = shapely.set_coordinates(self.geometries.copy(), points)
        placed[owners[lost]] = None
        broken = ~shapely.is_valid(placed)
        placed[broken] = shapely.make_valid(placed[broken])
        return placed

    def require_on_image(self, in_pixels: Array, grid: Grid, what: str) -> None:
        if not shapely.intersects(in_pixels, grid.outline).any():
            raise CropmapError(
                f"None of the {what} lie on the image. {self.compare_extents(grid)} Check that they belong together, "
                "that the coordinate system is right, and that x and y are not swapped."
            )

    def compare_extents(self, grid: Grid) -> str:
        own = describe_extent(tuple(shapely.total_bounds(self.geometries)), self.crs)
        return f"{self.name} spans {own}; the image spans {grid.describe_extent()}."


def read_shapes(
    source: ShapeSource,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    layer_option: str = "--layer",
) -> Shapes:
    if isinstance(source, str | os.PathLike):
        shapes = _read_file(Path(source), layer, where, encoding, layer_option)
    elif hasattr(source, "set_geometry") and source.ndim == 2:
        if layer or where:
            raise CropmapError("`layer` and `where` apply to files. Filter the GeoDataFrame before passing it.")
        table = source.drop(columns=source.geometry.name)
        table = table.reset_index(drop=not source.index.name or source.index.name in table)
        columns = {str(name): _plain(table[name].to_numpy(object, na_value=None)) for name in table}
        types = {str(name): str(table[name].dtype) for name in table}
        shapes = Shapes("the GeoDataFrame", np.array(source.geometry, object), columns, source.crs, types=types)
    else:
        raise CropmapError(f"Shapes must be a path or a GeoDataFrame, not {type(source).__name__}.")
    if shapely.is_missing(shapes.geometries).all():
        raise CropmapError(f"{shapes.name} holds no shapes{f' where {where}' if where else ''}.")
    return shapes


def _read_file(path: Path, layer: str | None, where: str | None, encoding: str | None, layer_option: str) -> Shapes:
    if not path.exists():
        raise CropmapError(f"The file {path} does not exist. Check its name and folder.")
    # The other formats say how they are encoded.
    encoding = None if path.suffix.lower() in _UNICODE_FORMATS else encoding
    try:
        with warnings.catch_warnings(action="ignore"):
            parts = [
                pyogrio.raw.read(
                    _address(path),
                    layer=name,
                    where=where,
                    encoding=encoding,
                    force_2d=True,
                    return_fids=True,
                    # Otherwise time zones are dropped.
                    datetime_as_string=True,
                    max_features=MAX_SHAPES + 1,
                )
                for name in _layers_to_read(path, layer, layer_option)
            ]
    except UnicodeDecodeError as error:
        raise CropmapError(f"The text in {path.name} cannot be decoded. Name its encoding with --encoding.") from error
    except (DataSourceError, DataLayerError, LookupError, ValueError) as error:
        raise CropmapError(f"{path.name} cannot be read as polygons or points: {error}") from error
    geometries = np.concatenate([shapely.from_wkb(wkb, on_invalid="fix") for _, _, wkb, _ in parts])
    if len(geometries) > MAX_SHAPES:
        raise CropmapError(f"{path.name} has more than {MAX_SHAPES:,} shapes. Select those you need with --where.")
    tables = [dict(zip(meta["fields"], values, strict=True)) for meta, _, _, values in parts]
    names = dict.fromkeys(
        name for table in tables for name in table if not (is_kml(path) and name in _ATTRIBUTES_OF_KML)
    )
    columns = {
        name: np.concatenate(
            [table.get(name, np.full(len(part[2]), None)) for table, part in zip(tables, parts, strict=True)]
        )
        for name in names
    }
    if is_kml(path):
        # In Google Earth, people sort their fields into a folder for each crop.
        folders = [re.sub(r" \(#\d+\)$", "", name) for name in _layers_to_read(path, layer, layer_option)]
        columns["folder"] = np.repeat(np.array(folders, object), [len(part[2]) for part in parts])
    if path.suffix.lower() in (".geojson", ".json") and not where:
        _require_every_feature(path, len(geometries))
    meta, ids, _, _ = parts[0]
    types = dict(zip(meta["fields"], meta["dtypes"], strict=True))
    first_layer = _layers_to_read(path, layer, layer_option)[0]
    for name, values in columns.items():
        columns[name] = _plain(values)
        if types.get(name, "").startswith("datetime") and any(_ZONED.search(own or "") for own in values):
            types[name] = "datetime64[ms, UTC]"
        if types.get(name) == "int64" and values.dtype.kind == "f" and (np.abs(values) >= 2**53).any():
            # Gaps made the column floats, which have too few digits for a long id.
            columns[name] = np.full(len(values), None)
            filled = {"columns": [name], "fids": ids[~np.isnan(values)], "read_geometry": False}
            columns[name][~np.isnan(values)] = pyogrio.raw.read(_address(path), layer=first_layer, **filled)[3][0]
    own_ids = (pyogrio.read_info(path, layer=first_layer)["fid_column"], ids) if path.suffix == ".gpkg" else None
    return Shapes(path.name, geometries, columns, meta["crs"], types=types, ids=own_ids)


def _require_every_feature(path: Path, found: int) -> None:
    """GDAL passes over a feature whose type is misspelt without a word."""
    if path.stat().st_size < _LARGEST_COUNTED_FILE:
        with suppress(ValueError, RecursionError, TypeError, KeyError):
            if (listed := len(json.loads(path.read_bytes())["features"])) > found:
                raise CropmapError(
                    f"{path.name} lists {listed:,} features, but only {found:,} are valid GeoJSON features."
                )


def _address(path: Path) -> str:
    """GDAL finds a shapefile only at the top of a zip, but people zip its folder."""
    if path.suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return str(path)
    with zipfile.ZipFile(path) as archive:
        inside = [
            own for own in archive.namelist() if own.lower().endswith((".shp", ".gpkg")) and "__MACOSX" not in own
        ]
    folders = {own.rpartition("/")[0] for own in inside}
    if len(folders) > 1:
        raise CropmapError(f"{path.name} holds {listing(inside)}. Unpack it, and name one of them.")
    return f"/vsizip/{{{path.resolve()}}}/{inside[0] if len(inside) == 1 else ''.join(folders)}"


def _plain(values: Array) -> Array:
    """Lists and other nested values as JSON text."""
    if values.dtype != object:
        return values
    nested = (list, dict, np.ndarray)
    texts = (
        json.dumps(v, ensure_ascii=False, default=np.ndarray.tolist) if isinstance(v, nested) else v for v in values
    )
    return np.fromiter(texts, object, len(values))


def _layers_to_read(path: Path, layer: str | None, option: str) -> list[str]:
    layers = [name for name, geometry_type in pyogrio.list_layers(_address(path)) if geometry_type]
    if not layers:
        raise CropmapError(f"{path.name} holds no shapes. Save the labels as a GeoPackage, shapefile or GeoJSON.")
    if layer and layer in layers:
        return [layer]
    if layer is None and LABEL_NEXT in layers:
        return [LABEL_NEXT]
    if layer is None and (len(layers) == 1 or is_kml(path)):
        return layers
    raise CropmapError(f"{path.name} has the layers {listing(layers, 30)}. Choose one with {option}.")


def is_kml(path: Path) -> bool:
    return path.suffix.lower() in (".kml", ".kmz")
