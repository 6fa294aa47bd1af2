"""The steps from the members' probabilities to the map's: blend, smooth, calibrate, and correct the proportions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cropmap.arrays import Array
from cropmap.mapping.edges import EdgeMapper
from cropmap.mapping.mappers import Mapper, favouring, most_probable
from cropmap.mapping.stacking import StackMapper
from cropmap.recipes.recipe import EdgeRadius
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.calibration import calibrated
from cropmap.validation.proportions import Proportions, estimate_proportions

_SURVEY_SIDE = 64
_FEWEST_WINDOWS, _MOST_WINDOWS = 48, 200
_PIXELS_PER_WINDOW = 512


class Finish(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    weights: list[Annotated[float, Field(ge=0, le=1)]]
    edge_radius: EdgeRadius
    edges: dict[str, float]
    """For each band that guides the smoothing, the factor on its steps."""
    temperature: float = Field(ge=0.1, le=100)
    biases: list[Annotated[float, Field(ge=-20, le=20)]]
    """The log odds that make the probabilities those of a scene with equal classes."""
    trust: list[Annotated[float, Field(ge=0, le=1)]]
    """How far each class's odds follow its own share of the scene."""
    rarest: float = Field(gt=0, le=1)
    """No class's share of a scene is taken to be much smaller."""

    def blended(self, mappers: Sequence[Mapper], bands: Sequence[str]) -> Mapper:
        """`mappers` are those of the members with a weight."""
        mapper = StackMapper.of(mappers, [weight for weight in self.weights if weight])
        return EdgeMapper(mapper, bands, self.edges, [self.edge_radius]) if self.edge_radius else mapper

    def survey(self, scene: Scene, blended: Mapper, runner: Runner) -> Proportions | None:
        if (sample := _scattered_probabilities(scene, blended, runner)) is None:
            return None
        tempered = calibrated(sample, self.temperature, np.zeros(len(sample)))
        return estimate_proportions(tempered, np.array(self.biases), np.array(self.trust), self.rarest)

    @property
    def corrects_proportions(self) -> bool:
        return any(self.trust)

    def apply(self, blended: Array, proportions: Proportions | None) -> Array:
        if not (proportions and self.corrects_proportions):
            return blended if self.temperature == 1 else calibrated(blended, self.temperature, np.zeros(len(blended)))
        probabilities = calibrated(blended, self.temperature, proportions.log_odds)
        return favouring(probabilities, most_probable(probabilities * proportions.favour[:, None])[0])


@dataclass(frozen=True)
class FinishedMapper(Mapper):
    blended: Mapper
    finish: Finish
    proportions: Proportions | None

    @property
    def tile_side(self) -> int:
        return self.blended.tile_side

    def window_to_read(self, window: Window) -> Window:
        return self.blended.window_to_read(window)

    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        return self.finish.apply(self.blended.predict(bands, covered, window, wanted), self.proportions)


def _scattered_probabilities(scene: Scene, mapper: Mapper, runner: Runner) -> Array | None:
    """From windows all over the scene, each in proportion to the data in it."""
    windows = scene.grid.window.scattered(_SURVEY_SIDE)
    with_data = max(scene.estimated_pixels / scene.grid.window.size, 0.01)
    count = round(np.clip(len(windows) * with_data / 8, _FEWEST_WINDOWS, _MOST_WINDOWS) / with_data)

    def sample(window: Window) -> Array | None:
        if not (predicted := mapper.read_and_predict(scene, window)):
            return None
        found = predicted[2][:, :: _SURVEY_SIDE**2 // _PIXELS_PER_WINDOW | 1]
        return found[:, found.any(axis=0)]

    parts = [part for part in runner.map("Estimating proportions", sample, windows[:count]) if part is not None]
    return np.hstack(parts) if any(part.size for part in parts) else None
