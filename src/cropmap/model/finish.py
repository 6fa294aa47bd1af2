"""The steps from the members' probabilities to the map's: mix, smooth, calibrate, and correct the proportions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from cropmap.arrays import Array
from cropmap.model.edges import EdgeMapper
from cropmap.model.mixing import MixingMapper
from cropmap.recipes.recipe import EdgeRadius
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.settings import Settings
from cropmap.tiles.runner import Runner
from cropmap.units.mapper import Excerpt, Mapper, WrappingMapper
from cropmap.units.probabilities import favouring, most_probable
from cropmap.validation.calibration import calibrated
from cropmap.validation.proportions import Proportions, estimate_proportions

# A scene's proportions are estimated from one in so many of its windows of this side, within these limits.
_SURVEY_ONE_IN = 8
_SURVEY_SIDE = 64
_FEWEST_WINDOWS = 48
_MOST_WINDOWS = 200
# About 512 pixels of each window. An odd step does not keep to the same columns.
_PIXEL_STEP = 9

Share = Annotated[float, Field(ge=0, le=1)]


class Finish(Settings):
    weights: list[Share]
    edge_radius: EdgeRadius
    edges: dict[str, float]
    """For each band that guides the smoothing, the factor on its steps."""
    temperature: float = Field(ge=0.1, le=100)
    biases: list[Annotated[float, Field(ge=-20, le=20)]]
    """The log odds that make the probabilities those of a scene with equal classes."""
    corrections: list[Share]
    """How far each class's odds follow its own share of the scene."""
    rarest: float = Field(gt=0, le=1)
    """No class's share of a scene is taken to be much smaller."""

    @property
    def corrects_proportions(self) -> bool:
        return any(self.corrections)

    @property
    def looks_around(self) -> bool:
        """Whether a pixel's class depends on the probabilities of others."""
        return bool(self.edge_radius) or self.corrects_proportions

    def mapper(self, members: Sequence[Mapper]) -> Mapper:
        """The members mixed and smoothed."""
        mixing = MixingMapper(members, self.weights)
        return EdgeMapper(mixing, self.edges, [self.edge_radius]) if self.edge_radius else mixing

    def survey(self, scene: Scene, smoothed: Mapper, runner: Runner) -> Proportions | None:
        """The classes' shares of the scene; None where no data was found."""
        probabilities = _scattered_probabilities(scene, smoothed, runner)
        if probabilities is None:
            return None
        tempered = calibrated(probabilities, self.temperature, np.zeros(len(probabilities)))
        return estimate_proportions(tempered, np.array(self.biases), np.array(self.corrections), self.rarest)

    def apply(self, smoothed: Array, proportions: Proportions | None) -> Array:
        if proportions and self.corrects_proportions:
            probabilities = calibrated(smoothed, self.temperature, proportions.log_odds)
            outputs, _ = most_probable(probabilities * proportions.favour[:, None])
            return favouring(probabilities, outputs)
        if self.temperature == 1:
            return smoothed
        # Rounding must not turn a near tie, because the map may be shown before the temperature is known.
        outputs, _ = most_probable(smoothed)
        return favouring(calibrated(smoothed, self.temperature, np.zeros(len(smoothed))), outputs)


@dataclass(frozen=True)
class FinishedMapper(WrappingMapper):
    inner: Mapper
    """From `Finish.mapper`."""
    finish: Finish
    proportions: Proportions | None

    def predict(self, excerpt: Excerpt, window: Window, wanted: Array) -> Array:
        return self.finish.apply(self.inner.predict(excerpt, window, wanted), self.proportions)


def _scattered_probabilities(scene: Scene, mapper: Mapper, runner: Runner) -> Array | None:
    """From windows all over the scene, each in proportion to the data in it."""
    windows = scene.grid.window.scattered(_SURVEY_SIDE)
    share_with_data = max(scene.estimated_pixels / scene.grid.window.size, 0.01)
    wanted_with_data = np.clip(len(windows) * share_with_data / _SURVEY_ONE_IN, _FEWEST_WINDOWS, _MOST_WINDOWS)
    windows = windows[: round(wanted_with_data / share_with_data)]

    def sample(window: Window) -> Array | None:
        predicted = mapper.read_and_predict(scene, window)
        if not predicted:
            return None
        _, _, probabilities = predicted
        few = probabilities[:, ::_PIXEL_STEP]
        return few[:, few.any(axis=0)]

    samples = [few for few in runner.map("Estimating proportions", sample, windows) if few is not None]
    return np.hstack(samples) if any(few.size for few in samples) else None
