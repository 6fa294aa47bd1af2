"""A scene in words and as a small picture."""

import base64
import html
import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cropmap.arrays import Array
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Grid, describe_crs, describe_length

if TYPE_CHECKING:
    from PIL import Image

# The grey that shows where there is no data.
_BACKDROP = 240
# Percentiles hardly change beyond this many pixels.
_PIXELS_SAMPLED = 200_000
# A mild gamma lifts the dark vegetation that fills most scenes.
_GAMMA = np.float32(0.8)


def display_bands(bands: Sequence[str]) -> list[str]:
    """True colour, else colour infrared, else three bands spread over those there are."""
    periods = vocabulary.periods_of(bands)
    middle_period = periods[len(periods) // 2] if periods else ""
    available = vocabulary.in_period(bands, middle_period)
    for roles in (("red", "green", "blue"), ("nir", "red", "green")):
        serving = [vocabulary.find(role, list(available)) for role in roles]
        chosen = [available[band] for band in serving if band]
        if len(chosen) == 3:
            return chosen
    return [bands[0], bands[len(bands) // 2], bands[-1]]


def stretched(layers: Array) -> Array:
    """Three bands as (rows, columns, 3) bytes."""
    channels = []
    for layer in layers:
        # An odd step keeps the sample from falling on the same few columns.
        step = max(layer.size // _PIXELS_SAMPLED, 1) | 1
        sample = layer.ravel()[::step]
        sample = sample[~np.isnan(sample)]
        low, high = np.percentile(sample, [1, 99.5]).tolist() if sample.size else (0, 1)
        levels = np.clip((layer - low) / ((high - low) or 1), 0, 1) ** _GAMMA * 255
        channels.append(np.where(np.isnan(layer), _BACKDROP, levels).astype(np.uint8))
    return np.dstack(channels)


def thumbnail(scene: Any, longest_side: int = 600) -> Array:
    """A `Scene` as (rows, columns, 3) bytes. The type is not named here, because `Scene` uses this module."""
    window = scene.grid.window
    shown = display_bands(scene.bands)
    distinct = list(dict.fromkeys(shown))
    values = scene.read(window, distinct, zoom_out=math.ceil(max(window.shape) / longest_side))
    values[:, np.isnan(values).any(axis=0)] = np.nan
    return stretched(values[[distinct.index(band) for band in shown]])


def embedded_picture(image: "Image.Image", kind: str, **settings: int) -> str:
    """The picture as a data URL. `kind` is png or jpeg, and `settings` go to its encoder."""
    buffer = io.BytesIO()
    image.save(buffer, kind, **settings)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def describe_grid(grid: Grid) -> str:
    size = f"{grid.width:,} x {grid.height:,} pixels"
    if not grid.pixel_size:
        return f"{size}, not georeferenced"
    lengths = dict.fromkeys(map(describe_length, grid.pixel_size))
    return f"{size} of {' x '.join(lengths)}, {describe_crs(grid.crs)}"


def card(picture: Array | None, lines: Sequence[str]) -> str:
    """HTML for a notebook: a picture above some lines of plain text."""
    from PIL import Image

    parts = [f"<div>{html.escape(line)}</div>" for line in lines]
    if picture is not None:
        address = embedded_picture(Image.fromarray(picture), "jpeg", quality=85)
        parts.insert(0, f'<img src="{address}" alt="The imagery" style="max-width: 100%">')
    return f"<div>{''.join(parts)}</div>"
