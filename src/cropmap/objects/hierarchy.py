"""Segments a scene of any size into a hierarchy on disk, which can be cut at any scale of a range.

Blocks are merged on all cores, and each keeps its finest objects and their merge tree in a file. Their frontiers are
joined one row of blocks at a time, which gives one more tree: that of the objects that cross blocks.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.objects.criterion import Criterion
from cropmap.objects.graph import Graph, join, merge_window, settle
from cropmap.objects.merging import MergeTree, cut
from cropmap.objects.segmenter import Segmenter
from cropmap.objects.zones import Zones
from cropmap.scene.grid import Grid, Window
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import tile_side
from cropmap.tiles.runner import Runner

# A window and its margin meet up to nine blocks.
_BLOCKS_CACHED = 12
# Larger blocks leave fewer frontiers to join, and smaller ones keep more cores busy on a small scene.
_SMALL_SCENE = 2**24


@dataclass(frozen=True)
class Hierarchy:
    """A scene's merges: those within each block in a file, and those across blocks in memory."""

    grid: Grid
    side: int
    """The side of a block, in pixels."""
    files: dict[Window, Path]
    """The blocks that have data, in raster order."""
    crossing: MergeTree
    """The merge tree of the blocks' frontier objects, one block after another."""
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
        self.scale = scale
        self._hierarchy = hierarchy
        # A part is an object as one block sees it. Parts are numbered through the blocks, from 0.
        self._first_part: dict[Window, int] = {}
        part_count = 0
        frontiers = []
        for window, path in hierarchy.files.items():
            with np.load(path) as block:
                labels, count = cut(block["parents"], block["heights"], scale**2)
                frontiers.append(labels[block["frontier"]] + np.uint32(part_count))
            self._first_part[window] = part_count
            part_count += count
        frontier_parts = np.concatenate(frontiers)

        crossing = hierarchy.crossing
        crossing_labels, _ = cut(crossing.parents, crossing.heights, scale**2)
        absorbed = crossing.heights < np.float32(scale**2)
        owners = frontier_parts[~absorbed][crossing_labels[absorbed]]
        # The parts that belong to an earlier part, and that part. The last entry stands beyond every part, so that a
        # search always lands on one.
        self._absorbed = np.append(frontier_parts[absorbed], np.uint32(part_count))
        self._owners = np.append(owners, np.uint32(0))
        self._runs = lru_cache(_BLOCKS_CACHED)(self._load)
        super().__init__(hierarchy.grid, part_count - len(owners))

    def __reduce__(self) -> tuple[Any, ...]:
        return Segments, (self._hierarchy, self.scale)

    @property
    def mean_size(self) -> float:
        return self._hierarchy.pixels / self.count

    def read(self, window: Window) -> Array:
        ids = np.zeros(window.shape, np.uint32)
        side = self._hierarchy.side
        for block in window.snapped(side).overlap(self.grid.window).cut(side):
            overlap = block.overlap(window)
            if block not in self._first_part or not overlap.size:
                continue
            run_starts, run_ids = self._runs(block)
            rows, cols = overlap.within(block)
            _, width = block.shape
            first, last = np.searchsorted(run_starts, np.array([rows.start, rows.stop], np.int32) * width)
            run_lengths = np.diff(run_starts[first : last + 1])
            whole_rows = np.repeat(run_ids[first:last], run_lengths).reshape(-1, width)
            ids[overlap.within(window)] = whole_rows[:, cols]
        return ids

    def ids_in(self, coarser: "Segments") -> Array:
        """For each id, that of the object which holds it in a coarser level."""
        parents = np.zeros(self.count + 1, np.uint32)
        for block in self._first_part:
            _, fine_ids = self._runs(block)
            _, coarse_ids = coarser._runs(block)
            parents[fine_ids] = coarse_ids
        return parents

    def _load(self, window: Window) -> tuple[Array, Array]:
        """Where a block's runs start, and their ids."""
        with np.load(self._hierarchy.files[window]) as block:
            labels, _ = cut(block["parents"], block["heights"], self.scale**2)
            parts = labels + np.uint32(self._first_part[window])
            places = np.searchsorted(self._absorbed, parts)
            owners = np.where(self._absorbed[places] == parts, self._owners[places], parts)
            absorbed_before = np.searchsorted(self._absorbed, owners)
            # A run without data has the label -1, which picks the 0 at the end.
            ids = np.append(owners - absorbed_before + 1, 0).astype(np.uint32)
            return block["starts"], ids[block["labels"]]


def build_hierarchy(
    scene: Scene, segmenter: Segmenter, finest: float, coarsest: float, scratch: Path, runner: Runner
) -> Hierarchy:
    """Merge the scene so that it can be cut at any scale from `finest` to `coarsest`. Its files go under `scratch`."""
    whole = scene.grid.window
    criterion = segmenter.criterion(coarsest)
    side = tile_side(len(scene.bands), doubled=whole.size > _SMALL_SCENE)
    blocks = whole.cut(side)
    folder = Path(tempfile.mkdtemp(dir=scratch)).resolve()
    merged = runner.over_tiles("Segmenting", partial(_merge_block, scene, segmenter, criterion, finest), blocks)
    files: dict[Window, Path] = {}
    pixel_counts: list[int] = []

    def save_block(block: Window, arrays: dict[str, Array]) -> Graph:
        """Write all but the block's frontier to its file, and return the frontier."""
        frontier = Graph(**{field.name: arrays.pop(f"graph_{field.name}") for field in fields(Graph)})
        pixel_counts.append(int(arrays.pop("pixels")[0]))
        files[block] = folder / f"{block.top}-{block.left}.npz"
        np.savez(files[block], allow_pickle=False, **arrays)
        return frontier

    def rows_of_frontiers() -> Iterator[tuple[int, list[Graph]]]:
        frontiers = []
        for block, arrays in zip(blocks, merged, strict=True):
            if arrays:
                frontiers.append(save_block(block, arrays))
            if block.right == whole.right:
                yield block.bottom, frontiers
                frontiers = []

    crossing = _merge_frontiers(rows_of_frontiers(), whole, criterion)
    if not files:
        raise scene.no_data_error()
    return Hierarchy(grid=scene.grid, side=side, files=files, crossing=crossing, pixels=sum(pixel_counts))


def _merge_block(
    scene: Scene, segmenter: Segmenter, criterion: Criterion, finest: float, block: Window
) -> dict[str, Array]:
    """A block's finest objects as runs, with their merge tree and the frontier. It is empty where there is no data."""
    levels, valid = segmenter.read(scene, block)
    if not valid.any():
        return {}
    merged = merge_window(levels, valid, block, scene.grid.window, criterion)
    tree = merged.tree
    labels, _ = cut(tree.parents, tree.heights, finest**2)
    roots = tree.heights >= np.float32(finest**2)
    # A pixel without data has the entry -1, which picks the -1 at the end.
    image = np.append(labels.view(np.int32), np.int32(-1))[merged.entries]
    begins_run = np.ones(image.shape, bool)
    begins_run[:, 1:] = image[:, 1:] != image[:, :-1]
    return {
        "starts": np.append(np.flatnonzero(begins_run), image.size).astype(np.int32),
        "labels": image[begins_run],
        "parents": labels[tree.parents[roots]],
        "heights": tree.heights[roots],
        "frontier": labels[merged.frontier.numbers],
        "pixels": np.array([len(labels)]),
        **{f"graph_{name}": array for name, array in vars(merged.frontier).items()},
    }


def _merge_frontiers(rows: Iterator[tuple[int, list[Graph]]], whole: Window, criterion: Criterion) -> MergeTree:
    """The tree of the merges across blocks. Each row of blocks comes as its bottom edge and its frontiers."""
    waiting: list[Graph] = []
    merges = []
    object_count = 0
    for bottom, frontiers in rows:
        for frontier in frontiers:
            waiting.append(_renumbered(frontier, first=object_count))
            object_count += len(frontier.numbers)
        if not waiting:
            continue
        graph = join(waiting)
        # Each row is merged in a small tree of its own. `numbers` leads back from that to the tree of all rows.
        numbers = graph.numbers
        tree = MergeTree.unmerged(len(numbers))
        graph = settle(_renumbered(graph, first=0), whole._replace(bottom=bottom), whole, criterion, tree)
        waiting = [replace(graph, numbers=numbers[graph.numbers])]
        absorbed = np.isfinite(tree.heights)
        merges.append((numbers[absorbed], numbers[tree.parents[absorbed]], tree.heights[absorbed]))
    crossing = MergeTree.unmerged(object_count)
    for absorbed, parents, heights in merges:
        crossing.parents[absorbed] = parents
        crossing.heights[absorbed] = heights
    return crossing


def _renumbered(graph: Graph, first: int) -> Graph:
    return replace(graph, numbers=np.arange(first, first + len(graph.numbers), dtype=np.uint32))
