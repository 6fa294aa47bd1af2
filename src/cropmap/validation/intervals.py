"""95% intervals of accuracy figures, by resampling whole groups within each class."""

import numpy as np
import scipy

from cropmap.arrays import Array, rows_by_key

Interval = tuple[float, float]

# Enough to place the ends of a 95% interval.
_RESAMPLES = 1000
# Further groups are folded into these, which bounds the memory that the resamples take.
_MOST_GROUPS = 4000


def resampled_margins(reference: Array, mapped: Array, weights: Array, groups: Array, classes: int) -> Array:
    """Hits, mapped and actual amounts as (3, resamples, classes)."""
    groups = np.unique(groups, return_inverse=True)[1] % _MOST_GROUPS
    group_count = groups.max() + 1

    def by_group_and_class(sample_classes: Array, amounts: Array) -> Array:
        return scipy.sparse.coo_array((amounts, (groups, sample_classes)), (group_count, classes)).toarray()

    hits = by_group_and_class(reference, weights * (reference == mapped))
    mapped_amounts = by_group_and_class(mapped, weights)
    actual_amounts = by_group_and_class(reference, weights)

    # A group is resampled with the class of which it holds the largest share.
    class_of_group = (actual_amounts / np.maximum(actual_amounts.sum(axis=0), 1e-12)).argmax(axis=1)
    rng = np.random.default_rng(0)
    times_drawn = np.ones((_RESAMPLES, group_count))
    for class_groups in rows_by_key(class_of_group):
        size = len(class_groups)
        if size > 1:
            # Drawing one fewer than there are keeps a small class's spread from shrinking (Rao and Wu).
            draws = rng.multinomial(size - 1, np.full(size, 1 / size), _RESAMPLES)
            times_drawn[:, class_groups] = draws * size / (size - 1)
    return np.array([times_drawn @ amounts for amounts in (hits, mapped_amounts, actual_amounts)])


def resampled_figures(margins: Array) -> dict[str, Array]:
    """Each overall figure in every resample."""
    hits, mapped, actual = margins
    total = actual.sum(axis=1)
    chance = (mapped * actual).sum(axis=1)
    classes_present = np.maximum((actual > 0).sum(axis=1), 1)
    with np.errstate(all="ignore"):
        return {
            "overall_accuracy": hits.sum(axis=1) / total,
            "balanced_accuracy": np.nansum(hits / actual, axis=1) / classes_present,
            "kappa": (total * hits.sum(axis=1) - chance) / (total**2 - chance),
            "macro_f1": np.nansum(2 * hits / (mapped + actual), axis=1) / classes_present,
        }


def overall_intervals(margins: Array) -> dict[str, Interval | None]:
    return {name: _interval(values) for name, values in resampled_figures(margins).items()}


def class_intervals(margins: Array, position: int) -> dict[str, Interval | None]:
    hits, mapped, actual = margins[..., position]
    with np.errstate(all="ignore"):
        return {"users_accuracy": _interval(hits / mapped), "producers_accuracy": _interval(hits / actual)}


def _interval(values: Array) -> Interval | None:
    known = values[np.isfinite(values)]
    if not len(known):
        return None
    low, high = np.percentile(known, [2.5, 97.5]).round(4).tolist()
    return low, high
