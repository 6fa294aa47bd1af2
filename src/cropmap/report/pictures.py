"""The imagery, map and confidence as pictures to embed in a page."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from cropmap.arrays import Array
from cropmap.labels.legend import Legend
from cropmap.model.map import NO_VALUE, positions_of
from cropmap.outputs.preview import Preview
from cropmap.scene.display import embedded_picture, stretched

CONFIDENCE_COLOURS = ("#b2182b", "#f2a15f", "#f7f0c4", "#7db8d6", "#20518f")
UNFAMILIAR_COLOUR = "#e6239b"
_CONFIDENCE_STEPS = 10
_OUTLINE_COLOUR = (255, 235, 0)
_OUTLINE_SIDE = 800
_LARGEST_PALETTE = 256


def imagery_picture(preview: Preview) -> str:
    # A small picture is shown enlarged, and so would show its compression.
    quality = 85 if preview.values.size > 10**6 else 97
    return embedded_picture(Image.fromarray(stretched(preview.imagery)), "jpeg", quality=quality)


def outline_picture(imagery: Array, ids: Array) -> str:
    """Enlarged, so that the lines hide little of a pixel."""
    zoom = max(_OUTLINE_SIDE // max(ids.shape), 1)
    picture = enlarged(imagery, zoom)
    ids = enlarged(ids, zoom)
    picture[:-1][ids[:-1] != ids[1:]] = _OUTLINE_COLOUR
    picture[:, :-1][ids[:, :-1] != ids[:, 1:]] = _OUTLINE_COLOUR
    return embedded_picture(Image.fromarray(picture), "jpeg", quality=85, subsampling=0)


def enlarged(picture: Array, zoom: int) -> Array:
    return picture.repeat(zoom, axis=0).repeat(zoom, axis=1)


def map_picture(values: Array, legend: Legend) -> str:
    return class_picture(positions_of(values, legend), legend)


def class_picture(positions: Array, legend: Legend) -> str:
    """For positions in the legend, of which -1 is no class."""
    return _indexed(positions + 1, _channels([map_class.colour for map_class in legend]))


def plain_picture(imagery: Array) -> str:
    return embedded_picture(Image.fromarray(imagery), "png")


def confidence_picture(preview: Preview) -> str:
    stops = _channels(CONFIDENCE_COLOURS)
    middles = np.arange(_CONFIDENCE_STEPS) + 0.5
    places = np.linspace(0, _CONFIDENCE_STEPS, len(stops))
    ramp = np.column_stack([np.interp(middles, places, channel) for channel in stops.T])
    steps = np.minimum(preview.confidence // (100 // _CONFIDENCE_STEPS), _CONFIDENCE_STEPS - 1)
    return _indexed(np.where(preview.values == NO_VALUE, 0, steps + 1), ramp)


def familiar_picture(preview: Preview) -> str:
    return _indexed(preview.familiar == 0, _channels([UNFAMILIAR_COLOUR]))


def _channels(colours: Sequence[str]) -> Array:
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours])


def _indexed(indices: Array, colours: Array) -> str:
    """Index 0 is transparent, and the others count through `colours`."""
    opaque = np.column_stack([colours, np.full(len(colours), 255)])
    palette = np.vstack([np.zeros(4), opaque]).astype(np.uint8)
    if len(palette) > _LARGEST_PALETTE:
        return embedded_picture(Image.fromarray(palette[indices]), "png")
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(palette.tobytes(), "RGBA")
    return embedded_picture(picture, "png", compress_level=3)
