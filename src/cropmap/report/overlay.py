"""A picture of the labels over the image, to see at a glance whether they fit."""

from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from cropmap.arrays import Array
from cropmap.labels.labels import Labels
from cropmap.labels.legend import Legend
from cropmap.outputs.preview import Preview
from cropmap.report.pictures import enlarged
from cropmap.scene.display import stretched
from cropmap.scene.grid import Window

_SMALLEST_SIDE = 900
_MOST_NAMED = 40
_LONGEST_NAME = 40
# Shapes are cut this far outside the picture, so that the cut does not show as a line.
_BEYOND = 9


def draw_labels(path: Path, preview: Preview, window: Window, labels: Labels | None) -> None:
    """`preview` shows `window` of the scene."""
    zoom = max(_SMALLEST_SIDE // max(preview.values.shape), 1)
    picture = Image.fromarray(enlarged(stretched(preview.imagery), zoom))
    if labels:
        text_size = max(picture.width // 60, 14)
        corner = window.left, window.top
        shapes = shapely.transform(labels.geometries, lambda points: (points - corner) * zoom / preview.step)
        _draw_outlines(picture, shapes, labels, text_size)
        picture = _with_legend(picture, labels.legend[:_MOST_NAMED], text_size)
    picture.save(path, "png", compress_level=1)


def _draw_outlines(picture: Image.Image, shapes: Array, labels: Labels, text_size: int) -> None:
    visible = shapely.clip_by_rect(shapes, -_BEYOND, -_BEYOND, picture.width + _BEYOND, picture.height + _BEYOND)
    parts, label_of_part = shapely.get_parts(visible, return_index=True)
    # What would be too small to see gets a ring.
    rings = shapely.buffer(shapely.centroid(parts), text_size / 4, quad_segs=4)
    parts = np.where(shapely.length(parts) < text_size, rings, parts)
    outlines = np.where(shapely.get_dimensions(parts) == 2, shapely.boundary(parts), parts)
    lines, part_of_line = shapely.get_parts(outlines, return_index=True)
    pen = ImageDraw.Draw(picture)
    for line, position in zip(lines, labels.classes[label_of_part[part_of_line]], strict=True):
        points = shapely.get_coordinates(line).ravel().tolist()
        pen.line(points, "white", width=text_size // 4 + 1)
        pen.line(points, labels.legend[position].colour, width=text_size // 8 + 1)


def _with_legend(imagery: Image.Image, legend: Legend, text_size: int) -> Image.Image:
    font = ImageFont.load_default(text_size)
    names = [map_class.name[:_LONGEST_NAME] for map_class in legend]
    legend_width = round(max(map(font.getlength, names))) + 3 * text_size
    size = imagery.width + legend_width, max(imagery.height, 2 * text_size * len(legend))
    picture = Image.new("RGB", size, "white")
    picture.paste(imagery)
    pen = ImageDraw.Draw(picture)
    left = imagery.width + text_size // 2
    for row, (map_class, name) in enumerate(zip(legend, names, strict=True)):
        top = (2 * row + 0.5) * text_size
        pen.rectangle((left, top, left + text_size, top + text_size), map_class.colour)
        pen.text((left + 1.5 * text_size, top), name, "black", font)
    return picture
