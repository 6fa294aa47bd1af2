"""Splits samples into folds so that position cannot give the answer away.

Whole fields are held out. Where neighbouring fields tend to share a class that is not enough, because a model can
learn the neighbourhood. So ever larger blocks, with ever wider gaps, are tried on a guesser that knows only position.
The split chosen is the one that best defeats that guesser without turning the test into one of another region.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import scipy

from cropmap.arrays import Array, rows_by_key
from cropmap.labels.samples import Samples
from cropmap.validation.metrics import confusion, kappa

Unit = Literal["fields", "spatial blocks", "groups", "places", "chips", "pixels", "objects"]

NEVER_HELD_OUT = -1
_CHANCE_KAPPA = 0.05
# In units of the guesser's kappa: the cost of testing a whole scene's width from the training labels, and of
# being unable to test any class. Real landscapes have some pattern at every scale, which is no leak.
_COST_OF_DISTANCE = 1.5
_COST_OF_LOST_CLASSES = 0.5
# Times the sampling error of a mean over this many groups.
_COST_OF_FEW_GROUPS = 1.0
_LEAST_TRAINING_SHARE = 0.5
_LEAST_CLASS_SHARE = 0.2
_SKETCH_SAMPLES = 3000
_LINKAGE_CELLS = 50


@dataclass(frozen=True)
class Fold:
    training: Array
    held_out: Array


@dataclass(frozen=True)
class Split:
    folds: tuple[Fold, ...]
    unit: Unit
    groups: int
    gap: int
    """Training samples this near to a held-out one, in pixels, are left out."""
    position_kappa: float
    measured_classes: int
    distance: float
    """From a held-out sample to the nearest training one, on average, in pixels."""
    group_of: Array | None = None
    """For each sample, what it was held out with."""


def split_samples(samples: Samples, groups: Array | None, count: int, view: int, seed: int) -> Split | None:
    """None where fewer than two classes have a second group to be tested on. `groups` has one entry for each field."""
    rng = np.random.default_rng(seed)
    _, first, field_of = np.unique(samples.fields, return_index=True, return_inverse=True)
    sizes = np.bincount(field_of)
    centres = np.column_stack([np.bincount(field_of, axis) / sizes for axis in (samples.rows, samples.cols)])
    # Fields are numbered by position, so that their order in the file cannot change the folds.
    by_position = np.argsort(np.argsort(first))
    groupings: list[tuple[Unit, Array]] = (
        [("fields", by_position), *(("spatial blocks", blocks) for blocks in _blocks(centres, count))]
        if groups is None
        else [("groups", groups[samples.fields[first]])]
    )
    dealt = [(unit, own, deal(own, samples.classes[first], count, rng)[field_of]) for unit, own in groupings]
    measurable = _measured_classes(samples, dealt[0][2])
    if measurable < 2:
        return None
    dealt = [entry for entry in dealt if _measured_classes(samples, entry[2]) >= max(2, measurable / 2)]

    sketch = _sketch(field_of, rng)
    thinned = samples[sketch]
    extent = max(np.ptp(samples.rows), np.ptp(samples.cols), 1)

    def cost(split: Split) -> float:
        lost = 1 - split.measured_classes / measurable
        leak = abs(split.position_kappa)
        price = _COST_OF_DISTANCE * split.distance / extent + _COST_OF_FEW_GROUPS / split.groups**0.5
        return leak + leak**2 + price + _COST_OF_LOST_CLASSES * lost

    trials: list[tuple[Split, Array, Array]] = []
    for gap, (unit, own, folds) in itertools.product(_gaps(centres, view, widen=groups is None), dealt):
        # The model's own view gives way to what the classes can bear; a wider gap holds or is dropped.
        attempt = _try if gap > max(view, 1) else _try_narrowing
        if trial := attempt(thinned, folds[sketch], unit, len(set(own)), gap):
            trials.append((trial, folds, own))
        if trials[0][0].position_kappa <= _CHANCE_KAPPA:
            break
    good_enough = min(cost(trial) for trial, *_ in trials) + _CHANCE_KAPPA
    chosen, folds, own = next(entry for entry in trials if cost(entry[0]) <= good_enough)
    return replace(_try_narrowing(samples, folds, chosen.unit, chosen.groups, chosen.gap), group_of=own[field_of])


def split_at_random(classes: Array, count: int, seed: int, unit: Unit) -> Split | None:
    """For samples that have no place: each is its own group."""
    each = np.arange(len(classes))
    return split_by(deal(each, classes, count, np.random.default_rng(seed)), each, classes, unit)


def split_by(fold_of: Array, group_of: Array, classes: Array, unit: Unit) -> Split | None:
    if (measured := len(np.unique(classes[fold_of != NEVER_HELD_OUT]))) < 2:
        return None
    folds = (Fold(np.flatnonzero(fold_of != n), np.flatnonzero(fold_of == n)) for n in np.unique(fold_of[fold_of >= 0]))
    return Split(tuple(folds), unit, len(np.unique(group_of)), 0, 0, measured, 0, group_of)


def beyond(samples: Samples, others: Samples, gap: int) -> Array:
    """Which samples lie more than `gap` pixels from all the others."""
    tree = scipy.spatial.KDTree(np.column_stack([others.rows, others.cols]), balanced_tree=False)
    return np.isinf(
        tree.query(np.column_stack([samples.rows, samples.cols]), p=np.inf, distance_upper_bound=gap + 0.5)[0]
    )


def deal(groups: Array, classes: Array, count: int, rng: np.random.Generator) -> Array:
    """A fold for each item, keeping groups whole and spreading every class over the folds."""
    groups = np.unique(groups, return_inverse=True)[1]
    shares = np.zeros((groups.max() + 1, classes.max() + 1))
    np.add.at(shares, (groups, classes), 1 / np.bincount(classes)[classes])
    shuffled = rng.permutation(len(shares))
    held = np.zeros((min(count, len(shares)), shares.shape[1]))
    fold_of_group = np.empty(len(shares), int)
    for group in shuffled[np.argsort(-shares[shuffled].max(axis=1), kind="stable")]:
        fold = np.argmin(held @ (shares[group] + 1e-6))
        held[fold] += shares[group]
        fold_of_group[group] = fold
    # A class that sits in one fold cannot be tested; always training on it shows what is confused with it.
    confined = (held > 0).sum(axis=0) < 2
    return np.where(confined[classes], NEVER_HELD_OUT, fold_of_group[groups])


def _measured_classes(samples: Samples, folds: Array) -> int:
    return len(np.unique(samples.classes[folds != NEVER_HELD_OUT]))


def _blocks(centres: Array, fewest: int) -> Iterator[Array]:
    """Ever coarser groupings of nearby fields. Ward's method follows the clusters in which fields were labelled."""
    # The linkage is quadratic, so many fields are first gathered into cells.
    cell = np.ptp(centres, axis=0).max() / _LINKAGE_CELLS if len(centres) > _LINKAGE_CELLS**2 else 0
    sites, site_of = np.unique(centres // cell if cell else centres, axis=0, return_inverse=True)
    if len(sites) <= fewest:
        return
    tree = scipy.cluster.hierarchy.linkage(sites, "ward")
    number = len(sites)
    while number > fewest:
        number = max(number * 2 // 3, fewest)
        yield scipy.cluster.hierarchy.fcluster(tree, number, "maxclust")[site_of]


def _gaps(centres: Array, view: int, widen: bool) -> Iterator[int]:
    yield max(view, 1)
    spacing = max(float(np.median(scipy.spatial.KDTree(centres).query(centres, k=2)[0][:, 1])), 1)
    gap = max(spacing, 2 * view)
    while widen and gap < np.ptp(centres, axis=0).max() / 4:
        yield round(gap)
        gap *= 1.6


def _sketch(field_of: Array, rng: np.random.Generator) -> Array:
    """A few samples of every field: enough to compare splits quickly."""
    fields = sorted(rows_by_key(field_of), key=lambda own: own[0])
    each = max(_SKETCH_SAMPLES // len(fields), 1)
    return np.concatenate([rng.choice(own, min(len(own), each), replace=False) for own in fields])


def _try_narrowing(samples: Samples, folds: Array, unit: Unit, groups: int, gap: int) -> Split:
    while (split := _try(samples, folds, unit, groups, gap)) is None:
        gap = gap * 3 // 4
    return split


def _try(samples: Samples, folds: Array, unit: Unit, groups: int, gap: int) -> Split | None:
    """The split with this gap; None where the gap leaves too little to train on."""
    positions = np.column_stack([samples.rows, samples.cols])
    # Every field has one vote, whatever its size.
    votes = 1 / np.bincount(samples.fields)[samples.fields]
    classes = samples.classes.max() + 1
    guesses = np.zeros((classes, classes))
    made, kept_shares, travelled = [], [], 0.0
    for fold in np.unique(folds[folds != NEVER_HELD_OUT]):
        held_out, others = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        training = others[beyond(samples[others], samples[held_out], gap) | (folds[others] == NEVER_HELD_OUT)]
        before, after = (np.bincount(samples.classes[rows], votes[rows], classes) for rows in (others, training))
        if (after < _LEAST_CLASS_SHARE * before).any():
            return None
        kept_shares.append(after.sum() / before.sum())
        asked = held_out[:: max(len(held_out) // (4 * _SKETCH_SAMPLES), 1)]
        distances, nearest = scipy.spatial.KDTree(positions[training]).query(positions[asked])
        guesses += confusion(samples.classes[asked], samples.classes[training[nearest]], votes[asked], classes)
        travelled += distances @ votes[asked]
        made.append(Fold(training, held_out))
    if np.mean(kept_shares) < _LEAST_TRAINING_SHARE:
        return None
    measured = _measured_classes(samples, folds)
    return Split(tuple(made), unit, groups, gap, kappa(guesses) or 0.0, measured, travelled / guesses.sum())
