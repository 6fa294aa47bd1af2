"""`search`: save the items of a STAC catalogue that match an area, dates and cloud cover."""

import json
import re
import warnings
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import shapely

from cropmap.errors import CropmapError, listing
from cropmap.labels.boundary import read_boundary
from cropmap.labels.vectors import ShapeSource
from cropmap.library.results import FoundItem, SearchResult
from cropmap.outputs.folder import Folder, run_folder
from cropmap.parameters import public
from cropmap.scene.dates import DateRange
from cropmap.scene.grid import transformer
from cropmap.tiles.runner import Runner

MAX_ITEMS = 5000
_DEFAULT_COLLECTION = "sentinel-2-l2a"
_DEGREES = "EPSG:4326"
_PAGE = 100
_TIMEOUT = 60
_RETRIES = 4
_LONGEST_FILE_NAME = 200


@public(
    catalogue="The address of a STAC API.",
    boundary="Polygons of the area: a file, a GeoDataFrame, or a shapely polygon in longitude and latitude.",
    dates="Such as 2026-04-01/2026-10-31.",
)
def search(
    catalogue: str,
    *,
    boundary: ShapeSource,
    dates: str,
    out: Folder,
    collection: str | Sequence[str] | None = None,
    max_cloud: float | None = None,
    overwrite: bool = False,
) -> SearchResult:
    """Write one JSON file for each match to `out`. That folder then works as an image, and is read where it lies."""
    collection = collection or _DEFAULT_COLLECTION
    collections = [name.strip() for name in collection.split(",")] if isinstance(collection, str) else list(collection)
    if max_cloud is not None and not 0 <= max_cloud <= 100:
        raise CropmapError(f"`max_cloud=` is a percentage from 0 to 100, not {max_cloud}.")
    area = _area(boundary)
    items = [
        item for item in _fetch(catalogue, collections, area, DateRange.parse(dates)) if _fits(item, area, max_cloud)
    ]
    if not items:
        clouds = "" if max_cloud is None else f" with at most {max_cloud:g}% cloud"
        raise CropmapError(f"{catalogue} has no item of {listing(collections)} for this area in {dates}{clouds}.")
    by_file = {re.sub(r"[^\w-]", "_", item["id"])[:_LONGEST_FILE_NAME] + ".json": item for item in items}
    folder = Path(out)
    earlier = [path.name for path in folder.glob("*.json") if b'"stac_version"' in path.read_bytes()]
    replaced = list({*by_file, *earlier})
    saved = []
    with run_folder(folder, Runner(), overwrite=overwrite, inputs=[boundary], replaced=replaced) as scratch:
        for name, item in by_file.items():
            (scratch / name).write_text(json.dumps(item, indent=1), "utf-8")
            day, _, _ = (item["properties"].get("datetime") or "").partition("T")
            saved.append(FoundItem(folder / name, day, item["properties"].get("eo:cloud_cover")))
    return SearchResult(folder, tuple(sorted(saved, key=lambda item: item.day)))


def _fits(item: dict[str, Any], area: shapely.Geometry, max_cloud: float | None) -> bool:
    """Not every server filters by cloud cover or by more than a box, so both are done here."""
    if max_cloud is not None and item["properties"].get("eo:cloud_cover", 0) > max_cloud:
        return False
    return not item.get("geometry") or shapely.geometry.shape(item["geometry"]).intersects(area)


def _area(boundary: ShapeSource) -> shapely.Geometry:
    shapes = read_boundary(boundary, crs=_DEGREES)
    if not shapes.crs:
        raise CropmapError(
            f"{shapes.name} has no coordinate system (is its .prj missing?). Assign the one that it was drawn in."
        )
    to_degrees = transformer(shapes.crs, _DEGREES)
    return shapely.union_all(
        shapely.make_valid(shapely.transform(shapes.geometries, to_degrees.transform, interleaved=False))
    )


def _fetch(
    catalogue: str, collections: Sequence[str], area: shapely.Geometry, dates: DateRange
) -> list[dict[str, Any]]:
    try:
        from pystac import STACError, STACTypeError
        from pystac_client import Client
        from pystac_client.exceptions import APIError
        from pystac_client.stac_api_io import StacApiIO
        from pystac_client.warnings import DoesNotConformTo
        from urllib3 import Retry
    except ImportError as error:
        raise CropmapError(
            '`search` needs the stac extra. In the cropmap folder, run: pip install ".[stac]"'
        ) from error
    retry = Retry(_RETRIES, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), allowed_methods=None)
    span = [".." if day in (date.min, date.max) else day.isoformat() for day in (dates.first, dates.last)]
    try:
        with warnings.catch_warnings(action="ignore"):
            client = Client.open(catalogue, stac_io=StacApiIO(max_retries=retry), timeout=_TIMEOUT)
            query = client.search(
                collections=list(collections),
                bbox=area.bounds,
                datetime="/".join(span),
                limit=_PAGE,
                max_items=MAX_ITEMS + 1,
            )
            items = list(query.items())
            for item in items:
                item.make_asset_hrefs_absolute()
    except (APIError, STACError, STACTypeError, DoesNotConformTo, OSError, ValueError, KeyError) as error:
        raise CropmapError(f"{catalogue} did not answer as a STAC API: {str(error)[:300]}") from error
    if len(items) > MAX_ITEMS:
        raise CropmapError(f"More than {MAX_ITEMS:,} items match. Search a smaller area or fewer dates.")
    return [item.to_dict(transform_hrefs=False) for item in items]
