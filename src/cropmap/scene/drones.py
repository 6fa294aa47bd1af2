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
_FRAME = re.compile(r"(DJI|IMG)_\d{4}.*", re.IGNORECASE)


def project_files(folder: Path) -> list[Path]:
    """The mosaics and surface model in a program's own folders; none where this is no such project."""
    for surveys, surfaces in _PROJECTS.values():
        if found := next(filter(None, (sorted(folder.glob(pattern)) for pattern in surveys)), None):
            # Pix4Dmapper can write each band twice, with and without transparency.
            found = [
                path
                for path in found
                if path.with_name(path.name.replace("_noalpha_", "_transparent_")) not in set(found) - {path}
            ]
            return found + next(filter(None, (sorted(folder.glob(pattern)) for pattern in surfaces)), [])
    return []


def without_by_products(sources: Sequence[Source]) -> list[Source]:
    """Leaves out index maps and renderings that lie beside the bands which they were made from."""
    words = {id(own): set(bands.words_of(Path(own.image).stem)) for own in sources}
    named = {id(own): bands.named_in(Path(own.image).stem) for own in sources}
    kept = [own for own in sources if bands.wavelength(named[id(own)] or "") or not _is_index_map(own, words[id(own)])]
    if not any(named[id(own)] not in bands.HEIGHTS for own in kept):
        return list(sources)
    unnamed = {id(own): _kind(own) for own in kept if not named[id(own)]}
    if {"red", "green"} <= set(named.values()) or "multispectral" in unnamed.values():
        kept = [own for own in kept if unnamed.get(id(own)) != "photograph"]
    if bands.SURFACE in named.values():
        kept = [own for own in kept if "dtm" not in words[id(own)]]
    kept_names = {Path(own.image).name for own in kept}
    if dropped := [name for own in sources if (name := Path(own.image).name) not in kept_names]:
        kept[0] = replace(kept[0], note=f"Left out {listing(dropped)}: made from the other images. Name one to use it.")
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


def _is_index_map(source: Source, words: set[str]) -> bool:
    """A mosaic may well be named after the index that it was flown for."""
    return bool(words & _INDEX_WORDS) and _kind(source) != "multispectral"


def _kind(source: Source) -> str:
    with quiet_about_georeferencing(), open_image(source.image) as file:
        if file.dtypes[0] == "uint8" and file.count in (3, 4):
            described = [bands.normalise(text or "") for text in file.descriptions]
            return "multispectral" if {"nir", "rededge"} & set(described) else "photograph"
        return "multispectral" if file.count >= 4 else "other"
