"""Reads ENVI's regions of interest, as it saves them in XML."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyproj
import shapely

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.labels.legend import class_name
from cropmap.labels.vectors import Shapes
from cropmap.scene.grid import Grid, in_map_units


def read_envi_regions(path: Path, frame: Grid) -> Shapes:
    """Regions in pixel coordinates lie on `frame`."""
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag != "RegionsOfInterest":
            raise ValueError(f"it starts with <{root.tag[:40]}> and not <RegionsOfInterest>")
        found = [(region, *placed) for region in root.iter("Region") for placed in _shapes_of(region, frame)]
        if not found:
            raise ValueError("it has no shapes")
        crs = found[0][2]
        geometries = np.array([_projected(shape, own, crs) for _, shape, own in found], object)
    except (
        ElementTree.ParseError,
        ValueError,
        LookupError,
        pyproj.exceptions.ProjError,
        shapely.GEOSException,
    ) as error:
        raise CropmapError(f"{path.name} cannot be read as ENVI regions of interest: {str(error)[:200]}.") from error
    names = [class_name(region.get("name")) for region, _, _ in found]
    colours = {
        name: "#" + bytes(min(int(level), 255) for level in levels.groups()).hex()
        for name, (region, _, _) in zip(names, found, strict=True)
        if (levels := re.fullmatch(r"([0-9]{1,3}), ?([0-9]{1,3}), ?([0-9]{1,3})", region.get("color", "")))
    }
    return Shapes(path.name, geometries, {"class": np.array(names, object)}, crs, colours=colours)


def _shapes_of(region: ElementTree.Element, frame: Grid) -> list[tuple[shapely.Geometry, object]]:
    shapes: list[tuple[shapely.Geometry, object]] = []
    for definition in region:
        if definition.tag != "GeometryDef":
            raise ValueError(
                f"'{region.get('name')}' is a {definition.tag}; export it from ENVI as a classification image"
            )
        system = (definition.findtext("CoordSysStr") or "none").strip()
        own = np.array(
            [shape for element in definition if element.tag != "CoordSysStr" for shape in _geometries(element)], object
        )
        crs = None if system.casefold() == "none" else pyproj.CRS(system)
        shapes += [(shape, crs or frame.crs) for shape in (own if crs else in_map_units(own, frame.transform))]
    return shapes


def _geometries(element: ElementTree.Element) -> list[shapely.Geometry]:
    rings = [_coordinates(own.text or "") for own in element.iter("Coordinates")]
    if element.tag == "Point":
        return [shapely.Point(point) for ring in rings for point in ring]
    if element.tag == "LineString":
        return [shapely.LineString(ring) for ring in rings]
    if element.tag == "Polygon":
        return [shapely.Polygon(rings[0], rings[1:])]
    raise ValueError(f"it has a {element.tag}, where only polygons, lines and points can be read")


def _coordinates(text: str) -> Array:
    if not (np.abs(points := np.array(text.split(), float).reshape(-1, 2)) < 1e12).all():
        raise ValueError("a coordinate is not a usable number")
    return points


def _projected(shape: shapely.Geometry, own: object, wanted: object) -> shapely.Geometry:
    if own == wanted:
        return shape
    return shapely.transform(
        shape, pyproj.Transformer.from_crs(own, wanted, always_xy=True).transform, interleaved=False
    )
