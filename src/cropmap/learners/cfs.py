"""Correlation-based feature selection (Hall), on the symmetric uncertainty of features in ten quantile bins."""

import numpy as np
from scipy.special import entr
from scipy.stats import chi2

from cropmap.arrays import Array

_BINS = 10
# Merit alone would take a second copy of a strong feature before a weaker one that adds something.
_COPY = 0.5
_SIGNIFICANCE = 1e-4


def rank(table: Array, classes: Array) -> tuple[Array, int]:
    """The features in their order of entry, and how many of them form the chosen subset."""
    edges = np.quantile(table, np.arange(1, _BINS) / _BINS, axis=1)
    # Counting the edges on both sides gives a value that fills several bins a bin of its own.
    codes = np.array(
        [
            np.searchsorted(own, row) + np.searchsorted(own, row, "right")
            for own, row in zip(edges.T, table, strict=True)
        ]
    )
    relevance, information = symmetric_uncertainty(codes, classes)
    telling = chi2.sf(2 * len(classes) * information, (_BINS - 1) * max(classes.max(), 1)) < _SIGNIFICANCE
    order: list[int] = []
    overlap, closest, left = np.zeros(len(table)), np.zeros(len(table)), np.ones(len(table), bool)
    together, merit, count = 0.0, 0.0, 0
    while left.any():
        merits = (relevance[order].sum() + relevance) / np.sqrt(len(order) + 1 + 2 * (together + overlap))
        # Hall's "locally predictive" features lower the merit, but say more about the class than about those chosen.
        wanted = left & (closest < _COPY) & ((merits > merit) | (telling & (relevance > closest)))
        if count == len(order) and (wanted.any() or not order):
            count += 1
        eligible = wanted if count > len(order) and wanted.any() else left
        order.append(best := int(np.where(eligible, merits, -np.inf).argmax()))
        left[best], merit, together = False, max(merit, merits[best]), together + overlap[best]
        shared = symmetric_uncertainty(codes[left], codes[best])[0]
        overlap[left], closest[left] = overlap[left] + shared, np.maximum(closest[left], shared)
    return np.array(order), count


def symmetric_uncertainty(codes: Array, other: Array) -> tuple[Array, Array]:
    """Between each row of whole numbers and `other`; and their mutual information."""
    shape = len(codes), codes.max(initial=0) + 1, other.max() + 1
    cells = (np.arange(len(codes))[:, None] * shape[1] + codes) * shape[2] + other
    joint = np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(shape) / len(other)
    apart = entr(joint.sum(axis=1)).sum(axis=1) + entr(joint.sum(axis=2)).sum(axis=1)
    information = np.maximum(apart - entr(joint).sum(axis=(1, 2)), 0)
    return 2 * information / np.maximum(apart, 1e-12), information
