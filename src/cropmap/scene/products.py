"""Satellite products as they are downloaded: Sentinel-2 SAFE and Landsat, unpacked or not."""

import math
import re
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from cropmap.errors import CropmapError
from cropmap.scene import bands
from cropmap.scene.dates import date_in
from cropmap.scene.sensors import SENSORS
from cropmap.scene.source import Source

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz")
SAFE_METADATA = re.compile(r"MTD_MSIL(1C|2A)\.xml")
LANDSAT_METADATA = re.compile(r"(.+)_MTL\.txt", re.IGNORECASE)
RAW_RADAR = re.compile(r"S1[A-D]_(IW|EW|S\d)_(GRD|SLC).*\.(SAFE|zip)")

_SENTINEL_2 = SENSORS["sentinel-2"]
_SENTINEL_2_ORDER = ("b1", "b2", "b3", "b4", "b5", "b6", "b7", "b8", "b8a", "b9", "b10", "b11", "b12")
_SAFE_IMAGE = re.compile(r".*IMG_DATA/.*_(B\d[\dA]|SCL)(_\d\dm)?\.(jp2|tiff?)")
_LANDSAT_IMAGE = r"_(?:(SR_)?B(\d+)(?:_VCID_1)?|QA_PIXEL)\.tiff?"
_LARGEST_METADATA = 16 * 2**20


def raw_radar_error(name: str) -> CropmapError:
    return CropmapError(
        f"{name} is Sentinel-1 data that has not been calibrated. Calibrate and terrain-correct it first (in SNAP, or "
        "download an RTC product), so that it holds backscatter in dB or as linear power, and not a multiple of either."
    )


def folder_product(metadata: Path) -> list[Source]:
    folder = metadata.parent
    files = folder.glob("GRANULE/*/IMG_DATA/**/*") if SAFE_METADATA.fullmatch(metadata.name) else folder.iterdir()
    members = [file.relative_to(folder).as_posix() for file in files]
    return _product(str(folder), folder.name, metadata.name, metadata.read_bytes(), members)


def archive_products(path: Path) -> list[Source]:
    """Empty where the archive holds something else."""
    if RAW_RADAR.fullmatch(path.name):
        raise raw_radar_error(path.name)
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                return _in_archive(
                    f"/vsizip/{path}", zipped.namelist(), lambda n: zipped.open(n).read(_LARGEST_METADATA)
                )
        with tarfile.open(path) as tarred:
            names = [member.name for member in tarred if member.isfile()]
            return _in_archive(f"/vsitar/{path}", names, lambda n: tarred.extractfile(n).read(_LARGEST_METADATA))  # type: ignore[union-attr]
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise CropmapError(f"{path.name} is damaged or incomplete; download it again. ({error})") from error


def is_metadata(name: str) -> bool:
    return bool(SAFE_METADATA.fullmatch(name) or LANDSAT_METADATA.fullmatch(name)) and not name.startswith(".")


def _in_archive(root: str, names: Sequence[str], read: Callable[[str], bytes]) -> list[Source]:
    sources, paths = [], [PurePosixPath(name) for name in names]
    for name, path in zip(names, paths, strict=True):
        if is_metadata(path.name):
            members = [str(other.relative_to(path.parent)) for other in paths if other.is_relative_to(path.parent)]
            folder = "/".join([root, *path.parent.parts])
            sources += _product(folder, PurePosixPath(root).name, path.name, read(name), members)
    return sources


def _product(folder: str, title: str, metadata_name: str, metadata: bytes, members: Sequence[str]) -> list[Source]:
    try:
        if landsat := LANDSAT_METADATA.fullmatch(metadata_name):
            sources = _landsat(folder, landsat[1], metadata.decode("latin-1"), members)
        else:
            sources = _safe(folder, ElementTree.fromstring(metadata), members)
    except (ElementTree.ParseError, KeyError, ValueError, ZeroDivisionError) as error:
        raise CropmapError(
            f"{metadata_name} of {title} is damaged or incomplete; download it again. ({error})"
        ) from error
    if not sources:
        raise CropmapError(f"{title} has its {metadata_name} but none of its images. Download or unpack it again.")
    return sources


def _safe(folder: str, metadata: ElementTree.Element, members: Sequence[str]) -> list[Source]:
    def values(ending: str) -> list[ElementTree.Element]:
        return [element for element in metadata.iter() if element.tag.endswith(ending)]

    texts = {element.tag: element.text or "" for element in metadata.iter()}
    unit = float(texts.get("BOA_QUANTIFICATION_VALUE") or texts["QUANTIFICATION_VALUE"])
    offsets = {_SENTINEL_2_ORDER[int(e.attrib["band_id"])]: float(e.text or 0) for e in values("_ADD_OFFSET")}
    day, sources = date_in(texts["PRODUCT_START_TIME"]), []
    for member in sorted(members):
        if (found := _SAFE_IMAGE.fullmatch(member)) and not PurePosixPath(member).name.startswith("."):
            code = bands.normalise(found[1]) or ""
            reflectance = 1 / unit, offsets.get(code, 0) / unit
            band = _SENTINEL_2.codes.get(code, code)
            sources.append(Source(f"{folder}/{member}", "", band, day, _SENTINEL_2, reflectance, nodata=0))
    return sources


def _landsat(folder: str, product: str, metadata: str, members: Sequence[str]) -> list[Source]:
    entries = dict(re.findall(r'(\w+) *= *"?([^"\r\n]*)', metadata))
    sensor = SENSORS["landsat-oli" if entries["SPACECRAFT_ID"].strip()[-1] in "89" else "landsat-tm"]
    codes = {} if entries.get("SENSOR_ID") == "MSS" else sensor.codes
    day, sources = date_in(entries["DATE_ACQUIRED"]), []
    for member in sorted(members):
        if not (found := re.fullmatch(re.escape(product) + _LANDSAT_IMAGE, member, re.IGNORECASE)):
            continue
        surface, number = found.groups()
        band = codes.get(f"b{number}", f"b{number}") if number else "qapixel"
        reflectance, note = None, None
        if surface:
            level_2 = SENSORS["landsat-oli-l2"]
            reflectance = level_2.scale or 1, level_2.offset
        elif f"REFLECTANCE_MULT_BAND_{number}" in entries:
            sun = math.sin(math.radians(float(entries["SUN_ELEVATION"])))
            gain, shift = (float(entries[f"REFLECTANCE_{part}_BAND_{number}"]) / sun for part in ("MULT", "ADD"))
            reflectance = gain, shift
        elif bands.wavelength(band):
            note = f"{product} is used as digital numbers: its MTL file has no reflectance coefficients."
        sources.append(
            Source(f"{folder}/{member}", "", band, day, sensor, reflectance, False, 0 if number else None, None, note)
        )
    return sources
