"""STAC items as sources. The files' own georeferencing is trusted over what an item says."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from cropmap.addresses import plain_path
from cropmap.errors import CropmapError
from cropmap.scene import bands
from cropmap.scene.dates import date_in
from cropmap.scene.sensors import SENSORS, Sensor
from cropmap.scene.source import Source

_USEFUL = {*bands.SPECTRUM, *bands.RADAR, *bands.QUALITY, bands.ELEVATION}
_FIRST_BASELINE_WITH_OFFSET = 4
# Keeps a wrong file or an endless answer from filling the memory.
_LARGEST_FILE = 256 * 2**20
_TIMEOUT_SECONDS = 60


def read_items(location: str, required: bool) -> list[Source]:
    """The sources of an item, or of a collection of items. Unless `required`, other JSON gives none."""
    name = plain_path(location).name
    try:
        text = _fetch(location)
        if not required and b'"stac_version"' not in text:
            return []
        content = json.loads(text)
        items = [item for item in content.get("features", [content]) if "assets" in item and "properties" in item]
        sources = [source for item in items for source in _item_sources(item, location)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise CropmapError(f"{name} cannot be read as a STAC item; download it again. ({error})") from error
    if required and not sources:
        raise CropmapError(f"{name} is not a STAC item with image assets.")
    return sources


def _fetch(location: str) -> bytes:
    if "://" not in location:
        with Path(location).open("rb") as file:
            return file.read(_LARGEST_FILE)
    from urllib.request import urlopen

    with urlopen(location, timeout=_TIMEOUT_SECONDS) as response:
        return response.read(_LARGEST_FILE)


def _item_sources(item: dict[str, Any], location: str) -> list[Source]:
    properties = item["properties"]
    day = date_in(properties.get("datetime") or properties.get("start_datetime") or "")
    sensor = _sensor(item)
    made_with_offset = float(properties.get("s2:processing_baseline") or 0) >= _FIRST_BASELINE_WITH_OFFSET
    sources = []
    for key, band in _chosen_assets(item, sensor).items():
        asset = item["assets"][key]
        stated = (asset.get("raster:bands") or [{}])[0]
        scale = stated.get("scale", asset.get("raster:scale"))
        offset = stated.get("offset", asset.get("raster:offset"))
        nodata = stated.get("nodata", asset.get("nodata"))
        if sensor is SENSORS["sentinel-2"]:
            made_with_offset = made_with_offset or bool(offset)
            still_has_offset = made_with_offset and not properties.get("earthsearch:boa_offset_applied")
            scale = 1e-4
            offset = -0.1 if still_has_offset else 0
        is_reflectance = scale and bands.wavelength(band or "")
        sources.append(
            Source(
                _resolved(asset["href"], location),
                name=f"{item['id']} {key}",
                band=band,
                day=day,
                sensor=sensor,
                reflectance=(float(scale), float(offset or 0)) if is_reflectance else None,
                doubtful_offset=made_with_offset,
                nodata=None if nodata is None else float(nodata),
                orbit=properties.get("sat:orbit_state"),
            )
        )
    return sources


def _chosen_assets(item: dict[str, Any], sensor: Sensor | None) -> dict[str, str | None]:
    """The keys of the assets to read, each with its band. Where no band is recognised, all images of data are read."""
    images = {key: asset for key, asset in item["assets"].items() if _is_image(asset["href"])}
    key_of_band: dict[str, str] = {}
    for key, asset in images.items():
        if band := _band(key, asset, sensor, item):
            key_of_band.setdefault(band, key)
    if "nir" not in key_of_band and "nir08" in key_of_band and sensor is not SENSORS["sentinel-2"]:
        key_of_band["nir"] = key_of_band.pop("nir08")
    if key_of_band:
        return {key: band for band, key in key_of_band.items()}
    return {key: None for key, asset in images.items() if "data" in asset.get("roles", ["data"])}


def _is_image(href: str) -> bool:
    without_query = href.split("?")[0]
    return without_query.lower().endswith((".tif", ".tiff", ".jp2"))


def _sensor(item: dict[str, Any]) -> Sensor | None:
    properties = item["properties"]
    platform = f"{properties.get('platform')} {properties.get('constellation')}".casefold()
    if "sentinel-2" in platform or re.match(r"S2[A-D]_", item["id"]):
        return SENSORS["sentinel-2"]
    if landsat := re.search(r"landsat.?(?P<mission>\d)", platform):
        return SENSORS["landsat-oli" if landsat["mission"] in "89" else "landsat-tm"]
    return None


def _band(key: str, asset: dict[str, Any], sensor: Sensor | None, item: dict[str, Any]) -> str | None:
    candidates = [bands.normalise(key), bands.named_in(key)]
    described = asset.get("eo:bands") or asset.get("bands") or [{}]
    if len(described) == 1:
        common_name = described[0].get("common_name") or described[0].get("eo:common_name")
        candidates.append(bands.normalise(common_name or ""))
    if key == "data" and re.search("dem|srtm", item.get("collection") or item["id"], re.IGNORECASE):
        candidates.append(bands.ELEVATION)
    codes = sensor.codes if sensor else {}
    for name in filter(None, candidates):
        band = codes.get(name, name)
        if band in _USEFUL:
            return band
    return None


def _resolved(href: str, location: str) -> str:
    if "://" in href or "://" in location:
        return urljoin(location, href)
    return str(Path(location).parent / href)
