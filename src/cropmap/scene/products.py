"""Satellite products as they are downloaded: Sentinel-2 SAFE and Landsat, unpacked or not."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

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
# Real metadata is far smaller, and an archive must not be able to fill the memory.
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
    return _product(
        str(folder), members, title=folder.name, metadata_name=metadata.name, metadata=metadata.read_bytes()
    )


def archive_products(path: Path) -> list[Source]:
    """Empty where the archive holds something else."""
    import tarfile
    import zipfile

    if RAW_RADAR.fullmatch(path.name):
        raise raw_radar_error(path.name)
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                return _in_archive(f"/vsizip/{path}", zipped.namelist(), zipped.open)
        with tarfile.open(path) as tarred:
            names = [member.name for member in tarred if member.isfile()]
            return _in_archive(f"/vsitar/{path}", names, tarred.extractfile)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise CropmapError(f"{path.name} is damaged or incomplete; download it again. ({error})") from error


def is_metadata(name: str) -> bool:
    return bool(SAFE_METADATA.fullmatch(name) or LANDSAT_METADATA.fullmatch(name)) and not name.startswith(".")


def _in_archive(root: str, names: Sequence[str], open_member: Callable[[str], Any]) -> list[Source]:
    paths = [PurePosixPath(name) for name in names]
    sources = []
    for name, path in zip(names, paths, strict=True):
        if is_metadata(path.name):
            members = [str(other.relative_to(path.parent)) for other in paths if other.is_relative_to(path.parent)]
            folder = "/".join([root, *path.parent.parts])
            metadata = open_member(name).read(_LARGEST_METADATA)
            sources += _product(
                folder, members, title=PurePosixPath(root).name, metadata_name=path.name, metadata=metadata
            )
    return sources


def _product(folder: str, members: Sequence[str], *, title: str, metadata_name: str, metadata: bytes) -> list[Source]:
    """`members` are the paths of the product's files within `folder`."""
    from xml.etree import ElementTree

    try:
        if landsat := LANDSAT_METADATA.fullmatch(metadata_name):
            sources = _landsat(folder, members, product=landsat[1], metadata=metadata.decode("latin-1"))
        else:
            sources = _safe(folder, members, list(ElementTree.fromstring(metadata).iter()))
    except (ElementTree.ParseError, KeyError, ValueError, ZeroDivisionError) as error:
        raise CropmapError(
            f"{metadata_name} of {title} is damaged or incomplete; download it again. ({error})"
        ) from error
    if not sources:
        raise CropmapError(f"{title} has its {metadata_name} but none of its images. Download or unpack it again.")
    return sources


def _safe(folder: str, members: Sequence[str], elements: Sequence[Any]) -> list[Source]:
    """`elements` are all those of the product's XML metadata."""
    texts = {element.tag: element.text or "" for element in elements}
    unit = float(texts.get("BOA_QUANTIFICATION_VALUE") or texts["QUANTIFICATION_VALUE"])
    offsets = {}
    for element in elements:
        if element.tag.endswith("_ADD_OFFSET"):
            code = _SENTINEL_2_ORDER[int(element.attrib["band_id"])]
            offsets[code] = float(element.text or 0)
    day = date_in(texts["PRODUCT_START_TIME"])
    sources = []
    for member in sorted(members):
        image = _SAFE_IMAGE.fullmatch(member)
        if not image or PurePosixPath(member).name.startswith("."):
            continue
        code = bands.normalise(image[1]) or ""
        sources.append(
            Source(
                f"{folder}/{member}",
                band=_SENTINEL_2.codes.get(code, code),
                day=day,
                sensor=_SENTINEL_2,
                reflectance=(1 / unit, offsets.get(code, 0) / unit),
                nodata=0,
            )
        )
    return sources


def _landsat(folder: str, members: Sequence[str], product: str, metadata: str) -> list[Source]:
    stated = dict(re.findall(r'(\w+) *= *"?([^"\r\n]*)', metadata))
    mission = stated["SPACECRAFT_ID"].strip()[-1]
    sensor = SENSORS["landsat-oli" if mission in "89" else "landsat-tm"]
    codes = {} if stated.get("SENSOR_ID") == "MSS" else sensor.codes
    day = date_in(stated["DATE_ACQUIRED"])
    sources = []
    for member in sorted(members):
        image = re.fullmatch(re.escape(product) + _LANDSAT_IMAGE, member, re.IGNORECASE)
        if not image:
            continue
        surface_prefix, number = image.groups()
        band = codes.get(f"b{number}", f"b{number}") if number else "qapixel"
        reflectance = _landsat_reflectance(stated, number, is_surface=bool(surface_prefix))
        note = None
        if not reflectance and bands.wavelength(band):
            note = f"{product} is used as digital numbers: its MTL file has no reflectance coefficients."
        sources.append(
            Source(
                f"{folder}/{member}",
                band=band,
                day=day,
                sensor=sensor,
                reflectance=reflectance,
                nodata=0 if number else None,
                note=note,
            )
        )
    return sources


def _landsat_reflectance(stated: dict[str, str], number: str | None, is_surface: bool) -> tuple[float, float] | None:
    """A band's scale and offset: fixed at the surface, and corrected for the sun's height at the top of the air."""
    if is_surface:
        level_2 = SENSORS["landsat-oli-l2"]
        return level_2.scale or 1, level_2.offset
    if f"REFLECTANCE_MULT_BAND_{number}" not in stated:
        return None
    sun = math.sin(math.radians(float(stated["SUN_ELEVATION"])))
    gain = float(stated[f"REFLECTANCE_MULT_BAND_{number}"])
    shift = float(stated[f"REFLECTANCE_ADD_BAND_{number}"])
    return gain / sun, shift / sun
