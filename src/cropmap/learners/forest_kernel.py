"""Forest prediction, 64 pixels to a comparison.

A group of 64 pixels goes down a tree together, as a bit mask that divides wherever its pixels disagree. That is fast
when the pixels of a group are alike, so they are first sorted by the leaves that they reach in a few of the trees.
"""

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.learners.lanes import LANES, ROW, above, add_row, fill_where

_BLOCK = 8 * LANES
# Strides that are a power of two would put every row in the same cache set.
_STRIDE = _BLOCK + 16
_QUEUE_ROW = _BLOCK + 72
_GUIDE_TREES = 2
_LEAF_BITS = 20
_POSITION_BITS = 22
# Pixels are sorted in batches small enough to stay in the cache.
_BATCH_VALUES = 2**20
# A leaf's `child` is its row of class shares.
_THRESHOLD, _FEATURE, _CHILD, _SPLITS = (np.uint64(word) for word in range(4))
_u = np.uint64


def pack_nodes(feature: Array, threshold: Array, child: Array) -> Array:
    """Four words to a node, so that a visit touches one cache line."""
    splits = feature >= 0
    words = [threshold.view(np.uint32), np.maximum(feature, 0), np.where(splits, 4 * child, child * ROW), splits]
    return np.column_stack(words).astype(np.uint32).ravel()


def sum_leaves(table: Array, nodes: Array, roots: Array, leaves: Array) -> Array:
    """(classes, pixels): the rows of `leaves` that each pixel of (features, pixels) reaches, summed over the trees."""
    table = np.ascontiguousarray(table, np.float32)
    features, pixels = table.shape
    if features <= nodes[_FEATURE::4].max():
        raise ValueError("the forest uses more features than the table has")
    padded = np.pad(leaves, ((0, 0), (0, -leaves.shape[1] % ROW)))
    pages = np.ascontiguousarray(padded.reshape(len(leaves), -1, ROW).swapaxes(0, 1))
    sums = np.empty((leaves.shape[1], pixels), np.float32)
    batch = max(_BATCH_VALUES // features // _BLOCK, 4) * _BLOCK
    blocks = _aligned(-(-min(batch, pixels) // _BLOCK) * features * _STRIDE, np.float32)
    totals, reached = _aligned(len(pages) * _BLOCK * ROW, np.float32), _aligned(_BLOCK, np.uint32)
    for start in range(0, pixels, batch):
        keys = _likeness_keys(table, start, min(batch, pixels - start), nodes, 4 * roots[:_GUIDE_TREES], reached)
        order = (start + (np.sort(keys) & (2**_POSITION_BITS - 1))).astype(np.uint32)
        _gather(table, order, blocks)
        _sum_blocks(blocks, features, order, nodes, 4 * roots, pages, reached, totals, sums)
    return sums


def _aligned(size: int, dtype: type) -> Array:
    """Zeros that start on a cache line."""
    spare: Array = np.zeros(size + 16, dtype)
    return spare[-spare.ctypes.data % 64 // 4 :][:size]


@kernel
def _likeness_keys(table: Array, first: int, pixels: int, nodes: Array, roots: Array, reached: Array) -> Array:
    """Neighbouring leaves have neighbouring numbers; a pixel's position breaks ties."""
    keys = np.zeros(pixels, np.int64)
    queue = np.empty(7 * _QUEUE_ROW, np.uint64)
    for start in range(0, pixels - _BLOCK + 1, _BLOCK):
        own = keys[start : start + _BLOCK]
        for root in roots:
            _walk(table.ravel(), first + start, table.shape[1], nodes, root, queue, reached, False)
            for pixel in range(_BLOCK):
                own[pixel] = (own[pixel] << _LEAF_BITS) + (reached[pixel] - root >> 2)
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
    """`pages` holds the leaves' shares, ROW classes to a page."""
    queue = np.empty(7 * _QUEUE_ROW, np.uint64)
    for start in range(0, len(order), _BLOCK):
        totals[:] = 0
        for root in roots:
            _walk(blocks, start // _BLOCK * features * _STRIDE, _STRIDE, nodes, root, queue, reached, True)
            for page in range(len(pages)):
                first_row = page * pages.shape[1] * ROW
                for pixel in range(_BLOCK):
                    add_row(totals, (page * _BLOCK + pixel) * ROW, pages, first_row + reached[pixel])
        for label in range(len(sums)):
            own = totals[label // ROW * ROW * _BLOCK + label % ROW :]
            for pixel, place in enumerate(order[start : start + _BLOCK]):
                sums[label, place] = own[_u(pixel * ROW)]


@kernel
def _walk(
    values: Array, first: int, stride: int, nodes: Array, root: int, queue: Array, reached: Array, as_rows: bool
) -> None:
    """Fill `reached` with the leaf of each pixel of a block: its node, or its row of class shares.

    The queue's rows hold this level, the next and the leaves, each as places (group and node) and masks, and then the
    comparisons. No branch depends on the data: an entry is always written, and kept by moving the count past it.
    """
    thresholds = nodes.view(np.float32)
    row = _u(_QUEUE_ROW)
    level, below, first_leaf, passed = _u(0), _u(2) * row, _u(4) * row, _u(6) * row
    count, leaves = _u(_BLOCK // LANES), first_leaf
    for group in range(count):
        queue[group], queue[row + group] = _u(group * LANES) << _u(32) | _u(root), ~_u(0)
    while count:
        for turn in range(count):
            place = queue[level + turn]
            node = place & _u(0xFFFFFFFF)
            start = _u(first) + _u(nodes[node + _FEATURE]) * _u(stride) + (place >> _u(32))
            queue[passed + turn] = above(values, start, thresholds[node + _THRESHOLD])
        kept = below
        for turn in range(count):
            place, mask = queue[level + turn], queue[level + row + turn]
            node = place & _u(0xFFFFFFFF)
            splits, child = _u(nodes[node + _SPLITS]), _u(nodes[node + _CHILD])
            right = queue[passed + turn] & mask * splits
            left = mask * splits ^ right
            queue[leaves], queue[leaves + row] = place, mask
            leaves += _u(1) - splits
            queue[kept], queue[kept + row] = place - node + child, left
            kept += _u(left != 0)
            queue[kept], queue[kept + row] = place - node + child + _u(4), right
            kept += _u(right != 0)
        count, level, below = kept - below, below, level
    for turn in range(first_leaf, leaves):
        node = queue[turn] & _u(0xFFFFFFFF)
        leaf = nodes[node + _CHILD] if as_rows else np.uint32(node)
        fill_where(reached, queue[turn] >> _u(32), queue[turn + row], leaf)
