"""Local means and standard deviations in square windows, over valid pixels only."""

import numpy as np

from cropmap.arrays import Array, kernel


@kernel
def local_moments(layer: Array, valid: Array, halo: int, radius: int, mean: Array, deviation: Array) -> None:
    """Fill `mean` and `deviation`, which are smaller than `layer` by `halo` on every side.

    Each window is summed afresh: a running sum would round differently depending on where the tile starts.
    """
    height, width = mean.shape
    span = width + 2 * radius
    left = halo - radius
    down = np.empty((3, span))
    across = np.empty((3, width))
    for row in range(height):
        down[:] = 0.0
        for source in range(row + left, row + halo + radius + 1):
            values, present = layer[source, left : left + span], valid[source, left : left + span]
            for col in range(span):
                value = np.float64(values[col]) if present[col] else 0.0
                down[0, col] += present[col]
                down[1, col] += value
                down[2, col] += value * value
        across[:] = 0.0
        for moment in range(3):
            total = across[moment]
            for shift in range(2 * radius + 1):
                shifted = down[moment, shift : shift + width]
                for col in range(width):
                    total[col] += shifted[col]
        for col in range(width):
            count = max(across[0, col], 1.0)
            average = across[1, col] / count
            mean[row, col] = average
            deviation[row, col] = np.sqrt(max(across[2, col] / count - average * average, 0.0))


@kernel
def window_sums(layers: Array, radius: int) -> Array:
    """The sum over each pixel's square window, in each of (layers, rows, columns), with zeros beyond the edges."""
    _, height, width = layers.shape
    sums = np.zeros_like(layers)
    down = np.zeros(width + 2 * radius, layers.dtype)
    inner = down[radius:]
    for layer in range(len(layers)):
        for row in range(height):
            down[:] = 0
            for source in layers[layer, max(row - radius, 0) : row + radius + 1]:
                for col in range(width):
                    inner[col] += source[col]
            total = sums[layer, row]
            for shift in range(2 * radius + 1):
                shifted = down[shift:]
                for col in range(width):
                    total[col] += shifted[col]
    return sums
