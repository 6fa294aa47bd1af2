"""STAC items as sources. The files' own georeferencing is trusted over what an item says."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import urljoin
from urllib.request import urlopen

from cropmap.errors import CropmapError
from cropmap.scene import bands
from cropmap.scene.dates import date_in
from cropmap.scene.sensors import SENSORS, Sensor
from cropmap.scene.source import Source

_USEFUL = {*bands.SPECTRUM, *bands.RADAR, *bands.QUALITY, bands.ELEVATION}
_FIRST_BASELINE_WITH_OFFSET = 4
_LARGEST_FILE = 256 * 2**20
_TIMEOUT = 60


def read_items(location: str, required: bool) -> list[Source]:
    """The sources of an item, or of a collection of items. Unless `required`, other JSON gives none."""
    name, text = Path(location).name, b""
    try:
        with urlopen(location, timeout=_TIMEOUT) if "://" in location else Path(location).open("rb") as file:
            text = file.read(_LARGEST_FILE)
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


def _item_sources(item: dict[str, Any], location: str) -> list[Source]:
    properties = item["properties"]
    day = date_in(properties.get("datetime") or properties.get("start_datetime") or "")
    sensor = _sensor(item)
    images = {
        key: asset
        for key, asset in item["assets"].items()
        if re.search(r"\.(tiff?|jp2)$", asset["href"].split("?")[0], re.I)
    }
    named: dict[str, tuple[str, dict[str, Any]]] = {}
    for key, asset in images.items():
        if band := _band(key, asset, sensor, item):
            named.setdefault(band, (key, asset))
    if "nir" not in named and "nir08" in named and sensor is not SENSORS["sentinel-2"]:
        named["nir"] = named.pop("nir08")
    chosen: list[tuple[str | None, tuple[str, dict[str, Any]]]] = [*named.items()] or [
        (None, entry) for entry in images.items() if "data" in entry[1].get("roles", ["data"])
    ]
    with_offset = float(properties.get("s2:processing_baseline") or 0) >= _FIRST_BASELINE_WITH_OFFSET
    sources = []
    for band, (key, asset) in chosen:
        stated = (asset.get("raster:bands") or [{}])[0]
        scale, offset = (stated.get(word, asset.get(f"raster:{word}")) for word in ("scale", "offset"))
        if sensor is SENSORS["sentinel-2"]:
            with_offset = with_offset or bool(offset)
            scale, offset = 1e-4, -0.1 * (with_offset and not properties.get("earthsearch:boa_offset_applied"))
        nodata = stated.get("nodata", asset.get("nodata"))
        sources.append(
            Source(
                _resolved(asset["href"], location),
                name=f"{item['id']} {key}",
                band=band,
                day=day,
                sensor=sensor,
                reflectance=(float(scale), float(offset or 0)) if scale and bands.wavelength(band or "") else None,
                doubtful_offset=with_offset,
                nodata=None if nodata is None else float(nodata),
                orbit=properties.get("sat:orbit_state"),
            )
        )
    return sources


def _sensor(item: dict[str, Any]) -> Sensor | None:
    platform = f"{item['properties'].get('platform')} {item['properties'].get('constellation')}".casefold()
    if "sentinel-2" in platform or re.match(r"S2[A-D]_", item["id"]):
        return SENSORS["sentinel-2"]
    found = re.search(r"landsat.?(\d)", platform)
    return SENSORS["landsat-oli" if found[1] in "89" else "landsat-tm"] if found else None


def _band(key: str, asset: dict[str, Any], sensor: Sensor | None, item: dict[str, Any]) -> str | None:
    described = asset.get("eo:bands") or asset.get("bands") or [{}]
    common = described[0].get("common_name") or described[0].get("eo:common_name") if len(described) == 1 else None
    terrain = key == "data" and re.search("dem|srtm", item.get("collection") or item["id"], re.I)
    for name in (bands.normalise(key), bands.named_in(key), bands.normalise(common or ""), terrain and bands.ELEVATION):
        if (band := (sensor.codes if sensor else {}).get(name or "", name)) in _USEFUL:
            return str(band)
    return None


def _resolved(href: str, location: str) -> str:
    if "://" in href or "://" in location:
        return urljoin(location, href)
    return str(Path(location).parent / href)
