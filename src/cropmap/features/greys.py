"""Values as whole grey levels."""

import numpy as np

from cropmap.arrays import Array
from cropmap.scene.scene import Scene

# Not a half, on which whole-number images would land exactly and round by the last bit of their scale factor.
_ROUNDING = 0.4871


def usual_range(scene: Scene, band: str) -> tuple[float, float]:
    """Where a band's usual values start, and how far they reach."""
    dark, _, bright = scene.ranges[band]
    # A constant band still needs a span to divide by.
    span = bright - dark or abs(bright) or 1.0
    return dark, span


def quantise(layer: Array, start: float, step: float, lowest: int, highest: int) -> Array:
    """Whole steps from `start`, as floats; `lowest` where there is no data."""
    steps = layer - np.float32(start)
    steps *= np.float32(1 / step)
    steps += np.float32(_ROUNDING)
    # Unlike clip, fmax replaces NaN.
    np.fmax(steps, lowest, out=steps)
    np.fmin(steps, highest, out=steps)
    return np.floor(steps, out=steps)
