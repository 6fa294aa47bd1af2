"""What a photogrammetry program leaves in its folder, and which of it is the survey."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cropmap.errors import CropmapError, counted, listing
from cropmap.scene import bands
from cropmap.scene.raster import open_image, quiet_about_georeferencing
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
    *[
        "ndvi",
        "gndvi",
        "bndvi",
        "ndre",
        "rendvi",
        "ndwi",
        "lci",
        "osavi",
        "savi",
        "msavi",
        "evi",
        "vari",
        "tgi",
        "gli",
        "mcari",
        "sipi2",
        "ccci",
        "exg",
    ],
    *["hillshade", "gsddsm", "render", "thumbnail", "preview"],
}
_MOSAICS = ("multispectral", "photograph")
_FRAME = re.compile(r"(DJI|IMG)_\d{4}.*", re.IGNORECASE)


def project_files(folder: Path) -> list[Path]:
    """The mosaics and surface model in a program's own folders; none where this is no such project."""
    for surveys, surfaces in _PROJECTS.values():
        if found := next(filter(None, (_surveys(folder, pattern) for pattern in surveys)), None):
            # Pix4Dmapper can write each band twice, with and without transparency.
            found = [
                path
                for path in found
                if path.with_name(path.name.replace("_noalpha_", "_transparent_")) not in set(found) - {path}
            ]
            return found + next(filter(None, (sorted(folder.glob(pattern)) for pattern in surfaces)), [])
    return []


def _surveys(folder: Path, pattern: str) -> list[Path]:
    """Of the files that are told apart by their last word, only bands and whole mosaics."""
    found = sorted(folder.glob(pattern))
    by_band = [path for path in found if bands.wavelength(bands.named_in(path.stem) or "") or "group" in path.stem]
    return by_band if pattern.endswith("_*.tif") else found


def without_by_products(sources: Sequence[Source]) -> list[Source]:
    """Leaves out what lies beside the bands and was made from them: index maps, renderings and previews."""
    stems = {own.image: Path(own.image).stem for own in sources}
    # A word that every file has is the project's name, which may well be "NDVI trial".
    shared = set.intersection(*(set(bands.words_of(stem)) for stem in stems.values()))
    words = {image: set(bands.words_of(stem)) - shared for image, stem in stems.items()}
    indices = {image for image in stems if words[image] & _INDEX_WORDS}
    named = {image: None if image in indices else bands.named_in(stem) for image, stem in stems.items()}
    kinds = {image: _kind(image) for image in stems if not named[image]}
    optical = {image for image in stems if bands.wavelength(named[image] or "") or kinds.get(image) in _MOSAICS}
    surfaces = [own for own in sources if named[own.image] == bands.SURFACE]
    multispectral = {own.day for own in sources if named[own.image] == "red" or kinds.get(own.image) == "multispectral"}

    def is_by_product(own: Source) -> bool:
        kind = kinds.get(own.image)
        return (
            (own.image in indices and kind != "multispectral" and bool(optical - indices))
            or (kind == "photograph" and bool(multispectral) and (own.day in multispectral or not own.day))
            or (kind == "picture" and any(kinds.get(image) != "picture" for image in optical))
            or (bool(surfaces) and "dtm" in words[own.image])
            # The surfaces of several days would contradict each other.
            or (own in surfaces and len({other.day for other in surfaces}) > 1)
        )

    kept = [own for own in sources if not is_by_product(own)]
    if dropped := [Path(own.image).name for own in sources if own not in kept]:
        kept[:1] = [
            replace(own, note=f"Left out {listing(dropped)}, as no part of the survey. Name one to use it.")
            for own in kept[:1]
        ]
    return kept


def with_preset(source: Source) -> Source:
    is_pix4dfields = Path(source.image).name.casefold().endswith("orthomosaic.data.tif")
    return replace(source, sensor=SENSORS["pix4dfields"]) if is_pix4dfields else source


def refuse_raw_frames(sources: Sequence[Source]) -> None:
    frames = [own.image for own in sources if isinstance(own.image, str) and _FRAME.fullmatch(Path(own.image).name)]
    if len(frames) > 1:
        with quiet_about_georeferencing(), open_image(frames[0]) as first:
            if not first.crs:
                raise CropmapError(
                    f"{Path(frames[0]).name} and {counted(len(frames) - 1, 'other')} are single drone frames. "
                    "Stitch and calibrate them first, with OpenDroneMap, Pix4D, DJI Terra or Metashape, "
                    "and give that program's folder."
                )


def _kind(path: str) -> str:
    with quiet_about_georeferencing(), open_image(path) as file:
        if file.dtypes[0] != "uint8" or file.count not in (3, 4):
            return "multispectral" if file.count >= 4 else "other"
        if {"nir", "rededge"} & {bands.normalise(text or "") for text in file.descriptions}:
            return "multispectral"
        return "photograph" if file.crs else "picture"
