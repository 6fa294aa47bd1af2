"""Reads LabelMe's JSON, whose shapes are in the pixels of the picture that they were drawn on."""

import base64
import io
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from cropmap.errors import CropmapError
from cropmap.labels.vectors import Shapes
from cropmap.scene.datasets import open_dataset
from cropmap.scene.frames import Frames
from cropmap.scene.grid import Grid, in_map_units

# The share by which a picture's proportions may differ from the image's.
_SHAPE_TOLERANCE = 0.01
# In pixels. A small PNG can unpack to more than memory holds.
_LARGEST_MASK = 2**27
_PICTURE_SUFFIXES = (".tif", ".tiff", ".jpg", ".jpeg", ".png")

Coordinate = Annotated[float, Field(ge=-1e9, le=1e9)]


class _Shape(BaseModel):
    label: str | int | None
    points: list[tuple[Coordinate, Coordinate]] = Field(min_length=1)
    shape_type: (
        Literal["polygon", "rectangle", "oriented_rectangle", "circle", "line", "linestrip", "point", "points", "mask"]
        | None
    ) = None
    group_id: int | str | None = None
    description: str | None = None
    mask: str | None = None


class _File(BaseModel):
    shapes: list[_Shape] = Field(min_length=1)
    imagePath: str = ""
    imageWidth: int = Field(gt=0, le=10**9)
    imageHeight: int = Field(gt=0, le=10**9)


def read_labelme(path: Path, content: Any, frames: Frames) -> Shapes:
    name = path.name
    try:
        file = _File.model_validate(content)
        geometries = np.array([_geometry(shape) for shape in file.shapes], object)
    except (ValueError, OSError, SyntaxError, Image.DecompressionBombError, shapely.GEOSException) as error:
        raise CropmapError(
            f"{name} is not a valid LabelMe file ({_cause(error)}). Save it again in LabelMe."
        ) from error

    picture = PureWindowsPath(file.imagePath)
    stem = picture.stem.casefold()
    placed_picture = None if stem in frames.pictures else _georeferenced(path.parent, picture)
    own_grid = frames.pictures.get(stem) or placed_picture
    if not own_grid and frames.has_turned_picture:
        raise CropmapError(
            f"{name} was drawn on a copy of a photograph that viewers show turned, so it may lie either way up. "
            "Draw on the photograph itself."
        )
    grid = own_grid or frames.whole
    scale_across = grid.width / file.imageWidth
    scale_down = grid.height / file.imageHeight
    # A reduced copy's sides are rounded to whole pixels.
    rounding = 1 / min(file.imageWidth, file.imageHeight)
    if abs(scale_across / scale_down - 1) > _SHAPE_TOLERANCE + rounding:
        raise CropmapError(
            f"{name} was drawn on a picture of {file.imageWidth} x {file.imageHeight} pixels, which has another shape "
            f"than the image of {grid.width} x {grid.height}. Draw on the whole image, or on a reduced copy of it."
        )
    columns = {
        "class": np.array([shape.label for shape in file.shapes], object),
        "group_id": np.array([shape.group_id for shape in file.shapes], object),
        "description": np.array([shape.description for shape in file.shapes], object),
    }
    picture_to_map = grid.transform @ Affine.scale(scale_across, scale_down)
    return Shapes(
        name, in_map_units(geometries, picture_to_map), columns, grid.crs, picture=None if placed_picture else stem
    )


def _georeferenced(folder: Path, picture: PureWindowsPath) -> Grid | None:
    """The grid of a picture that is still where LabelMe found it, and that knows its own place."""
    # LabelMe writes relative paths. Any other might lead to another computer.
    path = folder / picture.as_posix()
    if picture.anchor or path.suffix.lower() not in _PICTURE_SUFFIXES or not path.is_file():
        return None
    with open_dataset(str(path)) as dataset:
        return Grid(dataset.crs, dataset.transform, *dataset.shape) if dataset.crs else None


def _cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first_fault = error.errors()[0]
    place = ".".join(map(str, first_fault["loc"]))
    return f"{place}: {first_fault['msg']}"


def _geometry(shape: _Shape) -> shapely.Geometry:
    points = np.array(shape.points)
    kind = shape.shape_type or "polygon"
    if kind == "mask":
        left, top = points.min(axis=0).astype(int).tolist()
        return _mask(shape.mask or "", left, top)
    has_extent = np.ptp(points, axis=0).any()
    if kind in ("point", "points") or not has_extent:
        return shapely.union_all(shapely.points(points))
    if kind == "circle":
        radius = float(np.linalg.norm(points[1] - points[0]))
        return shapely.Point(points[0]).buffer(radius, quad_segs=32)
    if kind == "rectangle":
        return shapely.box(*points.min(axis=0), *points.max(axis=0))
    if kind.startswith("line") or len(points) < 3:
        return shapely.LineString(points)
    return shapely.Polygon(points)


def _mask(encoded: str, left: int, top: int) -> shapely.Geometry:
    picture = Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"])
    if picture.width * picture.height > _LARGEST_MASK:
        raise ValueError(f"a mask has more than {_LARGEST_MASK:,} pixels")
    inside = np.asarray(picture.convert("L")) > 0
    regions = rasterio.features.shapes(inside.view(np.uint8), inside, transform=Affine.translation(left, top))
    return shapely.union_all([shapely.geometry.shape(outline) for outline, _ in regions])
