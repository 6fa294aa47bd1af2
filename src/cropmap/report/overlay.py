"""A picture of the labels over the image, to see at a glance whether they fit."""

from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from cropmap.labels.labels import Labels
from cropmap.mapping.preview import Preview
from cropmap.report.pictures import stretched
from cropmap.scene.grid import Window

_SMALLEST_SIDE = 900
_MOST_NAMED = 40


def draw_labels(path: Path, preview: Preview, window: Window, labels: Labels | None) -> None:
    """`preview` shows `window` of the scene."""
    zoom = max(_SMALLEST_SIDE // max(preview.values.shape), 1)
    imagery = Image.fromarray(stretched(preview.imagery).repeat(zoom, axis=0).repeat(zoom, axis=1))
    size = max(imagery.width // 60, 14)
    legend = labels.legend[:_MOST_NAMED] if labels else ()
    font = ImageFont.load_default(size)
    margin = max((round(font.getlength(entry.name[:40])) + 3 * size for entry in legend), default=0)
    pen = ImageDraw.Draw(imagery)
    if labels:
        shapes = shapely.transform(labels.geometries, lambda xy: (xy - (window.left, window.top)) * zoom / preview.step)
        parts, owners = shapely.get_parts(
            shapely.clip_by_rect(shapes, -9, -9, imagery.width + 9, imagery.height + 9), return_index=True
        )
        # What would be too small to see gets a ring.
        parts = np.where(
            shapely.length(parts) < size, shapely.buffer(shapely.centroid(parts), size / 4, quad_segs=4), parts
        )
        lines, of_part = shapely.get_parts(
            np.where(shapely.get_dimensions(parts) == 2, shapely.boundary(parts), parts), return_index=True
        )
        for line, position in zip(lines, labels.classes[owners[of_part]], strict=True):
            for colour, width in (("white", size // 4 + 1), (labels.legend[position].colour, size // 8 + 1)):
                pen.line(shapely.get_coordinates(line).ravel().tolist(), colour, width)
    picture = Image.new("RGB", (imagery.width + margin, max(imagery.height, 2 * size * len(legend))), "white")
    picture.paste(imagery)
    pen = ImageDraw.Draw(picture)
    for row, entry in enumerate(legend):
        left, top = imagery.width + size // 2, (2 * row + 0.5) * size
        pen.rectangle((left, top, left + size, top + size), entry.colour)
        pen.text((left + 1.5 * size, top), entry.name[:40], "black", font)
    picture.save(path, "png", compress_level=1)
