"""A model: everything that it takes to map a scene."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from affine import Affine

from cropmap.arrays import Array
from cropmap.labels.legend import Legend
from cropmap.labels.parcels import Parcels
from cropmap.model.blend import Blend, FittedMember
from cropmap.model.evidence import MemberScore
from cropmap.model.finish import Finish
from cropmap.model.imagery import ChipSize, Imagery
from cropmap.model.map import Map
from cropmap.model.matching import match_scene, notes_on_date, working_grid
from cropmap.recipes.recipe import Recipe
from cropmap.scene.grid import apply
from cropmap.scene.layout import Layout
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.proportions import Proportions


@dataclass(frozen=True)
class CrossValidation:
    """What each held-out sample was taken for, by a blend that owes nothing to its label."""

    rows: Array
    """The dataset's samples that were held out, fold after fold."""
    blends: Sequence[Blend]
    """For each fold: members fitted without it, and a finish chosen on the other folds."""
    smoothed: Sequence[Array]
    """For each fold, its samples' (classes, samples) probabilities before calibration."""
    finish: Finish
    """Chosen on all the folds, with a weight for each of the recipe's members."""
    scores: list[MemberScore]
    members: Sequence[Sequence[FittedMember]]
    """For each of the recipe's members, with a weight or not, its fit in each fold."""

    def probabilities(self, proportions: Proportions | None = None) -> Array:
        """(classes, rows)"""
        by_fold = [
            blend.finish.apply(smoothed, proportions)
            for blend, smoothed in zip(self.blends, self.smoothed, strict=True)
        ]
        return np.hstack(by_fold) if by_fold else np.zeros((len(self.finish.biases), 0), np.float32)


@dataclass(frozen=True, eq=False)
class Model:
    recipe: Recipe
    seed: int
    blend: Blend
    legend: Legend
    legend_positions: Sequence[int]
    """The legend position of each of the classifiers' outputs. A class with no usable label is not among them."""
    imagery: Imagery
    anchors: Array
    """Row, column and class of one pixel in each training label."""
    chips: ChipSize | None = None
    validation: CrossValidation | None = None
    """None until the folds are fitted. It is not saved."""

    @property
    def classes(self) -> Legend:
        """The class of each of the classifiers' outputs."""
        return tuple(self.legend[position] for position in self.legend_positions)

    @property
    def depends_on_pixel_size(self) -> bool:
        if self.chips or self.blend.finish.edge_radius:
            return True
        return any(fitted.unit.depends_on_pixel_size(fitted.features) for fitted in self.blend.members)

    def predict(self, scene: Scene, runner: Runner, parcels: Parcels | None = None) -> Map:
        """The lazy map of a scene. Raises CropmapError where the scene is not what the model was trained on."""
        scene = match_scene(scene, self.imagery)
        notes = list(scene.notes)
        working_scene = scene
        # A sheet of chips has been brought to the model's size already.
        if self.depends_on_pixel_size and not scene.chips:
            grid, conversions = working_grid(scene, self.imagery, self.chips)
            working_scene = scene.on(grid)
            notes += conversions
            if parcels and conversions:
                parcels = Parcels(parcels.shapes, grid)
            if self.chips:
                working_scene = replace(working_scene, chips=Layout.tiling(self.chips.side))
        return Map(
            scene=scene,
            working_scene=working_scene,
            blend=self.blend,
            legend=self.legend,
            legend_positions=self.legend_positions,
            imagery=self.imagery,
            parcels=parcels,
            notes=(*notes, *notes_on_date(scene, self.imagery)),
            runner=runner,
        )

    def was_trained_on(self, scene: Scene) -> bool:
        return self._training_transform(scene) is not None

    def labels_on(self, scene: Scene) -> Array:
        """A point in each training label, in the scene's pixels; none unless the model was trained on this scene."""
        transform = self._training_transform(scene)
        if not transform:
            return shapely.points(np.zeros((0, 2)))
        rows, cols, _ = self.anchors.T
        return shapely.points(*apply(~scene.grid.transform @ Affine(*transform), cols + 0.5, rows + 0.5))

    def _training_transform(self, scene: Scene) -> Sequence[float] | None:
        return self.imagery.places.get(match_scene(scene, self.imagery).fingerprint)
