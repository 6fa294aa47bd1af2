"""Correlation-based feature selection (Hall), on the symmetric uncertainty of features in ten quantile bins."""

import numpy as np
from scipy.special import entr
from scipy.stats import chi2

from cropmap.arrays import Array

_BINS = 10
# A feature that shares this much with a chosen one counts as its copy. Merit alone would take a second copy of a
# strong feature before a weaker one that adds something.
_COPY = 0.5
# Strict, because among hundreds of noise features some would pass a usual test.
_SIGNIFICANCE = 1e-4


def rank(table: Array, classes: Array) -> tuple[Array, int]:
    """The features in their order of entry, and how many of them form the chosen subset."""
    codes = _binned(table)
    relevance, information = symmetric_uncertainty(codes, classes)
    degrees_of_freedom = (_BINS - 1) * max(classes.max(), 1)
    significant = chi2.sf(2 * len(classes) * information, degrees_of_freedom) < _SIGNIFICANCE

    order: list[int] = []
    remaining = np.ones(len(table), bool)
    # What each remaining feature shares with those that have entered: in all, and with the most similar one.
    total_overlap = np.zeros(len(table))
    largest_overlap = np.zeros(len(table))
    overlap_within_order = 0.0
    best_merit = 0.0
    subset_size = 0
    while remaining.any():
        redundancy = np.sqrt(len(order) + 1 + 2 * (overlap_within_order + total_overlap))
        merits = (relevance[order].sum() + relevance) / redundancy
        # Hall's "locally predictive" features lower the merit, but say more about the class than about those chosen.
        locally_predictive = significant & (relevance > largest_overlap)
        useful = remaining & (largest_overlap < _COPY) & ((merits > best_merit) | locally_predictive)
        # The subset takes at least one feature, and ends for good the first time that none is useful.
        subset_grows = subset_size == len(order) and (useful.any() or not order)
        if subset_grows:
            subset_size += 1
        eligible = useful if subset_grows and useful.any() else remaining
        entering = int(np.where(eligible, merits, -np.inf).argmax())

        order.append(entering)
        remaining[entering] = False
        best_merit = max(best_merit, merits[entering])
        overlap_within_order += total_overlap[entering]
        overlap, _ = symmetric_uncertainty(codes[remaining], codes[entering])
        total_overlap[remaining] += overlap
        largest_overlap[remaining] = np.maximum(largest_overlap[remaining], overlap)
    return np.array(order), subset_size


def symmetric_uncertainty(codes: Array, other: Array) -> tuple[Array, Array]:
    """The symmetric uncertainty and the mutual information between each row of whole numbers and `other`."""
    levels = codes.max(initial=0) + 1
    other_levels = other.max() + 1
    cells = (np.arange(len(codes))[:, None] * levels + codes) * other_levels + other
    counts = np.bincount(cells.ravel(), minlength=len(codes) * levels * other_levels)
    joint = counts.reshape(len(codes), levels, other_levels) / len(other)
    separate_entropies = entr(joint.sum(axis=1)).sum(axis=1) + entr(joint.sum(axis=2)).sum(axis=1)
    information = np.maximum(separate_entropies - entr(joint).sum(axis=(1, 2)), 0)
    return 2 * information / np.maximum(separate_entropies, 1e-12), information


def _binned(table: Array) -> Array:
    quantiles = np.quantile(table, np.arange(1, _BINS) / _BINS, axis=1)
    codes = []
    for edges, values in zip(quantiles.T, table, strict=True):
        # Counting the edges on both sides gives a value that fills several bins a separate bin.
        codes.append(np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right"))
    return np.array(codes)
