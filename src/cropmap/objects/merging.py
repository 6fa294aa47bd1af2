"""Baatz-Schäpe region merging by local mutual best fitting, on a graph of objects.

In each pass, two objects merge if each is the other's cheapest neighbour. Only what lies beside a merge is looked at
again, so a pass costs as much as it changes.
"""

from typing import NamedTuple

import numpy as np

from cropmap.arrays import Array, inlined, kernel

# An object's row: these, then each band's sum and sum of squares. Pixel values are whole, so the sums are exact.
TOP, LEFT, BOTTOM, RIGHT, PIXELS, PERIMETER, HETEROGENEITY, SPREAD, HEIGHT, TAG, SUMS = range(11)
# An edge's row: its two objects, and the pixel sides that they share.
FIRST, SECOND, SHARED = range(3)

GONE = np.iinfo(np.int64).max
HUB_EDGES = 64
_TAG_BITS = 26
_HUB_PATIENCE = 20_000
_u = np.uint32


class Criterion(NamedTuple):
    band_weights: Array
    shape: float
    compactness: float
    limit: float
    """Merges cost less than this: the scale squared."""


class MergeTree(NamedTuple):
    """For each object: the earlier one that absorbed it, at which height, and how that changed the sum of spreads.

    A merge's height is the highest cost that it took to get there, so a cut at any height is a segmentation.
    """

    parents: Array
    heights: Array
    spread_changes: Array

    @classmethod
    def unmerged(cls, size: int) -> "MergeTree":
        return cls(np.zeros(size, np.uint32), np.full(size, np.inf, np.float32), np.zeros(size, np.float32))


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
    count = len(objects)
    keys = np.empty(len(edges) + 1, np.int64)
    keys[-1] = GONE
    stale = np.arange(len(edges) + 1, dtype=np.uint32)
    _rank_edges(objects, edges, stale[:-1], criterion, keys)
    links = _Links(np.empty(8 * len(edges) + 2, np.uint32), np.zeros(count, np.int64), np.zeros(count, np.int64))
    used = _link(edges, keys, links)
    limit = _ordered(np.float32(criterion.limit)) << 32
    best = np.full(count, len(edges), np.uint32)
    changed, changes = np.arange(count + 1, dtype=np.uint32), count
    pairs, via = np.empty(count // 2 + 1, np.uint32), np.zeros(count + 1, np.uint32)
    changed_in, merged_in, met_by = np.zeros((3, count + 1), np.uint32)
    turn, merges = _u(0), _u(0)
    patience = len(edges) + _HUB_PATIENCE
    while changes and patience > 0:
        _find_best(changed[:changes], links, keys, best)
        found = 0
        for own in changed[:changes]:
            edge = best[own]
            if keys[edge] < limit:
                other = _u(edges[edge, FIRST] ^ edges[edge, SECOND] ^ own)
                once = (own < other) | (changed_in[other] != turn)
                pairs[found] = edge
                found += (best[other] == edge) & once & ~(frozen[own] | frozen[other])
        if used + 2 * len(edges) >= len(links.pool):
            used = _link(edges, keys, links)
        turn += _u(1)
        for pair in range(found):
            edge = pairs[pair]
            kept, absorbed = min(edges[edge, FIRST], edges[edge, SECOND]), max(edges[edge, FIRST], edges[edge, SECOND])
            absorb(objects, kept, absorbed, edges[edge, SHARED], criterion, numbers, tree)
            keys[edge] = GONE
            merges += _u(1)
            used = _join_links(kept, absorbed, edges, keys, links, used, via, met_by, merges)
            changed[pair], changed_in[kept], merged_in[kept] = kept, turn, turn
        changes, outdated = found, 0
        for kept in changed[:found]:
            patience -= max(links.ends[kept] - links.starts[kept] - HUB_EDGES, 0)
            for place in range(links.starts[kept], links.ends[kept]):
                edge = links.pool[np.uint64(place)]
                other = _u(edges[edge, FIRST] ^ edges[edge, SECOND] ^ kept) if keys[edge] != GONE else kept
                stale[outdated], changed[changes] = edge, other
                outdated += (kept < other) | (merged_in[other] != turn)
                changes += changed_in[other] != turn
                changed_in[other] = turn
        _rank_edges(objects, edges, stale[:outdated], criterion, keys)
    return keys[:-1], limit, changes > 0


@kernel
def pixel_objects(levels: Array, rows: Array, cols: Array, tags: Array, criterion: Criterion) -> Array:
    """The rows for single pixels with (bands, pixels) whole values."""
    objects = np.zeros((len(rows), SUMS + 2 * len(levels)))
    alone = criterion.shape * (4 * criterion.compactness + (1 - criterion.compactness))
    for pixel in range(len(rows)):
        objects[pixel, TOP], objects[pixel, BOTTOM] = rows[pixel], rows[pixel] + 1
        objects[pixel, LEFT], objects[pixel, RIGHT] = cols[pixel], cols[pixel] + 1
        objects[pixel, PIXELS], objects[pixel, PERIMETER], objects[pixel, HETEROGENEITY] = 1, 4, alone
        objects[pixel, TAG] = tags[pixel] >> np.uint64(64 - _TAG_BITS)
        for band in range(len(levels)):
            value = np.float64(levels[band, pixel])
            objects[pixel, SUMS + 2 * band], objects[pixel, SUMS + 2 * band + 1] = value, value * value
    return objects


@inlined
def _together(objects: Array, first: int, second: int, shared: int, criterion: Criterion) -> tuple[float, float]:
    """The heterogeneity of two objects as one, and its colour part."""
    pixels = objects[first, PIXELS] + objects[second, PIXELS]
    colour = 0.0
    for band in range(len(criterion.band_weights)):
        column = np.uint64(SUMS + 2 * band)
        total = objects[first, column] + objects[second, column]
        squares = objects[first, column + _u(1)] + objects[second, column + _u(1)]
        colour += criterion.band_weights[band] * np.sqrt(abs(pixels * squares - total * total))
    perimeter = objects[first, PERIMETER] + objects[second, PERIMETER] - 2.0 * shared
    height = max(objects[first, BOTTOM], objects[second, BOTTOM]) - min(objects[first, TOP], objects[second, TOP])
    width = max(objects[first, RIGHT], objects[second, RIGHT]) - min(objects[first, LEFT], objects[second, LEFT])
    form = criterion.compactness * np.sqrt(pixels) + (1 - criterion.compactness) * pixels / (2 * (height + width))
    return (1 - criterion.shape) * colour + criterion.shape * perimeter * form, colour


@inlined
def cost_of(objects: Array, first: int, second: int, shared: int, criterion: Criterion) -> float:
    heterogeneity, _ = _together(objects, first, second, shared, criterion)
    return heterogeneity - (objects[first, HETEROGENEITY] + objects[second, HETEROGENEITY])


@inlined
def _ordered(value: np.float32) -> int:
    """An integer that sorts as the float does."""
    bits = np.int64(np.float32(value).view(np.int32))
    return bits ^ (bits >> 31 & 0x7FFFFFFF)  # type: ignore[return-value]


@kernel
def _rank_edges(objects: Array, edges: Array, chosen: Array, criterion: Criterion, keys: Array) -> None:
    """Ties go to the smaller pair and then by a hash of its pixels: by id, a constant area would merge once a pass."""
    for edge in chosen:
        first, second = edges[edge, FIRST], edges[edge, SECOND]
        cost = cost_of(objects, first, second, edges[edge, SHARED], criterion)
        octave = (_ordered(np.float32(objects[first, PIXELS] + objects[second, PIXELS])) >> 23) - 127
        tag = np.int64(objects[first, TAG]) ^ np.int64(objects[second, TAG])
        keys[edge] = (_ordered(np.float32(cost)) << 32) + (octave << _TAG_BITS) + tag


@kernel
def _link(edges: Array, keys: Array, links: _Links) -> int:
    """List each object's edges afresh at the start of the pool, and return how much of it that takes."""
    pool, starts, ends = links
    ends[:] = 0
    for edge in range(len(edges)):
        for side in (FIRST, SECOND):
            ends[edges[edge, side]] += keys[edge] != GONE
    used = 0
    for own in range(len(ends)):
        starts[own] = used
        used += ends[own]
        ends[own] = starts[own]
    for edge in range(len(edges)):
        if keys[edge] != GONE:
            for side in (FIRST, SECOND):
                pool[np.uint64(ends[edges[edge, side]])] = edge
                ends[edges[edge, side]] += 1
    return used


@kernel
def _find_best(chosen: Array, links: _Links, keys: Array, best: Array) -> None:
    pool, starts, ends = links
    for own in chosen:
        lowest, winner, end = GONE, _u(len(keys) - 1), starts[own]
        for place in range(starts[own], ends[own]):
            edge = pool[np.uint64(place)]
            key = keys[edge]
            pool[np.uint64(end)] = edge
            end += key != GONE
            winner = edge if key < lowest else winner
            lowest = min(key, lowest)
        ends[own], best[own] = end, winner


@inlined
def absorb(
    objects: Array, kept: int, absorbed: int, shared: int, criterion: Criterion, numbers: Array, tree: MergeTree
) -> None:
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
    spread, place = colour / objects[kept, PIXELS], numbers[absorbed]
    tree.parents[place], tree.heights[place] = numbers[kept], objects[kept, HEIGHT]
    tree.spread_changes[place] = spread - objects[kept, SPREAD] - objects[absorbed, SPREAD]
    objects[kept, HETEROGENEITY], objects[kept, SPREAD] = heterogeneity, spread


@inlined
def _join_links(
    kept: int,
    absorbed: int,
    edges: Array,
    keys: Array,
    links: _Links,
    used: int,
    via: Array,
    met_by: Array,
    merge: np.uint32,
) -> int:
    """Give `kept` the edges of both, adding up those that lead to the same neighbour."""
    pool, starts, ends = links
    start, nobody = used, _u(len(via) - 1)
    for place in range(starts[kept], ends[kept]):
        edge = pool[np.uint64(place)]
        remains = keys[edge] != GONE
        other = _u(edges[edge, FIRST] ^ edges[edge, SECOND] ^ kept) if remains else nobody
        via[other], met_by[other], pool[np.uint64(used)] = edge, merge, edge
        used += remains
    for place in range(starts[absorbed], ends[absorbed]):
        edge = pool[np.uint64(place)]
        remains = keys[edge] != GONE
        other = _u(edges[edge, FIRST] ^ edges[edge, SECOND] ^ absorbed) if remains else nobody
        doubled = remains & (met_by[other] == merge)
        edges[via[other], SHARED] += edges[edge, SHARED] * doubled
        edges[edge, FIRST], edges[edge, SECOND] = kept, other if remains else kept
        keys[edge] = GONE if doubled else keys[edge]
        pool[np.uint64(used)] = edge
        used += remains & ~doubled
    starts[kept], ends[kept], ends[absorbed] = start, used, starts[absorbed]
    return used


@kernel
def cut(parents: Array, heights: Array, limit: float) -> tuple[Array, int]:
    """A tree's objects with the merges below `limit`: each entry's object, in order of appearance, and their count."""
    labels, count = np.zeros(len(parents), np.uint32), 0
    for entry in range(len(labels)):
        merged = heights[entry] < np.float32(limit)
        labels[entry] = labels[parents[entry]] if merged else count
        count += not merged
    return labels, count
