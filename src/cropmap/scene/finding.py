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

from cropmap.addresses import each_of, is_path, is_virtual, plain_path
from cropmap.errors import CropmapError
from cropmap.scene import bands, drones, products
from cropmap.scene.dates import date_in
from cropmap.scene.in_memory import is_array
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
# Deep enough for year, month and day, and shallow enough not to search a whole disk.
_DEEPEST_FOLDER = 3
_OUR_RASTERS = ("map.tif", "confidence.tif", "familiar.tif", "segments.tif")
# A folder with more is an archive of tiles, whose files are too many to open and tell apart.
_MOST_FILES_OF_A_SURVEY = 100
# These see the air rather than the ground, and the panchromatic band would set a finer grid for all the others.
_NOT_FOR_MAPPING = ("coastal", "watervapour", "cirrus", "pan")
_BY_PRODUCT = re.compile(
    r"_(TCI|AOT|WVP|PVI)(_\d\dm)?$|^MSK_|_(QA_RADSAT|QA_AEROSOL|CLOUD_QA|ATMOS_OPACITY|ST_\w+|[SV][AZ]A|BQA|ls_map|inc_map|thumb_\w+)$"
)
_ORBITS = {"asc": "ascending", "ascending": "ascending", "desc": "descending", "descending": "descending"}


def find_sources(images: Images) -> list[Source]:
    finder = _Finder()
    sources = [source for image in each_of(images) for source in finder.sources_of(image)]
    if not sources:
        raise CropmapError("No images were given. Name at least one file or folder.")
    # A shell pattern may name both a product and its files.
    unique = {_identity(source): source for source in sources}
    if len(unique) > MAX_FILES:
        raise CropmapError(f"The images are {len(unique):,} files; the limit is {MAX_FILES:,}.")
    return list(unique.values())


def _identity(source: Source) -> str | int:
    # Not resolved, because links with different names may stand for different bands or dates.
    return os.path.abspath(source.path) if source.path else id(source.image)  # noqa: PTH100


class _Finder:
    """Remembers the products that it has read, since each of their files may be named on its own."""

    def __init__(self) -> None:
        self._product = cache(products.folder_product)
        self._metadata_in = cache(_metadata_files)

    def sources_of(self, image: Image) -> list[Source]:
        if is_array(image):
            return [Source(image)]
        if not is_path(image):
            file_name = plain_path(str(getattr(image, "name", ""))).name
            return [Source(image, day=date_in(file_name))]
        address = os.fspath(image)
        path = plain_path(address) if is_virtual(address) else Path(address)
        if is_virtual(address):
            is_item = address.startswith("http") and (path.suffix == ".json" or path.parent.name == "items")
            if is_item:
                return _for_mapping(read_items(address, required=True))
            return [Source(address, day=date_in(path.name))]
        if path.is_dir():
            sources = self._in_folder(path, depth=0)
            if not sources:
                raise CropmapError(
                    f"The folder {image} holds no images ({', '.join(RASTER_SUFFIXES)}) or products. "
                    "Images in its subfolders count only if they have a date."
                )
            return sources
        contained = self._in_container(path, required=True) if path.exists() else []
        return contained or [self._file(envi_data_file(path) or path)]

    def _in_container(self, path: Path, required: bool) -> list[Source]:
        """Every source that a metadata file, an archive or an item lists; none for another kind of file."""
        if products.is_metadata(path.name):
            sources = self._product(path.resolve())
        elif path.name.lower().endswith(products.ARCHIVE_SUFFIXES):
            sources = products.archive_products(path)
            if required and not sources:
                raise CropmapError(
                    f"{path.name} holds no Sentinel-2 or Landsat product. Unpack it, and name its images."
                )
        elif path.suffix.lower() in (".json", ".geojson"):
            if not required and self._metadata_in(path.parent):
                # A product's own item points back to the catalogue, and its bands are here.
                return []
            sources = read_items(str(path), required)
        else:
            return []
        return _for_mapping(sources)

    def _in_folder(self, folder: Path, depth: int) -> list[Source]:
        if products.RAW_RADAR.fullmatch(folder.name):
            raise products.raw_radar_error(folder.name)
        if project := drones.project_files(folder):
            return _survey_among([self._file(path, dated_by_folder=False) for path in project], folder, depth)
        paths = _listed(folder)
        sources = []
        for path in filter(Path.is_file, paths):
            sources += self._in_container(path, required=False)
        if any(products.SAFE_METADATA.fullmatch(path.name) for path in paths):
            return sources
        if folder.suffix == ".SAFE":
            raise CropmapError(f"{folder.name} has no MTD_MSIL2A.xml or MTD_MSIL1C.xml. Download or unpack it again.")
        # An item's folder also holds its thumbnail and other assets, which it has had its say on.
        holds_an_item = any(Path(source.image).parent == folder for source in sources if source.name)
        images = _plain_images(folder, paths)
        plain = []
        for path in paths:
            if path.is_dir():
                # Only dated images are taken from below, so that a project's other folders do no harm.
                if depth < _DEEPEST_FOLDER and not _holds_a_run(path):
                    sources += [source for source in self._in_folder(path, depth + 1) if source.day]
            elif path in images:
                source = self._file(path, dated_by_folder=depth > 0 or not sources)
                if not holds_an_item or bands.named_in(path.stem) == bands.ELEVATION:
                    plain.append(source)
        return sources + _survey_among(plain, folder, depth)

    def _file(self, path: Path, dated_by_folder: bool = True) -> Source:
        resolved = path.resolve()
        if in_product := self._in_product(path, resolved):
            return in_product
        words = bands.words_of(f"{resolved.parent.name} {path.stem}")
        orbit = next((_ORBITS[word] for word in words if word in _ORBITS), None)
        source = Source(str(path), day=date_in(path.name), orbit=orbit)
        if dated_by_folder and not source.day:
            folder = resolved.parent
            is_pixel_size = re.fullmatch(r"R?\d\dm", folder.name)
            if is_pixel_size:
                folder = folder.parent
            if day := date_in(folder.name):
                source = replace(source, day=day, name=f"{folder.name}/{path.name}")
        return _with_earth_engine_properties(drones.with_preset(source), path.with_name("metadata.json"))

    def _in_product(self, path: Path, resolved: Path) -> Source | None:
        """A file keeps what its product says, even when it is named on its own."""
        safe_folders = [parent for parent in resolved.parents if parent.suffix == ".SAFE"]
        for folder in [resolved.parent, *safe_folders]:
            for metadata in self._metadata_in(folder):
                landsat = products.LANDSAT_METADATA.fullmatch(metadata.name)
                if landsat and not path.name.startswith(landsat[1]):
                    continue
                for source in self._product(metadata):
                    if Path(source.image) == resolved:
                        return source
        return None


def envi_data_file(path: Path) -> Path | None:
    """ENVI keeps its values beside a .hdr file, often without an extension. Either of the two may be named."""
    if path.suffix.lower() == ".hdr":
        candidates = [path.with_suffix(suffix) for suffix in ("", ".dat", ".img", ".bsq", ".bil", ".bip", ".raw")]
        return next(filter(Path.is_file, candidates), None)
    if not path.suffix and path.is_file() and path.with_suffix(".hdr").exists():
        return path
    return None


def _plain_images(folder: Path, paths: Sequence[Path]) -> set[Path]:
    """The rasters among a folder's paths that belong to no product, and that cropmap did not write."""
    landsat_matches = [products.LANDSAT_METADATA.fullmatch(path.name) for path in paths]
    landsat_products = tuple(match[1] for match in landsat_matches if match)
    our_rasters = _OUR_RASTERS if _holds_a_run(folder) else ()
    images = set()
    for path in paths:
        is_raster = path.suffix.lower() in RASTER_SUFFIXES or path == envi_data_file(path)
        is_of_product = _BY_PRODUCT.search(path.stem) or path.name.startswith(landsat_products)
        if is_raster and not is_of_product and path.name not in our_rasters:
            images.add(path)
    return images


def _survey_among(sources: list[Source], folder: Path, depth: int) -> list[Source]:
    """A folder's plain images without their by-products, dated by a subfolder's name where they have no date."""
    day = date_in(folder.name) if depth else None
    if day:
        dated = []
        for source in sources:
            path = Path(source.image)
            # This is one of several flights, whose surface models would contradict each other.
            if bands.named_in(path.stem) != bands.SURFACE:
                dated.append(source if source.day else replace(source, day=day, name=f"{folder.name}/{path.name}"))
        sources = dated
    if not 1 < len(sources) <= _MOST_FILES_OF_A_SURVEY:
        return sources
    return drones.without_by_products(sources)


def _holds_a_run(folder: Path) -> bool:
    return (folder / "report.html").exists()


def _metadata_files(folder: Path) -> list[Path]:
    return [path for path in _listed(folder) if products.is_metadata(path.name)]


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
