"""The imagery, map and confidence as pictures to embed in the page."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from cropmap.arrays import Array
from cropmap.labels.legend import Legend, MapClass
from cropmap.mapping.preview import Preview

CONFIDENCE_COLOURS = ("#b2182b", "#f2a15f", "#f7f0c4", "#7db8d6", "#20518f")
UNFAMILIAR_COLOUR = "#e6239b"
_BACKDROP = 240
_OUTLINE = (255, 235, 0)
_OUTLINE_SIDE = 800


def imagery_picture(preview: Preview) -> str:
    return _embed(
        Image.fromarray(stretched(preview.imagery)), "jpeg", quality=85 if preview.values.size > 10**6 else 97
    )


def stretched(layers: Array) -> Array:
    """Three bands as (rows, columns, 3) bytes."""
    channels = []
    for layer in layers:
        sample = layer.ravel()[:: max(layer.size // 200_000, 1) | 1]
        sample = sample[~np.isnan(sample)]
        low, high = np.percentile(sample, [1, 99.5]).tolist() if sample.size else (0, 1)
        # A mild gamma lifts the dark vegetation that fills most scenes.
        levels = np.clip((layer - low) / ((high - low) or 1), 0, 1) ** np.float32(0.8) * 255
        channels.append(np.where(np.isnan(layer), _BACKDROP, levels).astype(np.uint8))
    return np.dstack(channels)


def outline_picture(imagery: Array, ids: Array) -> str:
    """Enlarged, so that the lines hide little of a pixel."""
    zoom = max(_OUTLINE_SIDE // max(ids.shape), 1)
    picture, ids = (array.repeat(zoom, axis=0).repeat(zoom, axis=1) for array in (imagery, ids))
    picture[:-1][ids[:-1] != ids[1:]] = _OUTLINE
    picture[:, :-1][ids[:, :-1] != ids[:, 1:]] = _OUTLINE
    return _embed(Image.fromarray(picture), "jpeg", quality=85, subsampling=0)


def map_picture(preview: Preview, legend: Legend) -> str:
    positions = np.zeros(max(entry.value for entry in legend) + 1, np.uint16)
    positions[[entry.value for entry in legend]] = np.arange(1, len(legend) + 1)
    return class_picture(positions[preview.values], legend)


def class_picture(positions: Array, legend: Sequence[MapClass]) -> str:
    """Positions count from 1, and 0 is no class."""
    return _indexed(positions, _channels([entry.colour for entry in legend]))


def plain_picture(imagery: Array) -> str:
    return _embed(Image.fromarray(imagery), "png")


def confidence_picture(preview: Preview) -> str:
    stops = _channels(list(CONFIDENCE_COLOURS))
    ramp = np.column_stack([np.interp(np.arange(10) + 0.5, np.linspace(0, 10, len(stops)), c) for c in stops.T])
    return _indexed(np.where(preview.values > 0, np.minimum(preview.confidence // 10, 9) + 1, 0), ramp)


def familiar_picture(preview: Preview) -> str:
    return _indexed(preview.familiar == 0, _channels([UNFAMILIAR_COLOUR]))


def _channels(colours: list[str]) -> Array:
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours])


def _indexed(positions: Array, colours: Array) -> str:
    """Position 0 is transparent, and the others count through `colours`."""
    palette = np.vstack([np.zeros(4), np.column_stack([colours, np.full(len(colours), 255)])]).astype(np.uint8)
    if len(palette) > 256:
        return _embed(Image.fromarray(palette[positions]), "png")
    picture = Image.fromarray(positions.astype(np.uint8))
    picture.putpalette(palette.tobytes(), "RGBA")
    return _embed(picture, "png", compress_level=3)


def _embed(picture: Image.Image, kind: str, **settings: int) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, kind, **settings)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
