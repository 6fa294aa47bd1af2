"""95% intervals of accuracy figures, by resampling whole groups within each class."""

import numpy as np
import scipy

from cropmap.arrays import Array, rows_by_key

Interval = tuple[float, float]

_RESAMPLES = 1000
_MOST_GROUPS = 4000


def resampled_margins(reference: Array, mapped: Array, weights: Array, groups: Array, classes: int) -> Array:
    """Hits, mapped and actual amounts as (3, resamples, classes)."""
    groups = np.unique(groups, return_inverse=True)[1] % _MOST_GROUPS
    shape = groups.max() + 1, classes
    margins = [
        scipy.sparse.coo_array((amounts, (groups, own)), shape).toarray()
        for own, amounts in ((reference, weights * (reference == mapped)), (mapped, weights), (reference, weights))
    ]
    rng, counts = np.random.default_rng(0), np.ones((_RESAMPLES, shape[0]))
    for own in rows_by_key((margins[2] / np.maximum(margins[2].sum(axis=0), 1e-12)).argmax(axis=1)):
        # Drawing one fewer than there are keeps a small class's spread from shrinking (Rao and Wu).
        if (size := len(own)) > 1:
            counts[:, own] = rng.multinomial(size - 1, np.full(size, 1 / size), _RESAMPLES) * size / (size - 1)
    return np.array([counts @ margin for margin in margins])


def resampled_figures(margins: Array) -> dict[str, Array]:
    hits, mapped, actual = margins
    total, chance = actual.sum(axis=1), (mapped * actual).sum(axis=1)
    present = np.maximum((actual > 0).sum(axis=1), 1)
    with np.errstate(all="ignore"):
        return {
            "overall_accuracy": hits.sum(axis=1) / total,
            "balanced_accuracy": np.nansum(hits / actual, axis=1) / present,
            "kappa": (total * hits.sum(axis=1) - chance) / (total**2 - chance),
            "macro_f1": np.nansum(2 * hits / (mapped + actual), axis=1) / present,
        }


def overall_intervals(margins: Array) -> dict[str, Interval | None]:
    return {name: _middle(values) for name, values in resampled_figures(margins).items()}


def class_intervals(margins: Array, position: int) -> dict[str, Interval | None]:
    hits, mapped, actual = margins[..., position]
    with np.errstate(all="ignore"):
        return {"users_accuracy": _middle(hits / mapped), "producers_accuracy": _middle(hits / actual)}


def _middle(values: Array) -> Interval | None:
    if not len(known := values[np.isfinite(values)]):
        return None
    low, high = np.percentile(known, [2.5, 97.5]).round(4).tolist()
    return low, high
