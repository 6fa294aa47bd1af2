"""From a recipe's settings to a segmented scene: at the scales given, for an object size, or at a shortlist."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cropmap.errors import CropmapError
from cropmap.objects.hierarchy import Segments, build_hierarchy
from cropmap.objects.segmenter import Segmentation, Segmenter
from cropmap.objects.survey import Survey
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import tile_side
from cropmap.tiles.runner import Runner
from cropmap.validation.curves import Curve

_SURVEY_PIXELS = 2**20
# The scales around a survey's estimate that one run covers.
_SEARCH_FACTOR = 1.25
_SEARCH_RUNS = 4


@dataclass(frozen=True)
class Levels:
    segmenter: Segmenter
    ceiling: float
    """The scale up to which the hierarchy was merged."""
    segments: list[Segments]
    """Nested, from fine to coarse."""
    scores: list[float]
    """Johnson's score of each level, where they were shortlisted."""
    curves: list[Curve]

    @property
    def best_without_labels(self) -> int:
        """Ties go to the middle."""
        middle = (len(self.segments) - 1) // 2
        return max(range(len(self.scores)), key=lambda n: (self.scores[n], -abs(n - middle)), default=middle)


def segment_scene(scene: Scene, settings: Segmentation, scratch: Path, runner: Runner) -> Levels:
    if settings.scale and settings.object_size:
        raise CropmapError("--segment-scale and --object-size both set the size of objects. Give only one.")
    segmenter = Segmenter.for_scene(scene, settings)
    if settings.object_size:
        return _for_size(scene, segmenter, settings.object_size, scratch, runner)
    scales, scores, curves = sorted(set(settings.scale)), [], []
    if not scales:
        survey = Survey(scene, segmenter, tile_side(len(scene.bands)), _survey_pixels(scene), runner)
        shortlist = survey.shortlist()
        scales, scores, curves = shortlist.scales, survey.johnson_scores(shortlist.scales).tolist(), shortlist.curves
    hierarchy = build_hierarchy(scene, segmenter, scales[0], scales[-1], scratch, runner)
    return Levels(segmenter, scales[-1], [Segments(hierarchy, scale) for scale in scales], scores, curves)


def _survey_pixels(scene: Scene) -> int:
    return _SURVEY_PIXELS * 16 // max(len(scene.bands), 16)


def _for_size(scene: Scene, segmenter: Segmenter, size: int, scratch: Path, runner: Runner) -> Levels:
    """A sample gives the scale roughly. The whole scene, merged a little past that, gives it exactly."""
    side = min(128 if size < 300 else 256 if size < 5000 else 512, tile_side(len(scene.bands)))
    pixels = min(max(scene.grid.window.size // 16, 4 * side**2), 2 * _survey_pixels(scene))
    estimate = Survey(scene, segmenter, side, pixels, runner).scale_for(size)
    for _ in range(_SEARCH_RUNS):
        scales = np.unique([float(f"{scale:.3g}") for scale in estimate * _SEARCH_FACTOR ** np.linspace(-1, 1, 201)])
        hierarchy = build_hierarchy(scene, segmenter, scales[0], scales[-1], scratch, runner)
        counts = hierarchy.counts(scales)
        misses = np.log(counts / max(hierarchy.pixels / size, 1))
        best = int(np.abs(misses).argmin())
        if misses[0] >= 0 >= misses[-1] or abs(misses[best]) < 0.03:
            break
        # Sizes grow with about the square of the scale.
        estimate = scales[0 if misses[0] < 0 else -1] * np.exp(np.clip(misses[best] / 2, -2, 2))
    return Levels(segmenter, float(scales[-1]), [Segments(hierarchy, float(scales[best]))], [], [])
