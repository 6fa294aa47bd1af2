"""Lets an object with very many neighbours take in the small ones together.

One at a time, a flat area with thousands of specks would take a pass, over all its edges, for each speck.
"""

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.objects.merging import FIRST, HUB_EDGES, PIXELS, SECOND, SHARED, Criterion, MergeTree, absorb, cost_of

_SPECK_SHARE = 1 / 16


def absorb_specks(
    objects: Array, edges: Array, keys: Array, numbers: Array, frozen: Array, criterion: Criterion, tree: MergeTree
) -> Array:
    """Merge the cheaper half of the specks whose best neighbour is a hub, and return the edges that result."""
    ends = edges[:, :2].astype(np.int64)
    lowest = np.full(len(objects), keys.max())
    np.minimum.at(lowest, ends.ravel(), keys.repeat(2))
    sizes = objects[:, PIXELS]
    specks, hubs = np.where(sizes[ends[:, FIRST]] < sizes[ends[:, SECOND]], ends.T, ends.T[::-1])
    suitable = (np.bincount(ends.ravel())[hubs] > HUB_EDGES) & (sizes[specks] <= _SPECK_SHARE * sizes[hubs])
    chosen = np.flatnonzero(suitable & (keys == lowest[specks]) & ~frozen[specks])
    chosen = chosen[np.argsort(keys[chosen], kind="stable")][: (len(chosen) + 1) // 2]
    # Of two specks that touch, the dearer waits, so that each shares just its own edge with the hub.
    ranks = np.full(len(objects), len(chosen))
    np.minimum.at(ranks, specks[chosen], np.arange(len(chosen)))
    waits = np.zeros(len(objects), bool)
    waits[np.where(ranks[specks] > ranks[hubs], specks, hubs)[np.minimum(ranks[specks], ranks[hubs]) < len(chosen)]] = (
        True
    )
    chosen = chosen[(ranks[specks[chosen]] == np.arange(len(chosen))) & ~waits[specks[chosen]]]
    owners = _absorb_each(objects, hubs[chosen], specks[chosen], edges[chosen, SHARED], numbers, criterion, tree)
    ends = np.sort(owners[ends], axis=1)
    apart = ends[:, FIRST] != ends[:, SECOND]
    pairs, pair_of = np.unique(ends[apart, FIRST] << 32 | ends[apart, SECOND], return_inverse=True)
    return np.column_stack([*np.divmod(pairs, 2**32), np.bincount(pair_of, edges[apart, SHARED])]).astype(np.uint32)


@kernel
def _absorb_each(
    objects: Array, hubs: Array, specks: Array, shared: Array, numbers: Array, criterion: Criterion, tree: MergeTree
) -> Array:
    """Returns the row that now holds each object."""
    owners = np.arange(len(objects))
    for turn, speck in enumerate(specks):
        hub = owners[hubs[turn]]
        if cost_of(objects, hub, speck, shared[turn], criterion) < criterion.limit:
            kept = min(hub, speck)
            absorb(objects, kept, max(hub, speck), shared[turn], criterion, numbers, tree)
            owners[hubs[turn]] = owners[hub] = owners[speck] = kept
    for row in range(len(owners)):
        owners[row] = owners[owners[row]]
    return owners
