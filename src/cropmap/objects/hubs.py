"""Lets an object with very many neighbours take in the small ones together.

One at a time, a flat area with thousands of specks would take a pass, over all its edges, for each speck.
"""

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.objects.criterion import Criterion
from cropmap.objects.merging import FIRST, HUB_EDGES, PIXELS, SECOND, SHARED, MergeTree, absorb, cost_of

# A speck has at most this share of its hub's pixels, so taking it in hardly changes the hub.
_SPECK_SHARE = 1 / 16


def absorb_specks(
    objects: Array, edges: Array, keys: Array, numbers: Array, frozen: Array, criterion: Criterion, tree: MergeTree
) -> Array:
    """Merge the cheaper half of the specks whose best neighbour is a hub, and return the edges that result."""
    ends = edges[:, :2].astype(np.int64)
    lowest_keys = np.full(len(objects), keys.max())
    np.minimum.at(lowest_keys, ends.ravel(), keys.repeat(2))

    # The smaller end of each edge may be a speck, and the larger a hub.
    sizes = objects[:, PIXELS]
    first_is_smaller = sizes[ends[:, FIRST]] < sizes[ends[:, SECOND]]
    specks = np.where(first_is_smaller, ends[:, FIRST], ends[:, SECOND])
    hubs = np.where(first_is_smaller, ends[:, SECOND], ends[:, FIRST])
    is_hub = np.bincount(ends.ravel())[hubs] > HUB_EDGES
    is_speck = sizes[specks] <= _SPECK_SHARE * sizes[hubs]
    is_best_for_speck = keys == lowest_keys[specks]

    candidates = np.flatnonzero(is_hub & is_speck & is_best_for_speck & ~frozen[specks])
    cheapest_first = candidates[np.argsort(keys[candidates], kind="stable")]
    cheaper_half = cheapest_first[: (len(candidates) + 1) // 2]
    chosen = _without_touching_specks(cheaper_half, specks, hubs, len(objects))
    owners = _absorb_each(objects, hubs[chosen], specks[chosen], edges[chosen, SHARED], numbers, criterion, tree)
    return _combined_edges(owners[ends], edges[:, SHARED])


def _without_touching_specks(chosen: Array, smaller_ends: Array, larger_ends: Array, object_count: int) -> Array:
    """Of two chosen specks that touch, the dearer waits, so that each shares just one edge with the hub.

    `chosen` are edges, the cheapest first. The ends are those of all edges.
    """
    unchosen = len(chosen)
    chosen_specks = smaller_ends[chosen]
    ranks = np.full(object_count, unchosen)
    np.minimum.at(ranks, chosen_specks, np.arange(len(chosen)))
    dearer_ends = np.where(ranks[smaller_ends] > ranks[larger_ends], smaller_ends, larger_ends)
    touches_chosen = np.minimum(ranks[smaller_ends], ranks[larger_ends]) < unchosen
    waits = np.zeros(object_count, bool)
    waits[dearer_ends[touches_chosen]] = True
    is_cheapest_of_speck = ranks[chosen_specks] == np.arange(len(chosen))
    return chosen[is_cheapest_of_speck & ~waits[chosen_specks]]


def _combined_edges(ends: Array, shared: Array) -> Array:
    """One edge for each pair of different objects, with the sum of the sides that they share."""
    ends = np.sort(ends, axis=1)
    apart = ends[:, FIRST] != ends[:, SECOND]
    pairs, pair_of_edge = np.unique(ends[apart, FIRST] << 32 | ends[apart, SECOND], return_inverse=True)
    first, second = np.divmod(pairs, 2**32)
    return np.column_stack([first, second, np.bincount(pair_of_edge, shared[apart])]).astype(np.uint32)


@kernel
def _absorb_each(
    objects: Array, hubs: Array, specks: Array, shared: Array, numbers: Array, criterion: Criterion, tree: MergeTree
) -> Array:
    """Merge each speck with its hub while that is under the limit. Returns the row that now holds each object."""
    owners = np.arange(len(objects))
    for turn, speck in enumerate(specks):
        hub = owners[hubs[turn]]
        if cost_of(objects, hub, speck, shared[turn], criterion) < criterion.limit:
            kept = min(hub, speck)
            absorbed = max(hub, speck)
            absorb(objects, kept, absorbed, shared[turn], criterion, numbers, tree)
            owners[hubs[turn]] = owners[hub] = owners[speck] = kept
    for row in range(len(owners)):
        owners[row] = owners[owners[row]]
    return owners
