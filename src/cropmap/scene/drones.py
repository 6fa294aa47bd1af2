"""What a photogrammetry program leaves in its folder, and which of it is the survey."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cropmap.errors import CropmapError, counted, listing
from cropmap.scene import bands
from cropmap.scene.datasets import open_image
from cropmap.scene.sensors import SENSORS
from cropmap.scene.source import Source

# For each program, the places of its survey from best to least good, and those of its surface model.
_PROJECTS = {
    "OpenDroneMap": (["odm_orthophoto/odm_orthophoto.tif", "odm_orthophoto.tif"], ["odm_dem/dsm.tif", "dsm.tif"]),
    "Pix4Dmapper": (
        ["4_index/reflectance/*_reflectance_*.tif", "3_dsm_ortho/2_mosaic/*_mosaic_*.tif"],
        ["3_dsm_ortho/1_dsm/*_dsm.tif"],
    ),
    "DJI Terra": (["map/result_*.tif", "map/result.tif"], ["map/dsm.tif"]),
    "Pix4Dfields": (["*Orthomosaic.data.tif"], ["*Surface model.data.tif", "*DSM.data.tif"]),
}
_INDEX_WORDS = {
    *("ndvi", "gndvi", "bndvi", "ndre", "rendvi", "ndwi", "lci", "osavi", "savi"),
    *("msavi", "evi", "vari", "tgi", "gli", "mcari", "sipi2", "ccci", "exg"),
    *("hillshade", "gsddsm", "render", "thumbnail", "preview"),
}
_MOSAICS = ("multispectral", "photograph")
_FRAME = re.compile(r"(DJI|IMG)_\d{4}.*", re.IGNORECASE)


def project_files(folder: Path) -> list[Path]:
    """The mosaics and surface model in a program's own folders; none where this is no such project."""
    for survey_patterns, surface_patterns in _PROJECTS.values():
        for pattern in survey_patterns:
            if surveys := _surveys(folder, pattern):
                return _without_opaque_twins(surveys) + _first_matches(folder, surface_patterns)
    return []


def _surveys(folder: Path, pattern: str) -> list[Path]:
    """Of the files that are told apart by their last word, only bands and whole mosaics."""
    paths = sorted(folder.glob(pattern))
    if not pattern.endswith("_*.tif"):
        return paths
    return [path for path in paths if bands.wavelength(bands.named_in(path.stem) or "") or "group" in path.stem]


def _without_opaque_twins(paths: list[Path]) -> list[Path]:
    """Pix4Dmapper can write each band twice, with and without transparency."""
    kept = []
    for path in paths:
        transparent = path.with_name(path.name.replace("_noalpha_", "_transparent_"))
        if transparent == path or transparent not in paths:
            kept.append(path)
    return kept


def _first_matches(folder: Path, patterns: Sequence[str]) -> list[Path]:
    for pattern in patterns:
        if paths := sorted(folder.glob(pattern)):
            return paths
    return []


def without_by_products(sources: Sequence[Source]) -> list[Source]:
    """Leaves out what lies beside the bands and was made from them: index maps, renderings and previews."""
    by_products = _by_products(sources)
    kept = [source for source in sources if source not in by_products]
    if kept and by_products:
        names = listing(Path(source.image).name for source in by_products)
        kept[0] = replace(kept[0], note=f"Left out {names}, as no part of the survey. Name one to use it.")
    return kept


def _by_products(sources: Sequence[Source]) -> list[Source]:
    stems = {source.image: Path(source.image).stem for source in sources}
    all_words = {image: set(bands.words_of(stem)) for image, stem in stems.items()}
    # A word that every file has is the project's name, which may well be "NDVI trial".
    project_words = set.intersection(*all_words.values())
    words = {image: all_words[image] - project_words for image in stems}
    indices = {image for image in stems if words[image] & _INDEX_WORDS}
    band_of = {image: None if image in indices else bands.named_in(stem) for image, stem in stems.items()}
    kinds = {image: _kind(image) for image in stems if not band_of[image]}
    optical = {image for image in stems if bands.wavelength(band_of[image] or "") or kinds.get(image) in _MOSAICS}
    surfaces = [source for source in sources if band_of[source.image] == bands.SURFACE]
    multispectral_days = {
        source.day for source in sources if band_of[source.image] == "red" or kinds.get(source.image) == "multispectral"
    }

    def is_by_product(source: Source) -> bool:
        kind = kinds.get(source.image)
        if source.image in indices and kind != "multispectral" and optical - indices:
            return True
        if kind == "photograph" and multispectral_days and (source.day in multispectral_days or not source.day):
            return True
        if kind == "picture" and any(kinds.get(image) != "picture" for image in optical):
            return True
        if surfaces and "dtm" in words[source.image]:
            return True
        # The surfaces of several days would contradict each other.
        return source in surfaces and len({surface.day for surface in surfaces}) > 1

    return list(filter(is_by_product, sources))


def with_preset(source: Source) -> Source:
    is_pix4dfields = Path(source.image).name.casefold().endswith("orthomosaic.data.tif")
    return replace(source, sensor=SENSORS["pix4dfields"]) if is_pix4dfields else source


def refuse_raw_frames(sources: Sequence[Source]) -> None:
    frames = [source.path for source in sources if source.path and _FRAME.fullmatch(Path(source.path).name)]
    if len(frames) > 1:
        with open_image(frames[0]) as first:
            if not first.crs:
                raise CropmapError(
                    f"{Path(frames[0]).name} and {counted(len(frames) - 1, 'other')} are single drone frames. "
                    "Stitch and calibrate them first, with OpenDroneMap, Pix4D, DJI Terra or Metashape, "
                    "and give that program's folder."
                )


def _kind(path: str) -> str:
    """One of multispectral, photograph, picture (a photograph without georeferencing) and other."""
    with open_image(path) as file:
        if file.dtypes[0] != "uint8" or file.count not in (3, 4):
            return "multispectral" if file.count >= 4 else "other"
        if {"nir", "rededge"} & {bands.normalise(text or "") for text in file.descriptions}:
            return "multispectral"
        return "photograph" if file.crs else "picture"
