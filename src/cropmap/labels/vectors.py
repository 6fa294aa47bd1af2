"""Reads vector files and GeoDataFrames as shapes with attributes, and places them on a grid."""

import json
import os
import re
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from cropmap.addresses import is_path
from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.scene.grid import Grid, describe_extent

# A path or a GeoDataFrame.
ShapeSource = str | os.PathLike[str] | Any

LABEL_NEXT = "label_next"
"""The layer of our own review file in which users fill in classes."""
MAX_SHAPES = 2_000_000
# In bytes. Parsing a larger GeoJSON file a second time would take too long.
_LARGEST_COUNTED_FILE = 2**26
# These formats say themselves how they are encoded.
_UNICODE_FORMATS = (".gpkg", ".geojson", ".json", ".kml", ".kmz", ".fgb")
_NESTED = (list, dict, np.ndarray)
_TIME_WITH_ZONE = re.compile(r"T.*[Z+-]")
# GDAL gives every KML file these fields, which are never the user's.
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
    """Geometries in map coordinates, with the columns of their attribute table."""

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
    feature_ids: Array | None = None
    """A GeoDataFrame's index or a vector file's feature ids."""
    picture: str | None = None
    """For shapes that only a picture's name places: its stem, in lower case."""

    @property
    def row_ids(self) -> Array:
        """What identifies each shape: its feature id where the source has them, or else its row number."""
        return np.arange(len(self.geometries)) if self.feature_ids is None else self.feature_ids

    @property
    def has_own_classes(self) -> bool:
        """Whether the format fixes where the class is, as a raster's does. `class_field=` then does not apply."""
        return set(self.columns) in ({"class"}, {"class", "group_id", "description"}) and not self.types

    def column(self, wanted: str, purpose: str) -> Array:
        """A field's values, whatever the case of its name. The error says that it was wanted for `purpose`."""
        if wanted in self.columns:
            return self.columns[wanted]
        for name, values in self.columns.items():
            if name.casefold() == wanted.casefold():
                return values
        fields = listing(self.columns, 30) or "none"
        raise CropmapError(f"{self.name} has no field '{wanted}' for {purpose}. Its fields: {fields}.")

    def in_pixels(self, grid: Grid) -> Array:
        """Valid geometries with x as column and y as row; None where one is missing or cannot be projected."""
        if grid.crs and not self.crs:
            raise CropmapError(
                f"{self.name} has no coordinate system (is its .prj missing?). {self.compare_extents(grid)} "
                "Assign the one that it was drawn in (in QGIS: Assign Projection; in GeoPandas: set_crs)."
            )
        points, shape_of_point = shapely.get_coordinates(self.geometries, return_index=True)
        x, y = points.T
        if grid.transform.is_identity:
            # QGIS shows an image without georeferencing below the x axis, so shapes drawn on it have negative y.
            _, lowest, _, highest = shapely.total_bounds(self.geometries)
            if lowest + highest < 0:
                y = -y
        points = np.column_stack(grid.to_pixels(x, y, self.crs))
        unprojectable = ~np.isfinite(points).all(axis=1)
        points[unprojectable] = 0
        placed = shapely.set_coordinates(self.geometries.copy(), points)
        placed[shape_of_point[unprojectable]] = None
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
        extent = describe_extent(tuple(shapely.total_bounds(self.geometries)), self.crs)
        return f"{self.name} spans {extent}; the image spans {grid.describe_extent()}."


def is_geodataframe(source: Any) -> bool:
    """Decided without importing GeoPandas."""
    return hasattr(source, "set_geometry") and hasattr(type(source), "crs") and source.ndim == 2


def is_kml(path: Path) -> bool:
    return path.suffix.lower() in (".kml", ".kmz")


def is_polygonal(geometries: Array) -> Array:
    return shapely.get_dimensions(geometries) == 2


def read_shapes(
    source: ShapeSource,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    layer_keyword: str | None = "layer",
) -> Shapes:
    """Read a vector file or a GeoDataFrame. `layer_keyword` is how the user can choose a layer, if there is a way."""
    if is_path(source):
        shapes = _read_file(Path(source), layer, where, encoding, layer_keyword)
    elif is_geodataframe(source):
        if layer or where:
            keyword = layer_keyword if layer else "where"
            raise CropmapError(f"`{keyword}=` applies to files. Filter the GeoDataFrame before passing it.")
        shapes = _read_geodataframe(source)
    else:
        raise CropmapError(f"Shapes must be a path or a GeoDataFrame, not {type(source).__name__}.")
    if shapely.is_missing(shapes.geometries).all():
        condition = f" where {where}" if where else ""
        raise CropmapError(f"{shapes.name} holds no shapes{condition}.")
    return shapes


def _read_geodataframe(frame: Any) -> Shapes:
    geometries = frame.geometry
    fields = {name: frame[name] for name in frame.columns if name != geometries.name}
    # A named index is a field too, as after dissolve().
    if frame.index.name and frame.index.name not in fields:
        fields = {frame.index.name: frame.index.to_series(), **fields}
    return Shapes(
        name="the GeoDataFrame",
        geometries=np.array(geometries, object),
        columns={str(name): _plain(values.to_numpy(object, na_value=None)) for name, values in fields.items()},
        crs=frame.crs,
        types={str(name): str(values.dtype) for name, values in fields.items()},
        feature_ids=frame.index.to_numpy(copy=True),
    )


def _read_file(
    path: Path, layer: str | None, where: str | None, encoding: str | None, layer_keyword: str | None
) -> Shapes:
    # Importing pyogrio also imports pandas and GeoPandas, which is slow.
    from pyogrio.errors import DataLayerError, DataSourceError

    if not path.exists():
        raise CropmapError(f"The file {path} does not exist. Check its name and folder.")
    if path.suffix.lower() in _UNICODE_FORMATS:
        encoding = None
    try:
        with warnings.catch_warnings(action="ignore"):
            layer_names = _layers_to_read(path, layer, layer_keyword)
            layers = [_read_layer(path, name, where, encoding) for name in layer_names]
    except UnicodeDecodeError as error:
        raise CropmapError(f"The text in {path.name} cannot be decoded. Name its encoding with `encoding=`.") from error
    except (DataSourceError, DataLayerError, LookupError, ValueError) as error:
        raise CropmapError(f"{path.name} cannot be read as polygons or points: {error}") from error

    shapes = _joined_folders(layers, layer_names) if is_kml(path) else layers[0]
    if len(shapes.geometries) > MAX_SHAPES:
        raise CropmapError(f"{path.name} has more than {MAX_SHAPES:,} shapes. Select those you need with `where=`.")
    if path.suffix.lower() in (".geojson", ".json") and not where:
        _require_every_feature(path, len(shapes.geometries))
    return shapes


def _read_layer(path: Path, layer: str, where: str | None, encoding: str | None) -> Shapes:
    import pyogrio.raw

    header, feature_ids, wkb, field_values = pyogrio.raw.read(
        _address(path),
        layer=layer,
        where=where,
        encoding=encoding,
        force_2d=True,
        return_fids=True,
        # Otherwise time zones are dropped.
        datetime_as_string=True,
        max_features=MAX_SHAPES + 1,
    )
    types = dict(zip(header["fields"], header["dtypes"], strict=True))
    columns = {}
    for name, values in zip(header["fields"], field_values, strict=True):
        if types[name].startswith("datetime") and any(_TIME_WITH_ZONE.search(time or "") for time in values):
            types[name] = "datetime64[ms, UTC]"
        if types[name] == "int64" and values.dtype.kind == "f" and (np.abs(values) >= 2**53).any():
            # Gaps made the column floats, which have too few digits for a long id, so it is read again without them.
            filled = ~np.isnan(values)
            *_, exact_values = pyogrio.raw.read(
                _address(path), layer=layer, columns=[name], fids=feature_ids[filled], read_geometry=False
            )
            values = np.full(len(values), None)
            values[filled] = exact_values[0]
        columns[name] = _plain(values)

    geopackage_ids = None
    if path.suffix == ".gpkg":
        geopackage_ids = pyogrio.read_info(path, layer=layer)["fid_column"], feature_ids
    return Shapes(
        name=path.name,
        geometries=shapely.from_wkb(wkb, on_invalid="fix"),
        columns=columns,
        crs=header["crs"],
        types=types,
        ids=geopackage_ids,
        feature_ids=feature_ids,
    )


def _joined_folders(layers: list[Shapes], layer_names: list[str]) -> Shapes:
    """The layers of a KML file as one, with a field `folder`: in Google Earth, people keep a folder for each crop."""
    sizes = [len(layer.geometries) for layer in layers]
    fields = dict.fromkeys(name for layer in layers for name in layer.columns if name not in _ATTRIBUTES_OF_KML)
    columns = {}
    for name in fields:
        parts = [layer.columns.get(name, np.full(len(layer.geometries), None)) for layer in layers]
        columns[name] = np.concatenate(parts)
    # GDAL numbers folders that have the same name.
    folders = [re.sub(r" \(#\d+\)$", "", name) for name in layer_names]
    columns["folder"] = np.repeat(np.array(folders, object), sizes)
    geometries = np.concatenate([layer.geometries for layer in layers])
    # Feature ids start afresh in each folder, so they identify nothing.
    return replace(layers[0], geometries=geometries, columns=columns, feature_ids=None)


def _require_every_feature(path: Path, read_count: int) -> None:
    """GDAL passes over a feature whose type is misspelt without a word."""
    if path.stat().st_size >= _LARGEST_COUNTED_FILE:
        return
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        listed_count = len(json.loads(path.read_bytes())["features"])
        if listed_count > read_count:
            raise CropmapError(
                f"{path.name} lists {listed_count:,} features, but only {read_count:,} are valid GeoJSON features."
            )


def _address(path: Path) -> str:
    """The path as GDAL needs it. GDAL finds a shapefile only at the top of a zip, but people zip its folder."""
    if path.suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return str(path)
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if "__MACOSX" not in name]
    vector_files = [name for name in members if name.lower().endswith((".shp", ".gpkg"))]
    folders = {name.rpartition("/")[0] for name in vector_files}
    if len(folders) > 1:
        raise CropmapError(f"{path.name} holds {listing(vector_files)}. Unpack it, and name one of them.")
    inner_path = vector_files[0] if len(vector_files) == 1 else next(iter(folders), "")
    return f"/vsizip/{{{path.resolve()}}}/{inner_path}"


def _plain(values: Array) -> Array:
    """A column with its lists and other nested values turned into JSON text."""
    if values.dtype != object:
        return values
    plain_values = values.copy()
    for row, value in enumerate(values):
        if isinstance(value, _NESTED):
            plain_values[row] = json.dumps(value, ensure_ascii=False, default=np.ndarray.tolist)
    return plain_values


def _layers_to_read(path: Path, layer: str | None, layer_keyword: str | None) -> list[str]:
    """One layer, or all the folders of a KML file."""
    import pyogrio

    layers = [name for name, geometry_type in pyogrio.list_layers(_address(path)) if geometry_type]
    if not layers:
        raise CropmapError(f"{path.name} holds no shapes. Save the labels as a GeoPackage, shapefile or GeoJSON.")
    if layer and layer in layers:
        return [layer]
    if layer is None and LABEL_NEXT in layers:
        return [LABEL_NEXT]
    if layer is None and (len(layers) == 1 or is_kml(path)):
        return layers
    advice = f"Choose one with `{layer_keyword}=`." if layer_keyword else "Save the one you mean as a file of its own."
    raise CropmapError(f"{path.name} has the layers {listing(layers, 30)}. {advice}")
