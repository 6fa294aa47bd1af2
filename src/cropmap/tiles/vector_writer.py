"""Writes a layer of a GeoPackage as its rows come."""

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.scene.grid import Grid, in_map_units

Columns = dict[str, Array]
"""A masked value is written as null."""

# SQLite's limit, less the id and the shape.
MAX_COLUMNS = 1998
# Each write opens the file anew, so rows are gathered first.
_ROWS_AT_ONCE = 50_000
# GDAL's code for the time zone UTC.
_GDAL_UTC = 100
_OURS = {"DESCRIPTION": "Made by cropmap"}


class VectorWriter:
    def __init__(
        self,
        path: Path,
        layer: str,
        crs: Any,
        geometry_type: str,
        id_column: str | None = None,
        in_utc: Collection[str] = (),
    ) -> None:
        """`id_column` names the column with the rows' ids, if there is one. `in_utc` names those with UTC times."""
        self._in_utc = in_utc
        self._path = path
        self._layer = layer
        self._geometry_type = geometry_type
        self._id_column = id_column
        self._crs = pyproj.CRS(crs).to_wkt() if crs else None
        self._pending: list[tuple[Array, Columns]] = []
        self._started = False

    def add(self, geometries: Array, columns: Columns) -> None:
        if len(columns) > MAX_COLUMNS:
            raise CropmapError(
                f"{self._path.name} would have {len(columns):,} columns, and a GeoPackage holds {MAX_COLUMNS:,}. "
                "Use fewer bands or features."
            )
        self._pending.append((geometries, columns))
        if sum(len(shapes) for shapes, _ in self._pending) >= _ROWS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        # Importing pyogrio also imports pandas and GeoPandas, which is slow.
        import pyogrio.raw
        from pyogrio.errors import DataLayerError, DataSourceError

        geometries, tables = zip(*self._pending, strict=True)
        names = list(tables[0])
        columns = [np.ma.concatenate([table[name] for table in tables]) for name in names]
        reserved_columns = {
            "FID": self._id_column or unused_name("fid", names),
            "GEOMETRY_NAME": unused_name("geom", names),
        }
        try:
            # Its only warning here is about an image without a coordinate system.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                pyogrio.raw.write(
                    self._path,
                    shapely.to_wkb(np.concatenate(geometries)),
                    [column.data for column in columns],
                    names,
                    field_mask=[np.ma.getmaskarray(column) for column in columns],
                    gdal_tz_offsets={name: np.full(len(columns[0]), _GDAL_UTC) for name in self._in_utc},
                    layer=self._layer,
                    driver="GPKG",
                    geometry_type=self._geometry_type,
                    crs=self._crs,
                    promote_to_multi=self._geometry_type.startswith("Multi"),
                    append=self._started,
                    # Older QGIS warns about any later version.
                    dataset_options={"VERSION": "1.2"},
                    layer_options=reserved_columns | _OURS,
                )
        except (DataSourceError, DataLayerError) as error:
            raise CropmapError(f"{self._path.name} cannot be written: {error}") from error
        self._pending = []
        self._started = True


def is_ours(path: Path) -> bool:
    """Whether cropmap wrote this file."""
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        metadata = pyogrio.read_info(path, layer=0)["layer_metadata"] or {}
    except (DataSourceError, DataLayerError):
        return False
    return _OURS.items() <= metadata.items()


def is_filled_in(path: Path, layer: str) -> bool:
    """Whether the user has typed classes into a layer that we left empty."""
    import pyogrio.raw
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        _, _, geometries, _ = pyogrio.raw.read(path, layer=layer, where="class <> ''", max_features=1)
    except (DataSourceError, DataLayerError, ValueError):
        return False
    return len(geometries) > 0


def on_map(geometries: Array, grid: Grid) -> Array:
    """From pixels to the grid's coordinates. QGIS shows an image without georeferencing below the x axis."""
    return in_map_units(geometries, Affine.scale(1, -1) if grid.transform.is_identity else grid.transform)


def unused_name(name: str, taken: Collection[str]) -> str:
    """The name, with a number added if it is taken. Column names ignore case."""
    folded = {other.casefold() for other in taken}
    candidate = name
    number = 1
    while candidate.casefold() in folded:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
