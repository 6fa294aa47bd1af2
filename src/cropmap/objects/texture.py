"""Grey-level co-occurrence statistics of objects.

Pairs of neighbouring pixels count symmetrically, and one pixel of a pair may lie just outside the object.
"""

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.objects.zones import END, ROW, START, ZONE

STATISTICS = ("mean", "sd", "entropy", "homogeneity", "contrast", "dissimilarity", "asm", "correlation")
DIRECTIONS = (0, 45, 90, 135)
GREYS = 256

_CELLS = GREYS * (GREYS + 1) // 2
_N_LOG_N = np.arange(4096) * np.log(np.maximum(np.arange(4096), 1))
_CLOSENESS = 1 / (1 + np.arange(GREYS) ** 2)


class Cooccurrence:
    """Counts for one object at a time, which may arrive in several windows."""

    def __init__(self, bands: int, per_direction: bool) -> None:
        # A view is a range of the directions: all of them summed, and then each on its own.
        self._views = np.array([(0, 4), (0, 1), (1, 2), (2, 3), (3, 4)][: 5 if per_direction else 1])
        shape = (bands, len(self._views))
        # Only the upper triangle is counted, and only the cells that were touched are visited.
        self._counts = np.zeros((*shape, GREYS * GREYS), np.int64)
        self._cells = np.empty((*shape, _CELLS + 1), np.uint16)
        self._touched = np.zeros(shape, np.int64)

    def add(self, greys: Array, ids: Array, valid: Array, runs: Array, starts: Array, finish: bool) -> Array:
        """(objects, bands, views, statistics), once `finish` says that this is the objects' last window.

        Object i has runs[starts[i] : starts[i + 1]], which keep one pixel clear of the arrays' edges.
        """
        flat = greys.reshape(len(greys), -1), ids.ravel(), valid.ravel()
        return _measure(
            *flat, ids.shape[1], runs, starts, self._views, self._counts, self._cells, self._touched, finish
        )


@kernel
def _measure(
    greys: Array,
    ids: Array,
    valid: Array,
    width: int,
    runs: Array,
    starts: Array,
    views: Array,
    counts: Array,
    cells: Array,
    touched: Array,
    finish: bool,
) -> Array:
    result = np.zeros((len(starts) - 1, len(greys), len(views), len(STATISTICS)), np.float32)
    pairs, ends = np.empty((2, 0), np.uint32), np.zeros(5, np.int64)
    for own in range(len(starts) - 1):
        its_runs = runs[starts[own] : starts[own + 1]]
        most = 8 * (its_runs[:, END] - its_runs[:, START]).sum() + 1
        if most > pairs.shape[1]:
            pairs = np.empty((2, most), np.uint32)
        _list_pairs(ids, valid, width, its_runs, pairs[0], pairs[1], ends)
        for band in range(len(greys)):
            for view in range(len(views)):
                first, last = ends[views[view, 0]], ends[views[view, 1]]
                matrix, used = counts[band, view], cells[band, view]
                found = _count(
                    greys[band], pairs[0, first:last], pairs[1, first:last], matrix, used, touched[band, view]
                )
                touched[band, view] = 0 if finish else found
                if finish:
                    _summarise_and_clear(matrix, used[:found], result[own, band, view])
    return result


@kernel
def _list_pairs(ids: Array, valid: Array, width: int, runs: Array, here: Array, there: Array, ends: Array) -> None:
    """Each pair once: forwards from every pixel, and backwards only where that leaves the object."""
    count = np.uint64(0)
    for direction, step in enumerate((1, width - 1, width, width + 1)):
        for run in range(len(runs)):
            zone, line = runs[run, ZONE], runs[run, ROW] * width
            for pixel in range(line + runs[run, START], line + runs[run, END]):
                ahead, behind = np.uint64(pixel + step), np.uint64(pixel - step)
                here[count], there[count] = pixel, ahead
                count += np.uint64(valid[ahead])
                here[count], there[count] = pixel, behind
                count += np.uint64(valid[behind] & (ids[behind] != zone))
        ends[direction + 1] = count


@kernel
def _count(grey: Array, here: Array, there: Array, matrix: Array, cells: Array, touched: int) -> int:
    for pair in range(len(here)):
        first, second = np.uint32(grey[here[pair]]), np.uint32(grey[there[pair]])
        cell = np.uint32(min(first, second) * GREYS + max(first, second))
        cells[np.uint64(touched)] = cell
        touched += matrix[cell] == 0
        matrix[cell] += 1
    return touched


@kernel
def _summarise_and_clear(matrix: Array, cells: Array, result: Array) -> None:
    pairs = diagonal = greys = squares = contrast = dissimilarity = 0
    closeness = information = energy = 0.0
    for cell in cells:
        count, matrix[cell] = matrix[cell], 0
        low, high = np.int64(cell) >> 8, np.int64(cell) & 255
        pairs += count
        diagonal += count * (low == high)
        greys += count * (low + high)
        squares += count * (low * low + high * high)
        contrast += count * (high - low) * (high - low)
        dissimilarity += count * (high - low)
        closeness += count * _CLOSENESS[np.uint64(high - low)]
        information += _N_LOG_N[np.uint64(count)] if count < len(_N_LOG_N) else count * np.log(count)
        # Off the diagonal, a count is halved between two cells of the symmetric matrix.
        energy += np.float64(count) * count * (1 + (low == high))
    if not pairs:
        result[3] = result[6] = result[7] = 1
        return
    mean = greys / (2 * pairs)
    variance = max(squares / (2 * pairs) - mean * mean, 0.0)
    result[0], result[1] = mean, np.sqrt(variance)
    result[2] = max(np.log(pairs) + (np.log(2) * (pairs - diagonal) - information) / pairs, 0.0)
    result[3], result[4], result[5] = closeness / pairs, contrast / pairs, dissimilarity / pairs
    result[6] = energy / pairs / pairs / 2
    result[7] = 1 - contrast / pairs / (2 * variance) if variance else 1
