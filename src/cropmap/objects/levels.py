"""From a recipe's settings to a segmented scene: at the scales given, for an object size, or at a shortlist."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.objects.hierarchy import Segments, build_hierarchy
from cropmap.objects.segmenter import Segmenter
from cropmap.objects.survey import Survey
from cropmap.recipes.segmentation import Segmentation
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import tile_side
from cropmap.tiles.runner import Runner
from cropmap.validation.curves import Curve

# For a scene of up to 16 bands. With more bands, a survey takes fewer pixels.
_SURVEY_PIXELS = 2**20
# The scales around a survey's estimate that one run covers.
_SEARCH_FACTOR = 1.25
# Each run segments the whole scene, so the search gives up after so many.
_SEARCH_RUNS = 4
# A mean size that is off by this share is near enough.
_SIZE_TOLERANCE = 0.03


@dataclass(frozen=True)
class Levels:
    """A scene segmented at one scale or several, with the evidence for those scales."""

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
        """The position of the level with the highest score. Ties go to the middle."""
        middle = (len(self.segments) - 1) // 2
        if not self.scores:
            return middle
        return max(range(len(self.scores)), key=lambda level: (self.scores[level], -abs(level - middle)))


def segment_scene(scene: Scene, settings: Segmentation, scratch: Path, runner: Runner) -> Levels:
    if settings.scale and settings.object_size:
        raise CropmapError("`segment_scale=` and `object_size=` both set the size of objects. Give only one.")
    segmenter = Segmenter.for_scene(scene, settings)
    if settings.object_size:
        return _for_size(scene, segmenter, settings.object_size, scratch, runner)
    scales = sorted(set(settings.scale))
    scores = []
    curves = []
    if not scales:
        survey = Survey(scene, segmenter, side=tile_side(len(scene.bands)), pixels=_survey_pixels(scene), runner=runner)
        shortlist = survey.shortlist()
        scales = shortlist.scales
        scores = survey.johnson_scores(scales).tolist()
        curves = shortlist.curves
    hierarchy = build_hierarchy(scene, segmenter, finest=scales[0], coarsest=scales[-1], scratch=scratch, runner=runner)
    segments = [Segments(hierarchy, scale) for scale in scales]
    return Levels(segmenter=segmenter, ceiling=scales[-1], segments=segments, scores=scores, curves=curves)


def _survey_pixels(scene: Scene) -> int:
    return _SURVEY_PIXELS * 16 // max(len(scene.bands), 16)


def _for_size(scene: Scene, segmenter: Segmenter, size: int, scratch: Path, runner: Runner) -> Levels:
    """A sample gives the scale roughly. The whole scene, merged a little past that, gives it exactly."""
    side = min(_survey_side(size), tile_side(len(scene.bands)))
    pixels = min(max(scene.grid.window.size // 16, 4 * side**2), 2 * _survey_pixels(scene))
    estimate = Survey(scene, segmenter, side=side, pixels=pixels, runner=runner).scale_for(size)
    for _ in range(_SEARCH_RUNS):
        scales = _scales_around(estimate)
        hierarchy = build_hierarchy(
            scene, segmenter, finest=scales[0], coarsest=scales[-1], scratch=scratch, runner=runner
        )
        wanted_count = max(hierarchy.pixels / size, 1)
        # Above 0 where a scale gives too many objects.
        misses = np.log(hierarchy.counts(scales) / wanted_count)
        best = int(np.abs(misses).argmin())
        is_bracketed = misses[0] >= 0 >= misses[-1]
        if is_bracketed or abs(misses[best]) < _SIZE_TOLERANCE:
            break
        nearest_end = scales[0] if misses[0] < 0 else scales[-1]
        # Sizes grow with about the square of the scale.
        estimate = nearest_end * np.exp(np.clip(misses[best] / 2, -2, 2))
    segments = [Segments(hierarchy, float(scales[best]))]
    return Levels(segmenter=segmenter, ceiling=float(scales[-1]), segments=segments, scores=[], curves=[])


def _survey_side(object_size: int) -> int:
    """The side of a window that holds many objects of this size."""
    if object_size < 300:
        return 128
    if object_size < 5000:
        return 256
    return 512


def _scales_around(estimate: float) -> Array:
    """Rising scales of three digits, so that the user can type the one that is chosen."""
    scales = estimate * _SEARCH_FACTOR ** np.linspace(-1, 1, 201)
    return np.unique([float(f"{scale:.3g}") for scale in scales])
