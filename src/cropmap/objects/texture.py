"""Grey-level co-occurrence statistics of objects.

Pairs of neighbouring pixels count symmetrically, and one pixel of a pair may lie just outside the object.
"""

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.objects.names import GREYS, TEXTURE_STATISTICS
from cropmap.objects.zones import END, ROW, START, ZONE

_MEAN, _SD, _ENTROPY, _HOMOGENEITY, _CONTRAST, _DISSIMILARITY, _ASM, _CORRELATION = range(len(TEXTURE_STATISTICS))
# The cells of the matrix's upper triangle.
_CELLS = GREYS * (GREYS + 1) // 2
# Most counts are small, and looking them up is faster than a logarithm.
_N_LOG_N = np.arange(4096) * np.log(np.maximum(np.arange(4096), 1))
_CLOSENESS = 1 / (1 + np.arange(GREYS) ** 2)


class Cooccurrence:
    """Counts for one object at a time, which may arrive in several windows."""

    def __init__(self, bands: int, per_direction: bool) -> None:
        # A view is a range of the directions: all of them summed, and then each on its own.
        views = [(0, 4)]
        if per_direction:
            views += [(0, 1), (1, 2), (2, 3), (3, 4)]
        self._views = np.array(views)
        shape = (bands, len(self._views))
        # Only the upper triangle is counted, and only the cells that were touched are visited.
        self._counts = np.zeros((*shape, GREYS * GREYS), np.int64)
        self._cells = np.empty((*shape, _CELLS + 1), np.uint16)
        self._touched = np.zeros(shape, np.int64)

    def add(self, greys: Array, ids: Array, valid: Array, runs: Array, starts: Array, finish: bool) -> Array:
        """(objects, bands, views, statistics), once `finish` says that this is the objects' last window.

        Object i has runs[starts[i] : starts[i + 1]], which keep one pixel clear of the arrays' edges.
        """
        return _measure(
            greys=greys.reshape(len(greys), -1),
            ids=ids.ravel(),
            valid=valid.ravel(),
            width=ids.shape[1],
            runs=runs,
            starts=starts,
            views=self._views,
            counts=self._counts,
            cells=self._cells,
            touched=self._touched,
            finish=finish,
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
    table = np.zeros((len(starts) - 1, len(greys), len(views), len(TEXTURE_STATISTICS)), np.float32)
    pairs = np.empty((2, 0), np.uint32)
    direction_starts = np.zeros(5, np.int64)
    for number in range(len(starts) - 1):
        object_runs = runs[starts[number] : starts[number + 1]]
        most_pairs = 1
        for run in object_runs:
            most_pairs += 8 * (run[END] - run[START])
        if most_pairs > pairs.shape[1]:
            pairs = np.empty((2, most_pairs), np.uint32)
        _list_pairs(ids, valid, width, object_runs, pairs[0], pairs[1], direction_starts)
        for band in range(len(greys)):
            for view in range(len(views)):
                first = direction_starts[views[view, 0]]
                last = direction_starts[views[view, 1]]
                matrix = counts[band, view]
                touched_cells = cells[band, view]
                touched_count = _count(
                    greys[band], pairs[0, first:last], pairs[1, first:last], matrix, touched_cells, touched[band, view]
                )
                if finish:
                    _summarise_and_clear(matrix, touched_cells[:touched_count], table[number, band, view])
                    touched_count = 0
                touched[band, view] = touched_count
    return table


@kernel
def _list_pairs(
    ids: Array, valid: Array, width: int, runs: Array, pixels: Array, neighbours: Array, direction_starts: Array
) -> None:
    """List each pair once: forwards from every pixel, and backwards only where that leaves the object.

    A pair is always written, and then kept or not by the count, which is faster than a branch.
    """
    count = np.uint64(0)
    for direction, step in enumerate((1, width - 1, width, width + 1)):
        for run in range(len(runs)):
            zone = runs[run, ZONE]
            row_start = runs[run, ROW] * width
            for pixel in range(row_start + runs[run, START], row_start + runs[run, END]):
                ahead = np.uint64(pixel + step)
                behind = np.uint64(pixel - step)
                pixels[count] = pixel
                neighbours[count] = ahead
                count += np.uint64(valid[ahead])
                pixels[count] = pixel
                neighbours[count] = behind
                count += np.uint64(valid[behind] & (ids[behind] != zone))
        direction_starts[direction + 1] = count


@kernel
def _count(grey: Array, pixels: Array, neighbours: Array, matrix: Array, cells: Array, touched: int) -> int:
    """Add the pairs to the matrix, and list each cell when it is first touched. Returns the list's new length."""
    for pair in range(len(pixels)):
        first = np.uint32(grey[pixels[pair]])
        second = np.uint32(grey[neighbours[pair]])
        cell = np.uint32(min(first, second) * GREYS + max(first, second))
        cells[np.uint64(touched)] = cell
        touched += matrix[cell] == 0
        matrix[cell] += 1
    return touched


@kernel
def _summarise_and_clear(matrix: Array, cells: Array, statistics: Array) -> None:
    pairs = diagonal = greys = squares = contrast = dissimilarity = 0
    closeness = information = energy = 0.0
    for cell in cells:
        count = matrix[cell]
        matrix[cell] = 0
        low = np.int64(cell) >> 8
        high = np.int64(cell) & 255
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
        # A pixel with no neighbour is as uniform as can be.
        statistics[_HOMOGENEITY] = statistics[_ASM] = statistics[_CORRELATION] = 1
        return
    mean = greys / (2 * pairs)
    variance = max(squares / (2 * pairs) - mean * mean, 0.0)
    statistics[_MEAN] = mean
    statistics[_SD] = np.sqrt(variance)
    statistics[_ENTROPY] = max(np.log(pairs) + (np.log(2) * (pairs - diagonal) - information) / pairs, 0.0)
    statistics[_HOMOGENEITY] = closeness / pairs
    statistics[_CONTRAST] = contrast / pairs
    statistics[_DISSIMILARITY] = dissimilarity / pairs
    statistics[_ASM] = energy / pairs / pairs / 2
    statistics[_CORRELATION] = 1 - contrast / pairs / (2 * variance) if variance else 1
