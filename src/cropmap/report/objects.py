"""The report's section on objects: one excerpt of the scene with the outlines of each scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.mapping.model import Objects
from cropmap.mapping.preview import display_bands
from cropmap.objects.hierarchy import Segments
from cropmap.report import charts, pictures
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene

_SIDE = 256
_PLACES_TRIED = 24


def objects_content(scene: Scene, objects: Objects, levels: Sequence[Segments]) -> dict[str, Any]:
    window = _busiest_window(levels[-1], levels[len(levels) // 2].mean_size)
    imagery = pictures.stretched(scene.read(window, display_bands(scene.bands)))
    candidates = {candidate.scale: candidate for candidate in objects.candidates}
    return {
        "scale": objects.scale,
        "excerpt": window.shape,
        "levels": [
            (segments, candidates[segments.scale], pictures.outline_picture(imagery, segments.read(window)))
            for segments in levels
        ],
        "curves": [charts.curve_chart(curve) for curve in objects.curves if len(curve.x) > 1],
    }


def _busiest_window(segments: Segments, typical_size: float) -> Window:
    """Of a few places with data, the one with the most objects."""
    whole = segments.grid.window
    side = int(np.clip(8 * typical_size**0.5 // _SIDE * _SIDE, _SIDE, 4 * _SIDE))
    counts: dict[Window, int] = {}
    for tile in whole.scattered(side):
        window = Window(tile.bottom - side, tile.right - side, tile.bottom, tile.right).overlap(whole)
        ids: Array = segments.read(window)
        if ids.any():
            counts[window] = len(np.unique(ids[::2, ::2]))
        if len(counts) == _PLACES_TRIED:
            break
    return max(counts, key=counts.__getitem__)
