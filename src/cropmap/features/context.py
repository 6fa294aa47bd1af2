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
    # The count, the sum and the sum of squares: first down each column of the windows, and then across the columns.
    column_sums = np.empty((3, span))
    window_totals = np.empty((3, width))
    for row in range(height):
        column_sums[:] = 0.0
        for source_row in range(row + left, row + halo + radius + 1):
            values = layer[source_row, left : left + span]
            present = valid[source_row, left : left + span]
            for col in range(span):
                value = np.float64(values[col]) if present[col] else 0.0
                column_sums[0, col] += present[col]
                column_sums[1, col] += value
                column_sums[2, col] += value * value
        window_totals[:] = 0.0
        for moment in range(3):
            total = window_totals[moment]
            for shift in range(2 * radius + 1):
                shifted = column_sums[moment, shift : shift + width]
                for col in range(width):
                    total[col] += shifted[col]
        for col in range(width):
            count = max(window_totals[0, col], 1.0)
            average = window_totals[1, col] / count
            mean[row, col] = average
            deviation[row, col] = np.sqrt(max(window_totals[2, col] / count - average * average, 0.0))


@kernel
def window_sums(layers: Array, radius: int) -> Array:
    """The sum over each pixel's square window, in each of (layers, rows, columns), with zeros beyond the edges."""
    _, height, width = layers.shape
    sums = np.zeros_like(layers)
    column_sums = np.zeros(width + 2 * radius, layers.dtype)
    inner = column_sums[radius:]
    for layer in range(len(layers)):
        for row in range(height):
            column_sums[:] = 0
            for source_row in layers[layer, max(row - radius, 0) : row + radius + 1]:
                for col in range(width):
                    inner[col] += source_row[col]
            total = sums[layer, row]
            for shift in range(2 * radius + 1):
                shifted = column_sums[shift:]
                for col in range(width):
                    total[col] += shifted[col]
    return sums
