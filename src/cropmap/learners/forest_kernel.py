"""Forest prediction without unpredictable branches.

A block of pixels goes through one tree at a time. Each pass moves every pixel that is still walking a few levels
down and drops those that have reached a leaf. The walks are independent, so the processor overlaps them.
"""

import numpy as np

from cropmap.arrays import Array, kernel

MAX_FEATURES = 2**16
BLOCK = 256
_LEVELS_PER_PASS = 4


def pack_nodes(feature: Array, threshold: Array, child: Array) -> tuple[Array, ...]:
    """The arrays that the kernel walks. A leaf leads to itself, so a pixel may safely overshoot."""
    is_leaf = feature < 0
    return (
        np.where(is_leaf, 0, feature * BLOCK).astype(np.uint32),
        np.where(is_leaf, np.inf, threshold).astype(np.float32),
        np.where(is_leaf, np.arange(len(child)), child).astype(np.uint32),
        np.where(is_leaf, child, 0).astype(np.uint32),
    )


@kernel
def sum_leaves(
    table: Array,
    used: Array,
    roots: Array,
    offset: Array,
    threshold: Array,
    child: Array,
    leaf_row: Array,
    leaves: Array,
) -> Array:
    pixels, classes = table.shape[1], leaves.shape[1]
    sums = np.empty((classes, pixels), np.float32)
    block = np.empty(len(used) * BLOCK, np.float32)
    node_of = np.empty(BLOCK, np.uint32)
    walking = np.empty(BLOCK, np.uint32)
    totals = np.empty((BLOCK, classes), np.float32)
    for start in range(0, pixels, BLOCK):
        size = min(BLOCK, pixels - start)
        for slot in range(len(used)):
            block[slot * BLOCK : slot * BLOCK + size] = table[used[slot], start : start + size]
        totals[:] = 0
        for root in roots:
            for pixel in range(size):
                node_of[pixel] = root
                walking[pixel] = pixel
            count = np.uint64(size)
            while count:
                kept = np.uint64(0)
                for turn in range(count):
                    own = np.uint64(walking[turn])
                    node = np.uint64(node_of[own])
                    for _ in range(_LEVELS_PER_PASS):
                        node = np.uint64(child[node]) + np.uint64(block[offset[node] + own] > threshold[node])
                    node_of[own] = node
                    walking[kept] = own
                    kept += np.uint64(child[node] != node)
                count = kept
            for pixel in range(size):
                row = leaf_row[node_of[pixel]]
                for label in range(classes):
                    totals[pixel, label] += leaves[row, label]
        sums[:, start : start + size] = totals[:size].T
    return sums
