"""Segments a scene of any size into a hierarchy on disk, which can be cut at any scale of a range.

Blocks are merged on all cores, and each keeps its finest objects and their merge tree in a file. Their frontiers are
joined one row of blocks at a time, which gives one more tree: that of the objects that cross blocks.
"""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.objects.graph import Graph, join, merge_window, settle
from cropmap.objects.merging import Criterion, MergeTree, cut
from cropmap.objects.segmenter import Segmenter
from cropmap.objects.zones import Zones
from cropmap.scene.grid import Grid, Window
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import tile_side
from cropmap.tiles.runner import Runner

_BLOCKS_CACHED = 12
# Larger blocks leave fewer frontiers to join, and smaller ones keep more cores busy on a small scene.
_SMALL_SCENE = 2**24


@dataclass(frozen=True)
class Hierarchy:
    grid: Grid
    side: int
    files: dict[Window, Path]
    """The blocks that have data, in raster order."""
    crossing: MergeTree
    """Over the blocks' frontier objects, one block after another."""
    pixels: int

    def counts(self, scales: Sequence[float] | Array) -> Array:
        """The number of objects at each scale."""
        limits = np.square(scales, dtype=np.float64).astype(np.float32)
        counts = -np.searchsorted(np.sort(self.crossing.heights), limits)
        for path in self.files.values():
            with np.load(path) as block:
                heights = np.sort(block["heights"])
            counts += len(heights) - np.searchsorted(heights, limits)
        return counts


class Segments(Zones):
    """One level of a hierarchy. Objects are numbered through the blocks, skipping the parts of earlier ones."""

    def __init__(self, hierarchy: Hierarchy, scale: float) -> None:
        self.scale, self._hierarchy = scale, hierarchy
        self._first: dict[Window, int] = {}
        frontier, parts = [], 0
        for window, path in hierarchy.files.items():
            with np.load(path) as block:
                labels, count = cut(block["parents"], block["heights"], scale**2)
                frontier.append(labels[block["frontier"]] + np.uint32(parts))
            self._first[window] = parts
            parts += count
        numbers = np.concatenate(frontier)
        absorbed = hierarchy.crossing.heights < np.float32(scale**2)
        owners = numbers[~absorbed][cut(hierarchy.crossing.parents, hierarchy.crossing.heights, scale**2)[0][absorbed]]
        # The last entry stands beyond every part, so that a search always lands on one.
        self._absorbed, self._owners = np.append(numbers[absorbed], np.uint32(parts)), np.append(owners, np.uint32(0))
        self._runs = lru_cache(_BLOCKS_CACHED)(self._load)
        super().__init__(hierarchy.grid, parts - len(owners))

    def __reduce__(self) -> tuple[Any, ...]:
        return Segments, (self._hierarchy, self.scale)

    @property
    def mean_size(self) -> float:
        return self._hierarchy.pixels / self.count

    def read(self, window: Window) -> Array:
        ids = np.zeros(window.shape, np.uint32)
        for block in window.snapped(self._hierarchy.side).overlap(self.grid.window).cut(self._hierarchy.side):
            if block in self._first and (part := block.overlap(window)).size:
                starts, values = self._runs(block)
                rows, cols = part.within(block)
                first, last = np.searchsorted(starts, np.array([rows.start, rows.stop], np.int32) * block.shape[1])
                lines = np.repeat(values[first:last], np.diff(starts[first : last + 1])).reshape(-1, block.shape[1])
                ids[part.within(window)] = lines[:, cols]
        return ids

    def ids_in(self, coarser: "Segments") -> Array:
        """For each id, that of the object which holds it in a coarser level."""
        parents = np.zeros(self.count + 1, np.uint32)
        for block in self._first:
            parents[self._runs(block)[1]] = coarser._runs(block)[1]
        return parents

    def _load(self, window: Window) -> tuple[Array, Array]:
        """Where a block's runs start, and their ids."""
        with np.load(self._hierarchy.files[window]) as block:
            parts = cut(block["parents"], block["heights"], self.scale**2)[0] + np.uint32(self._first[window])
            places = np.searchsorted(self._absorbed, parts)
            owners = np.where(self._absorbed[places] == parts, self._owners[places], parts)
            ids = np.append(owners - np.searchsorted(self._absorbed, owners) + 1, 0).astype(np.uint32)
            return block["starts"], ids[block["labels"]]


def build_hierarchy(
    scene: Scene, segmenter: Segmenter, finest: float, coarsest: float, scratch: Path, runner: Runner
) -> Hierarchy:
    whole, criterion = scene.grid.window, segmenter.criterion(coarsest)
    side = tile_side(len(scene.bands), doubled=whole.size > _SMALL_SCENE)
    blocks, folder = whole.cut(side), Path(tempfile.mkdtemp(dir=scratch)).resolve()
    merged = runner.over_tiles("Segmenting", partial(_merge_block, scene, segmenter, criterion, finest), blocks)
    files: dict[Window, Path] = {}
    sizes: list[int] = []

    def rows_of_frontiers() -> Iterator[tuple[int, list[Graph]]]:
        for bottom, row in itertools.groupby(zip(blocks, merged, strict=True), lambda entry: entry[0].bottom):
            frontiers = []
            for block, arrays in ((block, arrays) for block, arrays in row if arrays):
                frontiers.append(Graph(*(arrays.pop(f"graph_{column.name}") for column in fields(Graph))))
                sizes.append(int(arrays.pop("pixels")[0]))
                files[block] = folder / f"{block.top}-{block.left}.npz"
                np.savez(files[block], allow_pickle=False, **arrays)
            yield bottom, frontiers

    crossing = _merge_frontiers(rows_of_frontiers(), whole, criterion)
    if not files:
        raise scene.no_data_error()
    return Hierarchy(scene.grid, side, files, crossing, sum(sizes))


def _merge_block(
    scene: Scene, segmenter: Segmenter, criterion: Criterion, finest: float, block: Window
) -> dict[str, Array]:
    levels, valid = segmenter.read(scene, block)
    if not valid.any():
        return {}
    merged = merge_window(levels, valid, block, scene.grid.window, criterion)
    tree = merged.tree
    labels, _ = cut(tree.parents, tree.heights, finest**2)
    roots = tree.heights >= np.float32(finest**2)
    image = np.append(labels.view(np.int32), np.int32(-1))[merged.entries]
    begins = np.ones(image.shape, bool)
    begins[:, 1:] = image[:, 1:] != image[:, :-1]
    return {
        "starts": np.append(np.flatnonzero(begins), image.size).astype(np.int32),
        "labels": image[begins],
        "parents": labels[tree.parents[roots]],
        "heights": tree.heights[roots],
        "frontier": labels[merged.frontier.numbers],
        "pixels": np.array([len(labels)]),
        **{f"graph_{name}": array for name, array in vars(merged.frontier).items()},
    }


def _merge_frontiers(rows: Iterator[tuple[int, list[Graph]]], whole: Window, criterion: Criterion) -> MergeTree:
    waiting: list[Graph] = []
    merges, total = [], 0
    for bottom, frontiers in rows:
        for frontier in frontiers:
            waiting.append(replace(frontier, numbers=np.arange(total, total + len(frontier.numbers), dtype=np.uint32)))
            total += len(frontier.numbers)
        if not waiting:
            continue
        graph = join(waiting)
        numbers, tree = graph.numbers, MergeTree.unmerged(len(graph.numbers))
        graph = replace(graph, numbers=np.arange(len(numbers), dtype=np.uint32))
        graph = settle(graph, whole._replace(bottom=bottom), whole, criterion, tree)
        waiting = [replace(graph, numbers=numbers[graph.numbers])]
        absorbed = np.isfinite(tree.heights)
        merges.append((numbers[absorbed], numbers[tree.parents[absorbed]], tree.heights[absorbed]))
    crossing = MergeTree.unmerged(total)
    for absorbed, parents, heights in merges:
        crossing.parents[absorbed], crossing.heights[absorbed] = parents, heights
    return crossing
