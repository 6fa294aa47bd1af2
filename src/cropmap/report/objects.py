"""The report's section on objects, which shows one excerpt with the outlines of each scale; and `segment`'s report."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cropmap.model.scales import ChosenScale
from cropmap.report import charts, pictures
from cropmap.report.rendering import render
from cropmap.scene.display import describe_grid, display_bands, stretched
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene

if TYPE_CHECKING:
    from cropmap.objects.hierarchy import Segments

# The excerpt's side is a multiple of the first, up to the second, that holds about so many objects across.
_SMALLEST_SIDE = 256
_LARGEST_SIDE = 1024
_OBJECTS_ACROSS = 8
_PLACES_TRIED = 24


def objects_content(scene: Scene, scale: ChosenScale, levels: Sequence["Segments"]) -> dict[str, Any]:
    window = _busiest_window(levels[-1], typical_size=levels[len(levels) // 2].mean_size)
    imagery = stretched(scene.read(window, display_bands(scene.bands)))
    candidates = {candidate.scale: candidate for candidate in scale.candidates}
    return {
        "scale": scale.scale,
        "excerpt": window.shape,
        "levels": [
            (segments, candidates[segments.scale], pictures.outline_picture(imagery, segments.read(window)))
            for segments in levels
        ],
        "curves": [chart for chart, _ in charts.captioned_charts(scale.curves)],
    }


def write_segment_report(
    path: Path,
    scene: Scene,
    scale: ChosenScale,
    levels: Sequence["Segments"],
    written: Sequence["Segments"],
    notes: Sequence[str],
) -> None:
    render(
        path,
        "segments.html",
        files=[raster.name for raster in scene.rasters],
        credits=scene.credits,
        grid=describe_grid(scene.grid),
        segmenter=scale.segmenter,
        objects=objects_content(scene, scale, levels),
        nested=len(written) > 1,
        written=written,
        notes=notes,
    )


def _busiest_window(segments: "Segments", typical_size: float) -> Window:
    """Of a few places with data, the one with the most objects."""
    whole = segments.grid.window
    wanted_side = _OBJECTS_ACROSS * typical_size**0.5
    side = int(np.clip(wanted_side // _SMALLEST_SIDE * _SMALLEST_SIDE, _SMALLEST_SIDE, _LARGEST_SIDE))
    counts: dict[Window, int] = {}
    for tile in whole.scattered(side):
        window = Window(tile.bottom - side, tile.right - side, tile.bottom, tile.right).overlap(whole)
        ids = segments.read(window)
        if ids.any():
            counts[window] = len(np.unique(ids[::2, ::2]))
        if len(counts) == _PLACES_TRIED:
            break
    return max(counts, key=counts.__getitem__)
