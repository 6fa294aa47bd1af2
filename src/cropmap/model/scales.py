"""The scale at which a member segments a scene, and the scene's segments, each made once."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cropmap.objects.segmenter import Segmenter
from cropmap.recipes.segmentation import Scale, Segmentation
from cropmap.scene.scene import Scene
from cropmap.settings import Settings
from cropmap.tiles.runner import Runner
from cropmap.validation.curves import Curve

if TYPE_CHECKING:
    from cropmap.objects.hierarchy import Segments
    from cropmap.objects.levels import Levels


class ScaleTried(Settings):
    scale: float
    objects: int
    mean_size: float
    johnson_score: float | None
    macro_f1: float | None


class ChosenScale(Settings):
    """How to segment an image for a member, and how the scale was chosen."""

    segmenter: Segmenter
    scale: Scale
    ceiling: Scale
    """The scale up to which the hierarchy was merged before it was cut."""
    candidates: list[ScaleTried]
    curves: list[Curve]

    @classmethod
    def among(cls, levels: "Levels", chosen: int, scores: Sequence[float] | None = None) -> "ChosenScale":
        """`scores` are the levels' macro F1, where labels made the choice."""
        candidates = [
            ScaleTried(
                scale=segments.scale,
                objects=segments.count,
                mean_size=segments.mean_size,
                johnson_score=levels.scores[level] if levels.scores else None,
                macro_f1=scores[level] if scores else None,
            )
            for level, segments in enumerate(levels.segments)
        ]
        return cls(
            segmenter=levels.segmenter,
            scale=levels.segments[chosen].scale,
            ceiling=levels.ceiling,
            candidates=candidates,
            curves=levels.curves,
        )

    def segments(self, scene: Scene, runner: Runner) -> "Segments":
        from cropmap.objects.hierarchy import Segments, build_hierarchy

        made = _made_segments(scene, self.segmenter, self.ceiling, runner)
        if self.scale not in made:
            hierarchy = build_hierarchy(scene, self.segmenter, self.scale, self.ceiling, _folder(scene, runner), runner)
            made[self.scale] = Segments(hierarchy, self.scale)
        return made[self.scale]

    def levels_made(self, scene: Scene, runner: Runner) -> list["Segments"]:
        """The candidates at which this scene has been segmented, from fine to coarse. Training makes them all."""
        made = _made_segments(scene, self.segmenter, self.ceiling, runner)
        return [made[candidate.scale] for candidate in self.candidates if candidate.scale in made]


def levels_of(scene: Scene, segmentation: Segmentation, runner: Runner) -> "Levels":
    """The scene at the scales that a recipe leaves to choose from."""
    from cropmap.objects.levels import segment_scene

    key = "levels", _place(scene, runner), segmentation
    levels = scene.cache.once(key, lambda: segment_scene(scene, segmentation, _folder(scene, runner), runner))
    made = _made_segments(scene, levels.segmenter, levels.ceiling, runner)
    made.update({segments.scale: segments for segments in levels.segments})
    return levels


def _made_segments(scene: Scene, segmenter: Segmenter, ceiling: float, runner: Runner) -> dict[float, "Segments"]:
    """By their scale."""
    return scene.cache.once(("segments", _place(scene, runner), segmenter.model_dump_json(), ceiling), dict)


def _place(scene: Scene, runner: Runner) -> Hashable:
    """Segments that were made for a cluster last only as long as its run."""
    return scene.key, runner.cluster


def _folder(scene: Scene, runner: Runner) -> Path:
    return runner.shared_folder if runner.cluster and runner.shared_folder else scene.scratch
