"""Forest prediction, 64 pixels to a comparison.

A group of 64 pixels goes down a tree together, as a bit mask that divides wherever its pixels disagree. That is fast
when the pixels of a group are alike, so they are first sorted by the leaves that they reach in a few of the trees.
"""

import math
from collections.abc import Callable

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.learners.lanes import LANES, ROW, above, add_row, fill_where

# The pixels that go down a tree in one walk: sixteen groups.
_BLOCK = 16 * LANES
# Strides that are a power of two would put every row in the same cache set.
_STRIDE = _BLOCK + 16
# A level holds at most one entry for each pixel. The rest is room for entries that are written but not kept.
_QUEUE_ROW = _BLOCK + 72
# Two rows each for this level, the next and the leaves, and one for the comparisons.
_QUEUE_SIZE = 7 * _QUEUE_ROW
# A sorting key holds a pixel's leaves in this many trees and then its position, all within 63 bits.
_GUIDE_TREES = 3
_LEAF_BITS = 13
_POSITION_BITS = 22
# Pixels are sorted in batches small enough to stay in the cache.
_BATCH_VALUES = 2**20
# With fewer blocks in a batch, sorting would find few pixels that are alike.
_FEWEST_BLOCKS = 4
_CACHE_LINE_BYTES = 64

# Indices in the kernels are unsigned, so that Numba leaves out its check for negative ones.
_u64 = np.uint64
# The words of a packed node. A leaf's child is its row of class shares, and its last word is 0.
_THRESHOLD = _u64(0)
_FEATURE = _u64(1)
_CHILD = _u64(2)
_IS_SPLIT = _u64(3)
_NODE_WORDS = 4
# A place in the queue holds its group's first pixel in the high half, and its node in the low half.
_GROUP_SHIFT = _u64(32)
_NODE_MASK = _u64(0xFFFFFFFF)


def pack_nodes(feature: Array, threshold: Array, child: Array) -> Array:
    """Four words to a node, so that a visit touches one cache line."""
    is_split = feature >= 0
    child_offset = np.where(is_split, _NODE_WORDS * child, ROW * child)
    words = [threshold.view(np.uint32), np.maximum(feature, 0), child_offset, is_split]
    return np.column_stack(words).astype(np.uint32).ravel()


def sum_leaves(table: Array, nodes: Array, roots: Array, leaves: Array, prepare: Callable[[Array], Array]) -> Array:
    """The rows of `leaves` that each pixel of (features, pixels) reaches, summed over the trees: (classes, pixels).

    `prepare` turns some pixels of the table into the features that the trees split on. It is called for one batch at
    a time, so that the whole table is never copied.
    """
    pixels = table.shape[1]
    features = len(prepare(table[:, :0]))
    if features <= nodes[_FEATURE::_NODE_WORDS].max():
        raise ValueError("the forest uses more features than the table has")
    pages = _pages(leaves)
    root_offsets = _NODE_WORDS * roots
    batch_size = max(_BATCH_VALUES // features // _BLOCK, _FEWEST_BLOCKS) * _BLOCK
    block_count = math.ceil(min(batch_size, pixels) / _BLOCK)
    blocks = _aligned(block_count * features * _STRIDE, np.float32)
    totals = _aligned(len(pages) * _BLOCK * ROW, np.float32)
    reached = _aligned(_BLOCK, np.uint32)
    sums = np.empty((leaves.shape[1], pixels), np.float32)
    for start in range(0, pixels, batch_size):
        batch = np.ascontiguousarray(prepare(table[:, start : start + batch_size]), np.float32)
        keys = _likeness_keys(batch, nodes, root_offsets[:_GUIDE_TREES], reached)
        order = (np.sort(keys) & (2**_POSITION_BITS - 1)).astype(np.uint32)
        _gather(batch, order, blocks)
        _sum_blocks(
            blocks,
            features,
            order=order + np.uint32(start),
            nodes=nodes,
            roots=root_offsets,
            pages=pages,
            reached=reached,
            totals=totals,
            sums=sums,
        )
    return sums


def _pages(leaves: Array) -> Array:
    """The leaves' class shares as (pages, leaves, ROW), so that one vector addition takes a leaf's row on a page."""
    missing_classes = -leaves.shape[1] % ROW
    padded = np.pad(leaves, ((0, 0), (0, missing_classes)))
    return np.ascontiguousarray(padded.reshape(len(leaves), -1, ROW).swapaxes(0, 1))


def _aligned(size: int, dtype: type) -> Array:
    """Zeros that start on a cache line."""
    itemsize = np.dtype(dtype).itemsize
    zeros: Array = np.zeros(size + _CACHE_LINE_BYTES // itemsize, dtype)
    start = -zeros.ctypes.data % _CACHE_LINE_BYTES // itemsize
    return zeros[start : start + size]


@kernel
def _likeness_keys(table: Array, nodes: Array, roots: Array, reached: Array) -> Array:
    """Keys that sort pixels by their leaves. Neighbouring leaves have neighbouring numbers; position breaks ties."""
    pixels = table.shape[1]
    keys = np.zeros(pixels, np.int64)
    queue = np.empty(_QUEUE_SIZE, np.uint64)
    for start in range(0, pixels - _BLOCK + 1, _BLOCK):
        block_keys = keys[start : start + _BLOCK]
        for root in roots:
            _walk(table.ravel(), start, pixels, nodes, root, queue, reached, as_rows=False)
            for pixel in range(_BLOCK):
                leaf_number = (reached[pixel] - root) // _NODE_WORDS
                block_keys[pixel] = (block_keys[pixel] << _LEAF_BITS) + leaf_number
    return (keys << _POSITION_BITS) + np.arange(pixels)


@kernel
def _gather(table: Array, order: Array, blocks: Array) -> None:
    """Copy these pixels into blocks of (features, pixels)."""
    for feature, source in enumerate(table):
        for start in range(0, len(order), _BLOCK):
            target = blocks[(start // _BLOCK * len(table) + feature) * _STRIDE :]
            chosen = order[start : start + _BLOCK]
            for pixel in range(len(chosen)):
                target[pixel] = source[chosen[pixel]]


@kernel
def _sum_blocks(
    blocks: Array,
    features: int,
    order: Array,
    nodes: Array,
    roots: Array,
    pages: Array,
    reached: Array,
    totals: Array,
    sums: Array,
) -> None:
    """Add up each block's leaves in `totals`, and write them to the pixels' original positions in `sums`."""
    queue = np.empty(_QUEUE_SIZE, np.uint64)
    for start in range(0, len(order), _BLOCK):
        first_value = start // _BLOCK * features * _STRIDE
        totals[:] = 0
        for root in roots:
            _walk(blocks, first_value, _STRIDE, nodes, root, queue, reached, as_rows=True)
            for page in range(len(pages)):
                first_row = page * pages.shape[1] * ROW
                for pixel in range(_BLOCK):
                    add_row(totals, (page * _BLOCK + pixel) * ROW, pages, first_row + reached[pixel])
        for label in range(len(sums)):
            page, column = divmod(label, ROW)
            class_totals = totals[page * _BLOCK * ROW + column :]
            for pixel, position in enumerate(order[start : start + _BLOCK]):
                sums[label, position] = class_totals[_u64(pixel * ROW)]


@kernel
def _walk(
    values: Array, first: int, stride: int, nodes: Array, root: int, queue: Array, reached: Array, as_rows: bool
) -> None:
    """Fill `reached` with the leaf of each pixel of a block: its node, or with `as_rows` its row of class shares.

    An entry of the queue is a place (a group and a node) and, one row further on, the mask of the group's pixels that
    are at that node. No branch depends on the data: an entry is always written, and kept by moving the end past it.
    """
    thresholds = nodes.view(np.float32)
    to_mask = _u64(_QUEUE_ROW)
    this_level = _u64(0)
    next_level = _u64(2 * _QUEUE_ROW)
    leaves_start = _u64(4 * _QUEUE_ROW)
    comparisons = _u64(6 * _QUEUE_ROW)
    leaves_end = leaves_start
    level_size = _u64(_BLOCK // LANES)
    for group in range(level_size):
        queue[group] = (_u64(group * LANES) << _GROUP_SHIFT) | _u64(root)
        queue[group + to_mask] = ~_u64(0)
    while level_size:
        for turn in range(level_size):
            place = queue[this_level + turn]
            node = place & _NODE_MASK
            start = _u64(first) + _u64(nodes[node + _FEATURE]) * _u64(stride) + (place >> _GROUP_SHIFT)
            queue[comparisons + turn] = above(values, start, thresholds[node + _THRESHOLD])
        next_end = next_level
        for turn in range(level_size):
            place = queue[this_level + turn]
            mask = queue[this_level + turn + to_mask]
            node = place & _NODE_MASK
            is_split = _u64(nodes[node + _IS_SPLIT])
            left_place = place - node + _u64(nodes[node + _CHILD])
            moving = mask * is_split
            going_right = moving & queue[comparisons + turn]
            going_left = moving ^ going_right

            queue[leaves_end] = place
            queue[leaves_end + to_mask] = mask
            leaves_end += _u64(1) - is_split

            queue[next_end] = left_place
            queue[next_end + to_mask] = going_left
            next_end += _u64(going_left != 0)

            queue[next_end] = left_place + _u64(_NODE_WORDS)
            queue[next_end + to_mask] = going_right
            next_end += _u64(going_right != 0)
        level_size = next_end - next_level
        this_level, next_level = next_level, this_level
    for turn in range(leaves_start, leaves_end):
        node = queue[turn] & _NODE_MASK
        leaf = nodes[node + _CHILD] if as_rows else np.uint32(node)
        fill_where(reached, queue[turn] >> _GROUP_SHIFT, queue[turn + to_mask], leaf)
