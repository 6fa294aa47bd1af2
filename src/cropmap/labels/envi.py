"""Reads ENVI's regions of interest, as it saves them in XML."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyproj
import shapely

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.labels.legend import class_name, hex_colour
from cropmap.labels.vectors import Shapes
from cropmap.scene.grid import Grid, in_map_units, transformer

_COLOUR = re.compile(r"([0-9]{1,3}), ?([0-9]{1,3}), ?([0-9]{1,3})")
_FAULTS = (ElementTree.ParseError, ValueError, LookupError, pyproj.exceptions.ProjError, shapely.GEOSException)


def read_envi_regions(path: Path, frame: Grid) -> Shapes:
    """Regions in pixel coordinates lie on `frame`. All take the coordinate system of the first."""
    names = []
    colours = {}
    placed_shapes = []
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag != "RegionsOfInterest":
            raise ValueError(f"it starts with <{root.tag[:40]}> and not <RegionsOfInterest>")
        for region in root.iter("Region"):
            name = class_name(region.get("name"))
            colour = _colour_of(region)
            for placed_shape in _shapes_of(region, frame):
                placed_shapes.append(placed_shape)
                names.append(name)
                if colour:
                    colours[name] = colour
        if not placed_shapes:
            raise ValueError("it has no shapes")
        _, first_crs = placed_shapes[0]
        geometries = np.array([_projected(shape, crs, first_crs) for shape, crs in placed_shapes], object)
    except _FAULTS as error:
        raise CropmapError(f"{path.name} cannot be read as ENVI regions of interest: {str(error)[:200]}.") from error
    return Shapes(path.name, geometries, columns={"class": np.array(names, object)}, crs=first_crs, colours=colours)


def _colour_of(region: ElementTree.Element) -> str | None:
    match = _COLOUR.fullmatch(region.get("color", ""))
    if not match:
        return None
    return hex_colour(min(int(level), 255) for level in match.groups())


def _shapes_of(region: ElementTree.Element, frame: Grid) -> list[tuple[shapely.Geometry, object]]:
    """Each shape of a region, with its coordinate system."""
    placed_shapes: list[tuple[shapely.Geometry, object]] = []
    for definition in region:
        if definition.tag != "GeometryDef":
            raise ValueError(
                f"'{region.get('name')}' is a {definition.tag}; export it from ENVI as a classification image"
            )
        elements = [element for element in definition if element.tag != "CoordSysStr"]
        shapes = np.array([shape for element in elements for shape in _geometries(element)], object)
        system = (definition.findtext("CoordSysStr") or "none").strip()
        if system.casefold() == "none":
            shapes = in_map_units(shapes, frame.transform)
            crs = frame.crs
        else:
            crs = pyproj.CRS(system)
        placed_shapes += [(shape, crs) for shape in shapes]
    return placed_shapes


def _geometries(element: ElementTree.Element) -> list[shapely.Geometry]:
    rings = [_coordinates(ring.text or "") for ring in element.iter("Coordinates")]
    if element.tag == "Point":
        return [shapely.Point(point) for ring in rings for point in ring]
    if element.tag == "LineString":
        return [shapely.LineString(ring) for ring in rings]
    if element.tag == "Polygon":
        return [shapely.Polygon(rings[0], rings[1:])]
    raise ValueError(f"it has a {element.tag}, where only polygons, lines and points can be read")


def _coordinates(text: str) -> Array:
    points = np.array(text.split(), float).reshape(-1, 2)
    if not (np.abs(points) < 1e12).all():
        raise ValueError("a coordinate is not a usable number")
    return points


def _projected(shape: shapely.Geometry, source_crs: object, target_crs: object) -> shapely.Geometry:
    if source_crs == target_crs:
        return shape
    return shapely.transform(shape, transformer(source_crs, target_crs).transform, interleaved=False)
