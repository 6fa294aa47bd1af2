"""Values as whole grey levels."""

import numpy as np

from cropmap.arrays import Array
from cropmap.scene.scene import Scene

# Not a half, on which whole-number images would land exactly and round by the last bit of their scale factor.
_ROUNDING = 0.4871


def usual_range(scene: Scene, band: str) -> tuple[float, float]:
    """Where a band's usual values start, and how far they reach."""
    dark, _, bright = scene.ranges[band]
    return dark, bright - dark or abs(bright) or 1.0


def quantise(layer: Array, start: float, step: float, lowest: int, highest: int) -> Array:
    """Whole steps from `start`, as floats; `lowest` where there is no data."""
    steps = layer - np.float32(start)
    steps *= np.float32(1 / step)
    steps += np.float32(_ROUNDING)
    return np.floor(np.fmin(np.fmax(steps, lowest, out=steps), highest, out=steps), out=steps)
