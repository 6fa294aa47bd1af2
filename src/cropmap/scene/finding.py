"""From what the user named, files, folders, products and STAC items, to sources."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from cropmap.errors import CropmapError
from cropmap.scene import bands, drones, products
from cropmap.scene.dates import date_in
from cropmap.scene.source import Image, Source
from cropmap.scene.stac import read_items

Images = Image | Sequence[Image]

RASTER_SUFFIXES = (
    ".tif",
    ".tiff",
    ".jp2",
    ".img",
    ".vrt",
    ".png",
    ".jpg",
    ".jpeg",
    ".bsq",
    ".bil",
    ".bip",
    ".dat",
    ".hgt",
)
MAX_FILES = 20_000
_DEEPEST_FOLDER = 3
_OUR_RASTERS = ("map.tif", "confidence.tif", "familiar.tif", "segments.tif")
_MOST_FILES_OF_A_SURVEY = 100
# These see the air rather than the ground, and the panchromatic band would set a finer grid for all the others.
_NOT_FOR_MAPPING = ("coastal", "watervapour", "cirrus", "pan")
_BY_PRODUCT = re.compile(
    r"_(TCI|AOT|WVP|PVI)(_\d\dm)?$|^MSK_|_(QA_RADSAT|QA_AEROSOL|CLOUD_QA|ATMOS_OPACITY|ST_\w+|[SV][AZ]A|BQA|ls_map|inc_map|thumb_\w+)$"
)
_ORBITS = {"asc": "ascending", "ascending": "ascending", "desc": "descending", "descending": "descending"}


def find_sources(images: Images) -> list[Source]:
    finder = _Finder()
    sources = [
        source for image in (images if isinstance(images, list | tuple) else [images]) for source in finder.of(image)
    ]
    if not sources:
        raise CropmapError("No images were given. Name at least one file or folder.")
    # A shell pattern may name both a product and its files.
    unique = {os.path.abspath(s.image) if isinstance(s.image, str) else id(s.image): s for s in sources}  # noqa: PTH100
    if len(unique) > MAX_FILES:
        raise CropmapError(f"The images are {len(unique):,} files; the limit is {MAX_FILES:,}.")
    return list(unique.values())


class _Finder:
    def __init__(self) -> None:
        self._product = cache(products.folder_product)
        self._metadata_in = cache(lambda folder: [path for path in _listed(folder) if products.is_metadata(path.name)])

    def of(self, image: Image) -> list[Source]:
        if not isinstance(image, str | os.PathLike):
            return [
                Source(image, day=None if hasattr(image, "dims") else date_in(Path(getattr(image, "name", "")).name))
            ]
        text, path = os.fspath(image), Path(image)
        if "://" in text or text.startswith("/vsi"):
            is_item = text.startswith("http") and (path.suffix == ".json" or path.parent.name == "items")
            return _for_mapping(read_items(text, required=True)) if is_item else [Source(text, day=date_in(path.name))]
        if path.is_dir():
            if not (sources := self._in_folder(path, 0)):
                raise CropmapError(
                    f"The folder {image} holds no images ({', '.join(RASTER_SUFFIXES)}) or products. "
                    "Images in its subfolders count only if they have a date."
                )
            return sources
        return (self._in_container(path, required=True) if path.exists() else None) or [
            self._file(envi_data_file(path) or path)
        ]

    def _in_container(self, path: Path, required: bool) -> list[Source] | None:
        """Every source that a metadata file, an archive or an item lists; None for another kind of file."""
        if products.is_metadata(path.name):
            sources = self._product(path.resolve())
        elif path.name.lower().endswith(products.ARCHIVE_SUFFIXES):
            if not (sources := products.archive_products(path)) and required:
                raise CropmapError(
                    f"{path.name} holds no Sentinel-2 or Landsat product. Unpack it, and name its images."
                )
        elif path.suffix.lower() in (".json", ".geojson"):
            if not required and any(products.is_metadata(other.name) for other in self._metadata_in(path.parent)):
                # A product's own item points back to the catalogue, and its bands are here.
                return None
            sources = read_items(str(path), required)
        else:
            return None
        return _for_mapping(sources)

    def _in_folder(self, folder: Path, depth: int) -> list[Source]:
        if products.RAW_RADAR.fullmatch(folder.name):
            raise products.raw_radar_error(folder.name)
        if project := drones.project_files(folder):
            return self._without_by_products(
                [self._file(path, dated_by_folder=False) for path in project], folder, depth
            )
        paths = _listed(folder)
        sources = [source for path in paths if path.is_file() for source in self._in_container(path, False) or ()]
        if any(products.SAFE_METADATA.fullmatch(path.name) for path in paths):
            return sources
        if folder.suffix == ".SAFE":
            raise CropmapError(f"{folder.name} has no MTD_MSIL2A.xml or MTD_MSIL1C.xml. Download or unpack it again.")
        # An item's folder also holds its thumbnail and other assets, which it has had its say on.
        itemised = any(Path(source.image).parent == folder for source in sources if source.name)
        landsat = tuple(found[1] for path in paths if (found := products.LANDSAT_METADATA.fullmatch(path.name)))
        plain, holds_a_run = [], (folder / "report.html").exists()
        for path in paths:
            if path.is_dir():
                # Only dated images are taken from below, so that a project's other folders do no harm.
                if depth < _DEEPEST_FOLDER and not (path / "report.html").exists():
                    sources += [source for source in self._in_folder(path, depth + 1) if source.day]
            elif (path.suffix.lower() in RASTER_SUFFIXES or path == envi_data_file(path)) and not (
                _BY_PRODUCT.search(path.stem)
                or path.name.startswith(landsat)
                or (holds_a_run and path.name in _OUR_RASTERS)
            ):
                source = self._file(path, dated_by_folder=depth > 0 or not sources)
                plain += [source] if not itemised or bands.named_in(path.stem) == bands.ELEVATION else []
        return sources + self._without_by_products(plain, folder, depth)

    def _without_by_products(self, sources: list[Source], folder: Path, depth: int) -> list[Source]:
        if depth and (day := date_in(folder.name)):
            # One of several flights, whose surface models would contradict each other.
            flown = (own for own in sources if bands.named_in(Path(own.image).stem) != bands.SURFACE)
            sources = [
                own if own.day else replace(own, day=day, name=f"{folder.name}/{Path(own.image).name}") for own in flown
            ]
        if not 1 < len(sources) <= _MOST_FILES_OF_A_SURVEY:
            return sources
        return drones.without_by_products(sources)

    def _file(self, path: Path, dated_by_folder: bool = True) -> Source:
        """A file keeps what its product says, even when it is named on its own."""
        resolved = path.resolve()
        for folder in [resolved.parent, *(parent for parent in resolved.parents if parent.suffix == ".SAFE")]:
            for metadata in self._metadata_in(folder):
                if (landsat := products.LANDSAT_METADATA.fullmatch(metadata.name)) and not path.name.startswith(
                    landsat[1]
                ):
                    continue
                for source in self._product(metadata):
                    if Path(source.image) == resolved:
                        return source
        words = bands.words_of(f"{resolved.parent.name} {path.stem}")
        source = Source(str(path), day=date_in(path.name), orbit=next(filter(None, map(_ORBITS.get, words)), None))
        folder = resolved.parents[bool(re.fullmatch(r"R?\d\dm", resolved.parent.name))]
        if not source.day and dated_by_folder and (day := date_in(folder.name)):
            source = replace(source, day=day, name=f"{folder.name}/{path.name}")
        return _with_earth_engine_properties(drones.with_preset(source), path.with_name("metadata.json"))


def envi_data_file(path: Path) -> Path | None:
    """ENVI keeps its values beside a .hdr file, often without an extension. Either of the two may be named."""
    if path.suffix.lower() != ".hdr":
        return path if not path.suffix and path.is_file() and path.with_suffix(".hdr").exists() else None
    candidates = [path.with_suffix(suffix) for suffix in ("", ".dat", ".img", ".bsq", ".bil", ".bip", ".raw")]
    return next((own for own in candidates if own.is_file()), None)


def _listed(folder: Path) -> list[Path]:
    paths = [path for path in folder.glob("*") if not path.name.startswith(".")]
    return sorted(paths, key=lambda path: bands.natural_key(path.name))


def _for_mapping(sources: list[Source]) -> list[Source]:
    return [source for source in sources if source.band not in _NOT_FOR_MAPPING]


def _with_earth_engine_properties(source: Source, path: Path) -> Source:
    with suppress(OSError, ValueError, KeyError, TypeError):
        properties = json.loads(path.read_bytes())
        day = datetime.fromtimestamp(properties["system:time_start"] / 1000, UTC).date()
        orbit = _ORBITS.get(str(properties.get("orbitProperties_pass")).casefold())
        return replace(source, day=source.day or day, orbit=orbit or source.orbit)
    return source
