"""Merges a large image piece by piece, without seams.

A pixel on the edge of a piece does not know all of its neighbours, so it is frozen, and an object whose best
neighbour is frozen or waiting waits too. All other merges are those that the whole image would make. What still waits
is a thin frontier, which is joined to its neighbours' frontiers and merged on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array, hashed
from cropmap.objects.hubs import absorb_specks
from cropmap.objects.merging import (
    FIRST,
    GONE,
    LEFT,
    SECOND,
    TOP,
    Criterion,
    MergeTree,
    merge,
    pixel_objects,
)
from cropmap.scene.grid import Window
from cropmap.tiles.plan import tile_keys

# Small enough for the processor's cache.
PIECE = 128
# Settled objects stay in a frontier if they are this near to a waiting one, whose growth may yet attract them.
_RINGS_KEPT = 2


@dataclass(frozen=True)
class Graph:
    objects: Array
    edges: Array
    numbers: Array
    """The objects' places in their merge tree."""
    frozen: Array


@dataclass(frozen=True)
class MergedWindow:
    entries: Array
    """Each pixel's place in the tree, and -1 where there is no data."""
    tree: MergeTree
    frontier: Graph


def merge_window(levels: Array, valid: Array, window: Window, whole: Window, criterion: Criterion) -> MergedWindow:
    """Merge the pixels of `window`, which is part of an image that spans `whole`."""
    entries = np.full(window.shape, -1, np.int32)
    tree = MergeTree.unmerged(int(valid.sum()))
    frontiers, first = [], 0
    for piece in window.cut(PIECE):
        own = piece.within(window)
        graph = _pixel_graph(levels[:, *own], valid[own], piece, first, criterion)
        entries[own][valid[own]] = graph.numbers
        first += len(graph.numbers)
        frontiers.append(settle(graph, piece, whole, criterion, tree))
    return MergedWindow(entries, tree, settle(join(frontiers), window, whole, criterion, tree))


def settle(graph: Graph, covered: Window, whole: Window, criterion: Criterion, tree: MergeTree) -> Graph:
    """Make every merge that does not depend on what lies outside `covered`, and return the frontier."""
    frozen = np.zeros(len(graph.objects), bool)
    rows, cols = (graph.objects[graph.frozen, axis] for axis in (TOP, LEFT))
    sides = zip((rows, cols, rows + 1, cols + 1), covered, whole, strict=True)
    frozen[graph.frozen] = np.logical_or.reduce([(at == edge) & (edge != end) for at, edge, end in sides])
    edges, interrupted = graph.edges, True
    while interrupted:
        keys, limit, interrupted = merge(graph.objects, edges, graph.numbers, frozen, criterion, tree)
        edges, keys = edges.compress(keys != GONE, axis=0), keys[keys != GONE]
        if interrupted and len(edges):
            edges = absorb_specks(graph.objects, edges, keys, graph.numbers, frozen, criterion, tree)
    kept = frozen.copy()
    kept[edges.compress(keys < limit, axis=0)[:, :2]] = True
    for _ in range(_RINGS_KEPT):
        near = kept[edges[:, FIRST]] | kept[edges[:, SECOND]]
        kept[edges.compress(near, axis=0)[:, :2]] = True
    edges = edges.compress(kept[edges[:, FIRST]] & kept[edges[:, SECOND]], axis=0)
    edges[:, :2] = (np.cumsum(kept, dtype=np.int32) - 1)[edges[:, :2]]
    return Graph(graph.objects.compress(kept, axis=0), edges, graph.numbers[kept], frozen[kept])


def join(graphs: Sequence[Graph]) -> Graph:
    """One graph, with edges between the frozen pixels that face each other. The graphs' numbers must rise."""
    sizes = [len(graph.objects) for graph in graphs]
    starts = np.cumsum(sizes) - sizes
    edges = [graph.edges + np.array([start, start, 0], np.uint32) for graph, start in zip(graphs, starts, strict=True)]
    objects = np.concatenate([graph.objects for graph in graphs])
    frozen = np.concatenate([graph.frozen for graph in graphs])
    pixels = np.flatnonzero(frozen)
    parts = np.searchsorted(starts, pixels, "right")
    rows, cols = (objects[pixels, axis].astype(np.int64) for axis in (TOP, LEFT))
    places = tile_keys(rows, cols, 1)
    for down, across in ((1, 0), (0, 1)):
        _, own, other = np.intersect1d(tile_keys(rows + down, cols + across, 1), places, True, True)
        facing = parts[own] != parts[other]
        edges.append(_unit_edges(pixels[own[facing]], pixels[other[facing]]))
    return Graph(objects, np.concatenate(edges), np.concatenate([graph.numbers for graph in graphs]), frozen)


def _pixel_graph(levels: Array, valid: Array, piece: Window, first: int, criterion: Criterion) -> Graph:
    rows, cols = np.nonzero(valid)
    index = np.full(valid.shape, -1, np.int32)
    index[valid] = np.arange(len(rows))
    rim = np.ones(valid.shape, bool)
    rim[1:-1, 1:-1] = False
    rows, cols = rows + piece.top, cols + piece.left
    values = levels.reshape(len(levels), -1).compress(valid.ravel(), axis=1)
    objects = pixel_objects(values, rows, cols, hashed(tile_keys(rows, cols, 1)), criterion)
    across, down = valid[:, :-1] & valid[:, 1:], valid[:-1] & valid[1:]
    edges = [_unit_edges(index[:, :-1][across], index[:, 1:][across]), _unit_edges(index[:-1][down], index[1:][down])]
    return Graph(objects, np.concatenate(edges), np.arange(first, first + len(rows), dtype=np.uint32), rim[valid])


def _unit_edges(first: Array, second: Array) -> Array:
    edges = np.ones((len(first), 3), np.uint32)
    edges[:, FIRST], edges[:, SECOND] = first, second
    return edges
