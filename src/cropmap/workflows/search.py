"""`search`: save the items of a STAC catalogue that match an area, dates and cloud cover."""

import json
import re
import warnings
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any, Unpack

import pyproj
import shapely

from cropmap.errors import CropmapError, listing
from cropmap.labels.vectors import ShapeSource
from cropmap.scene.dates import DateRange
from cropmap.workflows.imagery import read_boundary
from cropmap.workflows.options import SearchOptions, refuse_unknown
from cropmap.workflows.results import FoundItem, SearchResult
from cropmap.workflows.run_folder import Folder, run_folder

MAX_ITEMS = 5000
_DEFAULT_COLLECTION = "sentinel-2-l2a"
_PAGE = 100
_TIMEOUT = 60
_RETRIES = 4


def search(
    catalogue: str, *, boundary: ShapeSource, dates: str, out: Folder, **options: Unpack[SearchOptions]
) -> SearchResult:
    """Write one JSON file for each match to `out`. That folder then works as an image, and is read where it lies."""
    refuse_unknown(options, SearchOptions)
    given, cloudiest = options.get("collection") or _DEFAULT_COLLECTION, options.get("max_cloud")
    collections = [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)
    if cloudiest is not None and not 0 <= cloudiest <= 100:
        raise CropmapError(f"--max-cloud is a percentage from 0 to 100, not {cloudiest}.")
    area, wanted = _area(boundary), DateRange.parse(dates)
    # Not every server filters by cloud cover or by more than a box, so both are done here.
    items = [
        item
        for item in _fetch(catalogue, collections, area, wanted)
        if (cloudiest is None or item["properties"].get("eo:cloud_cover", 0) <= cloudiest)
        and (not item.get("geometry") or shapely.geometry.shape(item["geometry"]).intersects(area))
    ]
    if not items:
        clouds = "" if cloudiest is None else f" with at most {cloudiest:g}% cloud"
        raise CropmapError(f"{catalogue} has no item of {listing(collections)} for this area in {dates}{clouds}.")
    by_file = {re.sub(r"[^\w-]", "_", item["id"])[:200] + ".json": item for item in items}
    folder = Path(out)
    earlier = [path.name for path in folder.glob("*.json") if b'"stac_version"' in path.read_bytes()]
    with run_folder(folder, options.get("overwrite", False), [boundary], list({*by_file, *earlier})) as scratch:
        for name, item in by_file.items():
            (scratch / name).write_text(json.dumps(item, indent=1), "utf-8")
    found = (
        FoundItem(
            folder / name, (item["properties"].get("datetime") or "")[:10], item["properties"].get("eo:cloud_cover")
        )
        for name, item in by_file.items()
    )
    return SearchResult(folder, tuple(sorted(found, key=lambda item: item.day)))


def _area(boundary: ShapeSource) -> shapely.Geometry:
    shapes = read_boundary(boundary)
    if not shapes.crs:
        raise CropmapError(
            f"{shapes.name} has no coordinate system (is its .prj missing?). Assign the one that it was drawn in."
        )
    to_degrees = pyproj.Transformer.from_crs(shapes.crs, "EPSG:4326", always_xy=True)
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
