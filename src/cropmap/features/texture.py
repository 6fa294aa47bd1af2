"""Grey-level co-occurrence statistics in a moving window, as Earth Engine defines them.

Each of four directions has its own symmetric matrix of the pairs inside the window, and the statistics are averaged.
All running sums are whole numbers, so a result does not depend on where its tile starts.
"""

from functools import cache

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.recipes.limits import MAX_GREY_LEVELS

STATISTICS = ("asm", "corr", "ent", "idm", "savg", "sent", "shade", "svar")
_ASM, _CORR, _ENT, _IDM, _SAVG, _SENT, _SHADE, _SVAR = range(len(STATISTICS))

# A pair's pixels, as row and column from the corner of the 2 x 2 square that holds them.
_DIRECTIONS = np.array([(0, 0, 0, 1), (0, 0, 1, 0), (0, 0, 1, 1), (0, 1, 1, 0)])
# A cell's count starts at a multiple of this, which says whether it is off the diagonal, on it, or the bin for nodata.
_SPAN = 1024
# One number holds a sum of squared counts in its low bits, and a sum of n ln n in fixed point above them.
_LOW_BITS = 21
# Fractions are summed as whole multiples of one part in this many.
_FIXED_POINT = 2**28
# The running sums over a window's pairs. The sum, squares and cubes are of each pair's two grey levels added together.
_PAIRS, _SUM, _SQUARES, _CUBES, _CONTRAST, _CLOSENESS = range(6)
# A pair is counted twice: in a cell of the co-occurrence matrix, and in a bin of the histogram of sums.
_MATRIX, _HISTOGRAM = range(2)
# An unsigned index spares Numba the check for a negative one.
_unsigned = np.uint64


def window_texture(greys: Array, radius: int, levels: int) -> Array:
    """(STATISTICS, rows, columns), smaller by `radius` on every side than `greys`, in which -1 is nodata."""
    steps, closeness, logs = _tables()
    return _texture(np.ascontiguousarray(greys, np.int16), radius, levels, steps, closeness, logs)


@cache
def _tables() -> tuple[Array, Array, Array]:
    """What one more pair adds to a packed sum, by its cell's count; 1 / (1 + d^2) in fixed point; and logarithms."""
    counts = np.arange(_SPAN + 1)
    logs = np.log(np.maximum(counts, 1))

    def packed_steps(information: Array, energy: Array) -> Array:
        return np.diff((np.rint(information * _FIXED_POINT).astype(np.int64) << _LOW_BITS) + energy)

    off_diagonal = packed_steps(counts * logs, counts**2)
    on_diagonal = packed_steps(counts * logs + counts * np.log(2), 2 * counts**2)
    nodata = np.zeros(_SPAN, np.int64)
    closeness = np.rint(_FIXED_POINT / (1 + np.arange(MAX_GREY_LEVELS) ** 2)).astype(np.int64)
    return np.concatenate([off_diagonal, on_diagonal, nodata]), closeness, logs


@kernel
def _texture(greys: Array, radius: int, levels: int, steps: Array, closeness: Array, logs: Array) -> Array:
    height = greys.shape[0] - 2 * radius
    width = greys.shape[1] - 2 * radius
    totals = np.zeros((len(STATISTICS), height, width), np.float32)
    direction_counts = np.zeros((height, width), np.float32)
    # The matrix's triangle comes first, then the histogram of sums, and last the two bins for nodata.
    histogram_start = levels * (levels + 1) // 2
    empty_counts = np.zeros(histogram_start + 2 * levels + 2, np.uint16)
    for level in range(levels):
        empty_counts[level * (level + 1) // 2 + level] = _SPAN
    empty_counts[-2:] = 2 * _SPAN
    counts = empty_counts.copy()
    packed = np.empty((2, width), np.int64)
    window_sums = np.empty((6, width))
    for direction in _DIRECTIONS:
        first = greys[direction[0] :, direction[1] :]
        second = greys[direction[2] :, direction[3] :]
        down = max(direction[0], direction[2])
        across = max(direction[1], direction[3])
        # The rows and columns of pairs that fit in a window.
        rows = 2 * radius + 1 - down
        cols = 2 * radius + 1 - across
        cells = _cells(first, second, greys.shape[0] - down, greys.shape[1] - across, histogram_start, len(counts))
        column_sums = np.zeros((6, greys.shape[1] - across), np.int64)
        for row in range(rows - 1):
            _add_row(first[row], second[row], 1, closeness, column_sums)
        for row in range(height):
            _add_row(first[row + rows - 1], second[row + rows - 1], 1, closeness, column_sums)
            _sum_across(column_sums, cols, window_sums)
            counts[:] = empty_counts
            _slide(cells, row, rows, cols, counts, steps, packed)
            _add_statistics(window_sums, packed, logs, totals, direction_counts, row)
            _add_row(first[row], second[row], -1, closeness, column_sums)
    _average(totals, direction_counts)
    return totals


@kernel
def _average(totals: Array, direction_counts: Array) -> None:
    """Divide the totals, in place, by the number of directions that had a pair."""
    height, width = direction_counts.shape
    for statistic in range(len(totals)):
        # A pixel with no neighbour is as uniform as can be.
        when_alone = np.float32(1 if statistic in (_ASM, _CORR, _IDM) else 0)
        for row in range(height):
            for col in range(width):
                directions = direction_counts[row, col]
                totals[statistic, row, col] = totals[statistic, row, col] / directions if directions else when_alone


@kernel
def _cells(first: Array, second: Array, height: int, width: int, histogram_start: int, bins: int) -> Array:
    """Where each pair counts, in the matrix and in the histogram of sums."""
    cells = np.empty((height, width, 2), np.uint16)
    for row in range(height):
        for col in range(width):
            low = min(first[row, col], second[row, col])
            high = max(first[row, col], second[row, col])
            cells[row, col, _MATRIX] = high * (high + 1) // 2 + low if low >= 0 else bins - 2
            cells[row, col, _HISTOGRAM] = histogram_start + low + high if low >= 0 else bins - 1
    return cells


@kernel
def _add_row(first: Array, second: Array, sign: int, closeness: Array, column_sums: Array) -> None:
    """Add one row of pairs to the sums of their columns, or take it away if `sign` is -1."""
    for col in range(column_sums.shape[1]):
        # A pair with nodata has the weight 0, which is faster than a branch.
        weight = sign * (min(first[col], second[col]) >= 0)
        total = np.int64(first[col] + second[col])
        difference = abs(np.int64(first[col] - second[col]))
        column_sums[_PAIRS, col] += weight
        column_sums[_SUM, col] += weight * total
        column_sums[_SQUARES, col] += weight * total * total
        column_sums[_CUBES, col] += weight * total * total * total
        column_sums[_CONTRAST, col] += weight * difference * difference
        column_sums[_CLOSENESS, col] += weight * closeness[_unsigned(difference & 255)]


@kernel
def _sum_across(column_sums: Array, cols: int, window_sums: Array) -> None:
    for moment in range(len(column_sums)):
        leaving = column_sums[moment]
        entering = column_sums[moment, cols - 1 :]
        total = column_sums[moment, : cols - 1].sum()
        for col in range(window_sums.shape[1]):
            total += entering[col]
            window_sums[moment, col] = total
            total -= leaving[col]


@kernel
def _slide(cells: Array, top: int, rows: int, cols: int, counts: Array, steps: Array, packed: Array) -> None:
    """Fill in each window's packed sums along one row, for the matrix and for the histogram of sums."""
    matrix_sum = 0
    histogram_sum = 0
    for col in range(cells.shape[1]):
        if col >= cols:
            leaving = _unsigned(col - cols)
            for row in range(top, top + rows):
                cell = cells[_unsigned(row), leaving, _MATRIX]
                sum_bin = cells[_unsigned(row), leaving, _HISTOGRAM]
                in_cell = np.uint16(counts[cell] - 1)
                in_bin = np.uint16(counts[sum_bin] - 1)
                counts[cell] = in_cell
                counts[sum_bin] = in_bin
                matrix_sum -= steps[in_cell]
                histogram_sum -= steps[in_bin]
        for row in range(top, top + rows):
            cell = cells[_unsigned(row), col, _MATRIX]
            sum_bin = cells[_unsigned(row), col, _HISTOGRAM]
            in_cell = counts[cell]
            in_bin = counts[sum_bin]
            counts[cell] = in_cell + 1
            counts[sum_bin] = in_bin + 1
            matrix_sum += steps[in_cell]
            histogram_sum += steps[in_bin]
        if col >= cols - 1:
            window = _unsigned(col - cols + 1)
            packed[_MATRIX, window] = matrix_sum
            packed[_HISTOGRAM, window] = histogram_sum


@kernel
def _add_statistics(
    window_sums: Array, packed: Array, logs: Array, totals: Array, direction_counts: Array, row: int
) -> None:
    """Add one direction's statistics to one row of the totals."""
    for col in range(window_sums.shape[1]):
        pairs = window_sums[_PAIRS, col]
        if pairs:
            per_pair = 1 / pairs
            log_pairs = logs[_unsigned(pairs)]
            total = window_sums[_SUM, col]
            mean = total * per_pair
            variance = (pairs * window_sums[_SQUARES, col] - total * total) * per_pair * per_pair
            contrast = window_sums[_CONTRAST, col] * per_pair
            correlation = (variance - contrast) / (variance + contrast) if variance + contrast else 1.0
            squared_counts = packed[_MATRIX, col] & (2**_LOW_BITS - 1)
            matrix_information = (packed[_MATRIX, col] >> _LOW_BITS) * per_pair / _FIXED_POINT
            histogram_information = (packed[_HISTOGRAM, col] >> _LOW_BITS) * per_pair / _FIXED_POINT
            direction_counts[row, col] += 1
            totals[_ASM, row, col] += squared_counts * per_pair * per_pair / 2
            totals[_CORR, row, col] += correlation
            totals[_ENT, row, col] += max(log_pairs + np.log(2) - matrix_information, 0.0)
            totals[_IDM, row, col] += window_sums[_CLOSENESS, col] * per_pair / _FIXED_POINT
            totals[_SAVG, row, col] += mean
            totals[_SENT, row, col] += max(log_pairs - histogram_information, 0.0)
            totals[_SHADE, row, col] += window_sums[_CUBES, col] * per_pair - mean * (3 * variance + mean * mean)
            totals[_SVAR, row, col] += variance
