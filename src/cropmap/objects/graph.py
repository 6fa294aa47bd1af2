"""Merges a large image piece by piece, without seams.

A pixel on the edge of a piece does not know all of its neighbours, so it is frozen, and an object whose best
neighbour is frozen or waiting waits too. All other merges are those that the whole image would make. What still waits
is a thin frontier, which is joined to its neighbours' frontiers and merged on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array, hashed
from cropmap.objects.criterion import Criterion
from cropmap.objects.hubs import absorb_specks
from cropmap.objects.merging import (
    FIRST,
    GONE,
    LEFT,
    SECOND,
    TOP,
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
    """Objects and the edges between neighbours, as rows in the layout that `merging` defines."""

    objects: Array
    edges: Array
    numbers: Array
    """The objects' places in their merge tree."""
    frozen: Array


@dataclass(frozen=True)
class MergedWindow:
    """Every merge that a window can make by itself, and the objects that still wait."""

    entries: Array
    """Each pixel's place in the tree, and -1 where there is no data."""
    tree: MergeTree
    frontier: Graph


def merge_window(levels: Array, valid: Array, window: Window, whole: Window, criterion: Criterion) -> MergedWindow:
    """Merge the pixels of `window`, which is part of an image that spans `whole`."""
    entries = np.full(window.shape, -1, np.int32)
    tree = MergeTree.unmerged(int(valid.sum()))
    frontiers = []
    next_number = 0
    for piece in window.cut(PIECE):
        rows, cols = piece.within(window)
        piece_valid = valid[rows, cols]
        graph = _pixel_graph(levels[:, rows, cols], piece_valid, piece, next_number, criterion)
        entries[rows, cols][piece_valid] = graph.numbers
        next_number += len(graph.numbers)
        frontiers.append(settle(graph, piece, whole, criterion, tree))
    frontier = settle(join(frontiers), window, whole, criterion, tree)
    return MergedWindow(entries, tree, frontier)


def settle(graph: Graph, covered: Window, whole: Window, criterion: Criterion, tree: MergeTree) -> Graph:
    """Make every merge that does not depend on what lies outside `covered`, and return the frontier."""
    frozen = _still_frozen(graph, covered, whole)
    edges = graph.edges
    interrupted = True
    while interrupted:
        keys, limit, interrupted = merge(graph.objects, edges, graph.numbers, frozen, criterion, tree)
        remaining = keys != GONE
        edges = edges.compress(remaining, axis=0)
        keys = keys[remaining]
        if interrupted and len(edges):
            edges = absorb_specks(graph.objects, edges, keys, graph.numbers, frozen, criterion, tree)

    kept = frozen.copy()
    waiting_edges = edges.compress(keys < limit, axis=0)
    kept[waiting_edges[:, :2]] = True
    for _ in range(_RINGS_KEPT):
        near = kept[edges[:, FIRST]] | kept[edges[:, SECOND]]
        kept[edges.compress(near, axis=0)[:, :2]] = True
    edges = edges.compress(kept[edges[:, FIRST]] & kept[edges[:, SECOND]], axis=0)
    new_rows = np.cumsum(kept, dtype=np.int32) - 1
    edges[:, :2] = new_rows[edges[:, :2]]
    return Graph(
        objects=graph.objects.compress(kept, axis=0), edges=edges, numbers=graph.numbers[kept], frozen=frozen[kept]
    )


def _still_frozen(graph: Graph, covered: Window, whole: Window) -> Array:
    """Which of the frozen pixels lie on a side of `covered` beyond which the image goes on."""
    rows = graph.objects[graph.frozen, TOP]
    cols = graph.objects[graph.frozen, LEFT]
    pixel_sides = (rows, cols, rows + 1, cols + 1)
    on_open_side = np.zeros(len(rows), bool)
    for pixel_side, covered_side, image_side in zip(pixel_sides, covered, whole, strict=True):
        if covered_side != image_side:
            on_open_side |= pixel_side == covered_side
    frozen = np.zeros(len(graph.objects), bool)
    frozen[graph.frozen] = on_open_side
    return frozen


def join(graphs: Sequence[Graph]) -> Graph:
    """One graph, with edges between the frozen pixels that face each other. The graphs' numbers must rise."""
    sizes = [len(graph.objects) for graph in graphs]
    starts = np.cumsum(sizes) - sizes
    edges = [graph.edges + np.array([start, start, 0], np.uint32) for graph, start in zip(graphs, starts, strict=True)]
    objects = np.concatenate([graph.objects for graph in graphs])
    numbers = np.concatenate([graph.numbers for graph in graphs])
    frozen = np.concatenate([graph.frozen for graph in graphs])

    pixels = np.flatnonzero(frozen)
    graph_of_pixel = np.searchsorted(starts, pixels, "right")
    rows = objects[pixels, TOP].astype(np.int64)
    cols = objects[pixels, LEFT].astype(np.int64)
    places = tile_keys(rows, cols, 1)
    for down, across in ((1, 0), (0, 1)):
        next_places = tile_keys(rows + down, cols + across, 1)
        _, before, after = np.intersect1d(next_places, places, assume_unique=True, return_indices=True)
        facing = graph_of_pixel[before] != graph_of_pixel[after]
        edges.append(_unit_edges(pixels[before[facing]], pixels[after[facing]]))
    return Graph(objects=objects, edges=np.concatenate(edges), numbers=numbers, frozen=frozen)


def _pixel_graph(levels: Array, valid: Array, piece: Window, first_number: int, criterion: Criterion) -> Graph:
    """A graph in which each valid pixel is an object, and those on the piece's rim are frozen."""
    rows, cols = np.nonzero(valid)
    rows = rows + piece.top
    cols = cols + piece.left
    values = levels.reshape(len(levels), -1).compress(valid.ravel(), axis=1)
    tags = hashed(tile_keys(rows, cols, 1))

    object_at = np.full(valid.shape, -1, np.int32)
    object_at[valid] = np.arange(len(rows))
    side_by_side = valid[:, :-1] & valid[:, 1:]
    stacked = valid[:-1] & valid[1:]
    edges_across = _unit_edges(object_at[:, :-1][side_by_side], object_at[:, 1:][side_by_side])
    edges_down = _unit_edges(object_at[:-1][stacked], object_at[1:][stacked])

    rim = np.ones(valid.shape, bool)
    rim[1:-1, 1:-1] = False
    return Graph(
        objects=pixel_objects(values, rows, cols, tags, criterion),
        edges=np.concatenate([edges_across, edges_down]),
        numbers=np.arange(first_number, first_number + len(rows), dtype=np.uint32),
        frozen=rim[valid],
    )


def _unit_edges(first: Array, second: Array) -> Array:
    """Edges between objects that share one side of a pixel."""
    edges = np.ones((len(first), 3), np.uint32)
    edges[:, FIRST] = first
    edges[:, SECOND] = second
    return edges
