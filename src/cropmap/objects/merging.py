"""Baatz-Schäpe region merging by local mutual best fitting, on a graph of objects.

In each pass, two objects merge if each is the other's cheapest neighbour. Only what lies beside a merge is looked at
again, so a pass costs as much as it changes.

Branches on the data are too unpredictable to be fast here. So the inner loops append to a list by always writing at
its end, and then adding a condition to its length.
"""

from typing import NamedTuple

import numpy as np

from cropmap.arrays import Array, inlined, kernel
from cropmap.objects.criterion import Criterion

# An object's row: these, then each band's sum and sum of squares. Pixel values are whole, so the sums are exact.
TOP, LEFT, BOTTOM, RIGHT, PIXELS, PERIMETER, HETEROGENEITY, SPREAD, HEIGHT, TAG, SUMS = range(11)
# An edge's row: its two objects, and the pixel sides that they share.
FIRST, SECOND, SHARED = range(3)

# The key of an edge that no longer exists. It sorts after every other.
GONE = np.iinfo(np.int64).max
# An object with more edges than this is a hub, and is slow to look at again after every merge.
HUB_EDGES = 64
# The low bits of a key, which break ties. The six above them hold the pair's size.
_TAG_BITS = 26
# Edges of hubs that may be visited, beyond the graph's number of edges, before specks are taken in together.
_HUB_PATIENCE = 20_000
# An unsigned index spares Numba the check for a negative one.
_unsigned = np.uint32


class MergeTree(NamedTuple):
    """For each object: the earlier one that absorbed it, at which height, and how that changed the sum of spreads.

    A merge's height is the highest cost that it took to get there, so a cut at any height is a segmentation.
    """

    parents: Array
    heights: Array
    spread_changes: Array

    @classmethod
    def unmerged(cls, size: int) -> "MergeTree":
        return cls(
            parents=np.zeros(size, np.uint32),
            heights=np.full(size, np.inf, np.float32),
            spread_changes=np.zeros(size, np.float32),
        )


class _Links(NamedTuple):
    """Each object's edges, as a span of one pool. Edges that are gone stay listed until they are next met."""

    pool: Array
    starts: Array
    ends: Array


@kernel
def merge(
    objects: Array, edges: Array, numbers: Array, frozen: Array, criterion: Criterion, tree: MergeTree
) -> tuple[Array, int, bool]:
    """Merge in place until only frozen objects, and those that wait for them, have an edge under the limit.

    `numbers`, rising, are the objects' places in `tree`. Returns the edges' keys, which sort by cost or are GONE; the
    key of the limit; and whether it stopped early, because too much of the work was spent on hubs.
    """
    object_count = len(objects)
    # The extra key is that of the best edge of an object that has none.
    keys = np.empty(len(edges) + 1, np.int64)
    keys[-1] = GONE
    limit = _ordered(np.float32(criterion.limit)) << 32
    stale_edges = np.arange(len(edges) + 1, dtype=np.uint32)
    _rank_edges(objects, edges, stale_edges[:-1], criterion, keys)
    pool = np.empty(8 * len(edges) + 2, np.uint32)
    links = _Links(pool, np.zeros(object_count, np.int64), np.zeros(object_count, np.int64))
    pool_used = _link(edges, keys, links)

    best_edges = np.full(object_count, len(edges), np.uint32)
    pairs = np.empty(object_count // 2 + 1, np.uint32)
    # The objects whose best edge may have changed in the last pass. At first, that is all of them.
    changed = np.arange(object_count + 1, dtype=np.uint32)
    changed_count = object_count
    # For each object: the last pass in which it changed or merged, and the last merge that met it, by which edge.
    changed_in = np.zeros(object_count + 1, np.uint32)
    merged_in = np.zeros(object_count + 1, np.uint32)
    met_by = np.zeros(object_count + 1, np.uint32)
    met_via = np.zeros(object_count + 1, np.uint32)
    this_pass = _unsigned(0)
    merge_number = _unsigned(0)
    patience = len(edges) + _HUB_PATIENCE

    while changed_count and patience > 0:
        _find_best(changed[:changed_count], links, keys, best_edges)

        # List the edges that are the best of both their ends.
        pair_count = 0
        for candidate in changed[:changed_count]:
            edge = best_edges[candidate]
            if keys[edge] < limit:
                neighbour = _other_end(edges, edge, candidate)
                is_mutual = best_edges[neighbour] == edge
                listed_once = (candidate < neighbour) | (changed_in[neighbour] != this_pass)
                pairs[pair_count] = edge
                pair_count += is_mutual & listed_once & ~(frozen[candidate] | frozen[neighbour])

        # Merge them.
        if pool_used + 2 * len(edges) >= len(links.pool):
            pool_used = _link(edges, keys, links)
        this_pass += _unsigned(1)
        for pair in range(pair_count):
            edge = pairs[pair]
            kept = min(edges[edge, FIRST], edges[edge, SECOND])
            absorbed = max(edges[edge, FIRST], edges[edge, SECOND])
            absorb(objects, kept, absorbed, edges[edge, SHARED], criterion, numbers, tree)
            keys[edge] = GONE
            merge_number += _unsigned(1)
            pool_used = _join_links(kept, absorbed, edges, keys, links, pool_used, met_via, met_by, merge_number)
            changed[pair] = kept
            changed_in[kept] = this_pass
            merged_in[kept] = this_pass

        # List the merged objects' edges and neighbours, each once, for the next pass.
        changed_count = pair_count
        stale_count = 0
        for kept in changed[:pair_count]:
            patience -= max(links.ends[kept] - links.starts[kept] - HUB_EDGES, 0)
            for place in range(links.starts[kept], links.ends[kept]):
                edge = links.pool[np.uint64(place)]
                neighbour = _other_end(edges, edge, kept) if keys[edge] != GONE else kept
                stale_edges[stale_count] = edge
                stale_count += (kept < neighbour) | (merged_in[neighbour] != this_pass)
                changed[changed_count] = neighbour
                changed_count += changed_in[neighbour] != this_pass
                changed_in[neighbour] = this_pass
        _rank_edges(objects, edges, stale_edges[:stale_count], criterion, keys)
    return keys[:-1], limit, changed_count > 0


@inlined
def _other_end(edges: Array, edge: int, end: int) -> np.uint32:
    return _unsigned(edges[edge, FIRST] ^ edges[edge, SECOND] ^ end)


@kernel
def pixel_objects(levels: Array, rows: Array, cols: Array, tags: Array, criterion: Criterion) -> Array:
    """The rows for single pixels with (bands, pixels) whole values."""
    objects = np.zeros((len(rows), SUMS + 2 * len(levels)))
    heterogeneity = criterion.shape * (4 * criterion.compactness + (1 - criterion.compactness))
    for pixel in range(len(rows)):
        objects[pixel, TOP] = rows[pixel]
        objects[pixel, LEFT] = cols[pixel]
        objects[pixel, BOTTOM] = rows[pixel] + 1
        objects[pixel, RIGHT] = cols[pixel] + 1
        objects[pixel, PIXELS] = 1
        objects[pixel, PERIMETER] = 4
        objects[pixel, HETEROGENEITY] = heterogeneity
        objects[pixel, TAG] = tags[pixel] >> np.uint64(64 - _TAG_BITS)
        for band in range(len(levels)):
            value = np.float64(levels[band, pixel])
            objects[pixel, SUMS + 2 * band] = value
            objects[pixel, SUMS + 2 * band + 1] = value * value
    return objects


@inlined
def _together(objects: Array, first: int, second: int, shared: int, criterion: Criterion) -> tuple[float, float]:
    """The heterogeneity of two objects as one, and its colour part."""
    pixels = objects[first, PIXELS] + objects[second, PIXELS]
    colour = 0.0
    for band in range(len(criterion.band_weights)):
        sum_column = np.uint64(SUMS + 2 * band)
        squares_column = sum_column + _unsigned(1)
        total = objects[first, sum_column] + objects[second, sum_column]
        squares = objects[first, squares_column] + objects[second, squares_column]
        colour += criterion.band_weights[band] * np.sqrt(abs(pixels * squares - total * total))
    perimeter = objects[first, PERIMETER] + objects[second, PERIMETER] - 2.0 * shared
    height = max(objects[first, BOTTOM], objects[second, BOTTOM]) - min(objects[first, TOP], objects[second, TOP])
    width = max(objects[first, RIGHT], objects[second, RIGHT]) - min(objects[first, LEFT], objects[second, LEFT])
    compactness = criterion.compactness * np.sqrt(pixels)
    smoothness = (1 - criterion.compactness) * pixels / (2 * (height + width))
    return (1 - criterion.shape) * colour + criterion.shape * perimeter * (compactness + smoothness), colour


@inlined
def cost_of(objects: Array, first: int, second: int, shared: int, criterion: Criterion) -> float:
    """The heterogeneity that merging two objects would add."""
    heterogeneity, _ = _together(objects, first, second, shared, criterion)
    return heterogeneity - (objects[first, HETEROGENEITY] + objects[second, HETEROGENEITY])


@inlined
def _ordered(value: np.float32) -> int:
    """An integer that sorts as the float does."""
    bits = np.int64(np.float32(value).view(np.int32))
    return bits ^ (bits >> 31 & 0x7FFFFFFF)  # type: ignore[return-value]


@kernel
def _rank_edges(objects: Array, edges: Array, chosen: Array, criterion: Criterion, keys: Array) -> None:
    """Give the chosen edges keys that sort by cost.

    Ties go to the smaller pair, and then by a hash of its pixels. By id, a constant area would merge only once a pass.
    """
    for edge in chosen:
        first, second = edges[edge, FIRST], edges[edge, SECOND]
        cost = cost_of(objects, first, second, edges[edge, SHARED], criterion)
        pixels = np.float32(objects[first, PIXELS] + objects[second, PIXELS])
        # The float's exponent is its whole logarithm to base 2.
        log_size = (_ordered(pixels) >> 23) - 127
        tag = np.int64(objects[first, TAG]) ^ np.int64(objects[second, TAG])
        keys[edge] = (_ordered(np.float32(cost)) << 32) + (log_size << _TAG_BITS) + tag


@kernel
def _link(edges: Array, keys: Array, links: _Links) -> int:
    """List each object's edges afresh at the start of the pool, and return how much of it that takes."""
    pool, starts, ends = links
    # At first, `ends` counts each object's edges.
    ends[:] = 0
    for edge in range(len(edges)):
        for side in (FIRST, SECOND):
            ends[edges[edge, side]] += keys[edge] != GONE
    pool_used = 0
    for row in range(len(ends)):
        starts[row] = pool_used
        pool_used += ends[row]
        ends[row] = starts[row]
    for edge in range(len(edges)):
        if keys[edge] != GONE:
            for side in (FIRST, SECOND):
                pool[np.uint64(ends[edges[edge, side]])] = edge
                ends[edges[edge, side]] += 1
    return pool_used


@kernel
def _find_best(chosen: Array, links: _Links, keys: Array, best_edges: Array) -> None:
    """Find the cheapest edge of each chosen object, and drop the edges that are gone from its list."""
    pool, starts, ends = links
    for row in chosen:
        lowest_key = GONE
        best_edge = _unsigned(len(keys) - 1)
        end = starts[row]
        for place in range(starts[row], ends[row]):
            edge = pool[np.uint64(place)]
            key = keys[edge]
            pool[np.uint64(end)] = edge
            end += key != GONE
            best_edge = edge if key < lowest_key else best_edge
            lowest_key = min(key, lowest_key)
        ends[row] = end
        best_edges[row] = best_edge


@inlined
def absorb(
    objects: Array, kept: int, absorbed: int, shared: int, criterion: Criterion, numbers: Array, tree: MergeTree
) -> None:
    """Add one object's row to another's, and record the merge in the tree."""
    heterogeneity, colour = _together(objects, kept, absorbed, shared, criterion)
    cost = heterogeneity - (objects[kept, HETEROGENEITY] + objects[absorbed, HETEROGENEITY])
    objects[kept, PIXELS] += objects[absorbed, PIXELS]
    objects[kept, PERIMETER] += objects[absorbed, PERIMETER] - 2.0 * shared
    for column in (TOP, LEFT):
        objects[kept, column] = min(objects[kept, column], objects[absorbed, column])
    for column in (BOTTOM, RIGHT):
        objects[kept, column] = max(objects[kept, column], objects[absorbed, column])
    for column in range(SUMS, objects.shape[1]):
        objects[kept, np.uint64(column)] += objects[absorbed, np.uint64(column)]
    objects[kept, TAG] = np.int64(objects[kept, TAG]) ^ np.int64(objects[absorbed, TAG])
    objects[kept, HEIGHT] = max(cost, objects[kept, HEIGHT], objects[absorbed, HEIGHT])
    spread = colour / objects[kept, PIXELS]
    place = numbers[absorbed]
    tree.parents[place] = numbers[kept]
    tree.heights[place] = objects[kept, HEIGHT]
    tree.spread_changes[place] = spread - objects[kept, SPREAD] - objects[absorbed, SPREAD]
    objects[kept, HETEROGENEITY] = heterogeneity
    objects[kept, SPREAD] = spread


@inlined
def _join_links(
    kept: int,
    absorbed: int,
    edges: Array,
    keys: Array,
    links: _Links,
    pool_used: int,
    met_via: Array,
    met_by: Array,
    merge_number: np.uint32,
) -> int:
    """Give `kept` the edges of both, adding up those that lead to the same neighbour. Returns the pool's new use."""
    pool, starts, ends = links
    start = pool_used
    # An edge that is gone leads to this spare slot.
    nobody = _unsigned(len(met_via) - 1)
    for place in range(starts[kept], ends[kept]):
        edge = pool[np.uint64(place)]
        remains = keys[edge] != GONE
        neighbour = _other_end(edges, edge, kept) if remains else nobody
        met_via[neighbour] = edge
        met_by[neighbour] = merge_number
        pool[np.uint64(pool_used)] = edge
        pool_used += remains
    for place in range(starts[absorbed], ends[absorbed]):
        edge = pool[np.uint64(place)]
        remains = keys[edge] != GONE
        neighbour = _other_end(edges, edge, absorbed) if remains else nobody
        doubled = remains & (met_by[neighbour] == merge_number)
        edges[met_via[neighbour], SHARED] += edges[edge, SHARED] * doubled
        edges[edge, FIRST] = kept
        edges[edge, SECOND] = neighbour if remains else kept
        keys[edge] = GONE if doubled else keys[edge]
        pool[np.uint64(pool_used)] = edge
        pool_used += remains & ~doubled
    starts[kept] = start
    ends[kept] = pool_used
    ends[absorbed] = starts[absorbed]
    return pool_used


@kernel
def cut(parents: Array, heights: Array, limit: float) -> tuple[Array, int]:
    """Apply a tree's merges below `limit`. Returns the object of each leaf, numbered as they appear, and the count."""
    labels = np.zeros(len(parents), np.uint32)
    count = 0
    for leaf in range(len(labels)):
        merged = heights[leaf] < np.float32(limit)
        labels[leaf] = labels[parents[leaf]] if merged else count
        count += not merged
    return labels, count
