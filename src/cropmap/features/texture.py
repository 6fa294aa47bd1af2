"""Grey-level co-occurrence statistics in a moving window, as Earth Engine defines them.

Each of four directions has its own symmetric matrix of the pairs inside the window, and the statistics are averaged.
All running sums are whole numbers, so a result does not depend on where its tile starts.
"""

from functools import cache

import numpy as np

from cropmap.arrays import Array, kernel

STATISTICS = ("asm", "corr", "ent", "idm", "savg", "sent", "shade", "svar")
MAX_RADIUS = 15
MAX_LEVELS = 256

# A pair's pixels, as row and column from the corner of the 2 x 2 square that holds them.
_DIRECTIONS = np.array([(0, 0, 0, 1), (0, 0, 1, 0), (0, 0, 1, 1), (0, 1, 1, 0)])
# A cell's count starts at a multiple of this, which says whether it is off the diagonal, on it, or the bin for nodata.
_SPAN = 1024
# One number holds a sum of squared counts in its low bits, and a sum of n ln n in fixed point above them.
_LOW_BITS = 21
_FIXED_POINT = 2**28
_PAIRS, _SUM, _SQUARES, _CUBES, _CONTRAST, _CLOSENESS = range(6)
_u = np.uint64


def window_texture(greys: Array, radius: int, levels: int) -> Array:
    """(STATISTICS, rows, columns), smaller by `radius` on every side than `greys`, in which -1 is nodata."""
    return _texture(np.ascontiguousarray(greys, np.int16), radius, levels, *_tables())


@cache
def _tables() -> tuple[Array, Array, Array]:
    counts = np.arange(_SPAN + 1)
    n_log_n = counts * np.log(np.maximum(counts, 1))
    kinds = [(n_log_n, counts**2), (n_log_n + counts * np.log(2), 2 * counts**2), (0 * counts, 0 * counts)]
    steps = [
        np.diff((np.rint(information * _FIXED_POINT).astype(np.int64) << _LOW_BITS) + energy)
        for information, energy in kinds
    ]
    closeness = np.rint(_FIXED_POINT / (1 + np.arange(MAX_LEVELS) ** 2)).astype(np.int64)
    return np.concatenate(steps), closeness, np.log(np.maximum(counts, 1))


@kernel
def _texture(greys: Array, radius: int, levels: int, steps: Array, closeness: Array, logs: Array) -> Array:
    height, width = greys.shape[0] - 2 * radius, greys.shape[1] - 2 * radius
    totals = np.zeros((len(STATISTICS), height, width), np.float32)
    directions = np.zeros((height, width), np.float32)
    # The matrix's triangle comes first, then the histogram of sums, and last the two bins for nodata.
    first_sum = levels * (levels + 1) // 2
    empty = np.zeros(first_sum + 2 * levels + 2, np.uint16)
    for level in range(levels):
        empty[level * (level + 1) // 2 + level] = _SPAN
    empty[-2:] = 2 * _SPAN
    counts, packed, boxes = empty.copy(), np.empty((2, width), np.int64), np.empty((6, width))
    for direction in _DIRECTIONS:
        down, across = max(direction[0], direction[2]), max(direction[1], direction[3])
        first = greys[direction[0] :, direction[1] :]
        second = greys[direction[2] :, direction[3] :]
        rows, cols = 2 * radius + 1 - down, 2 * radius + 1 - across
        cells = _cells(first, second, greys.shape[0] - down, greys.shape[1] - across, first_sum, len(empty))
        columns = np.zeros((6, greys.shape[1] - across), np.int64)
        for row in range(rows - 1):
            _add_row(first[row], second[row], 1, closeness, columns)
        for row in range(height):
            _add_row(first[row + rows - 1], second[row + rows - 1], 1, closeness, columns)
            _sum_across(columns, cols, boxes)
            counts[:] = empty
            _slide(cells, row, rows, cols, counts, steps, packed)
            _add_statistics(boxes, packed, logs, totals, directions, row)
            _add_row(first[row], second[row], -1, closeness, columns)
    for statistic in range(len(totals)):
        # A pixel with no neighbour is as uniform as can be.
        alone = np.float32(statistic in (0, 1, 3))
        for row in range(height):
            for col in range(width):
                found = directions[row, col]
                totals[statistic, row, col] = totals[statistic, row, col] / found if found else alone
    return totals


@kernel
def _cells(first: Array, second: Array, height: int, width: int, first_sum: int, bins: int) -> Array:
    """Where each pair counts, in the matrix and in the histogram of sums."""
    cells = np.empty((height, width, 2), np.uint16)
    for row in range(height):
        for col in range(width):
            low, high = min(first[row, col], second[row, col]), max(first[row, col], second[row, col])
            cells[row, col, 0] = high * (high + 1) // 2 + low if low >= 0 else bins - 2
            cells[row, col, 1] = first_sum + low + high if low >= 0 else bins - 1
    return cells


@kernel
def _add_row(first: Array, second: Array, sign: int, closeness: Array, columns: Array) -> None:
    for col in range(columns.shape[1]):
        weight = sign * (min(first[col], second[col]) >= 0)
        total, difference = np.int64(first[col] + second[col]), abs(np.int64(first[col] - second[col]))
        columns[_PAIRS, col] += weight
        columns[_SUM, col] += weight * total
        columns[_SQUARES, col] += weight * total * total
        columns[_CUBES, col] += weight * total * total * total
        columns[_CONTRAST, col] += weight * difference * difference
        columns[_CLOSENESS, col] += weight * closeness[_u(difference & 255)]


@kernel
def _sum_across(columns: Array, cols: int, boxes: Array) -> None:
    for moment in range(len(columns)):
        leaving, entering, total = columns[moment], columns[moment, cols - 1 :], columns[moment, : cols - 1].sum()
        for col in range(boxes.shape[1]):
            total += entering[col]
            boxes[moment, col] = total
            total -= leaving[col]


@kernel
def _slide(cells: Array, top: int, rows: int, cols: int, counts: Array, steps: Array, packed: Array) -> None:
    """Each window's packed sums along one row, for the matrix and for the histogram of sums."""
    matrix = sums = 0
    for col in range(cells.shape[1]):
        if col >= cols:
            for row in range(top, top + rows):
                cell, total = cells[_u(row), _u(col - cols), 0], cells[_u(row), _u(col - cols), 1]
                in_cell, in_total = np.uint16(counts[cell] - 1), np.uint16(counts[total] - 1)
                counts[cell], counts[total] = in_cell, in_total
                matrix, sums = matrix - steps[in_cell], sums - steps[in_total]
        for row in range(top, top + rows):
            cell, total = cells[_u(row), col, 0], cells[_u(row), col, 1]
            in_cell, in_total = counts[cell], counts[total]
            counts[cell], counts[total] = in_cell + 1, in_total + 1
            matrix, sums = matrix + steps[in_cell], sums + steps[in_total]
        if col >= cols - 1:
            packed[0, _u(col - cols + 1)], packed[1, _u(col - cols + 1)] = matrix, sums


@kernel
def _add_statistics(boxes: Array, packed: Array, logs: Array, totals: Array, directions: Array, row: int) -> None:
    for col in range(boxes.shape[1]):
        pairs = boxes[_PAIRS, col]
        if pairs:
            each, total = 1 / pairs, boxes[_SUM, col]
            mean, log = total * each, logs[_u(pairs)]
            variance = (pairs * boxes[_SQUARES, col] - total * total) * each * each
            contrast = boxes[_CONTRAST, col] * each
            directions[row, col] += 1
            totals[0, row, col] += (packed[0, col] & (2**_LOW_BITS - 1)) * each * each / 2
            correlation = (variance - contrast) / (variance + contrast) if variance + contrast else 1.0
            totals[1, row, col] += correlation
            totals[2, row, col] += max(log + np.log(2) - (packed[0, col] >> _LOW_BITS) * each / _FIXED_POINT, 0.0)
            totals[3, row, col] += boxes[_CLOSENESS, col] * each / _FIXED_POINT
            totals[4, row, col] += mean
            totals[5, row, col] += max(log - (packed[1, col] >> _LOW_BITS) * each / _FIXED_POINT, 0.0)
            totals[6, row, col] += boxes[_CUBES, col] * each - mean * (3 * variance + mean * mean)
            totals[7, row, col] += variance
