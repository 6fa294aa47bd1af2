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

# What is held out whole.
Grouping = Literal["fields", "spatial blocks", "groups", "places", "chips", "pixels", "objects"]

NEVER_HELD_OUT = -1
# A kappa this small is no better than chance, and a difference this small is noise.
_CHANCE_KAPPA = 0.05
# The costs are in units of the guesser's kappa. This one is for testing a whole scene's width from the training
# labels: real landscapes have some pattern at every scale, which is no leak.
_COST_OF_DISTANCE = 1.5
# For being unable to test any of the classes.
_COST_OF_LOST_CLASSES = 0.5
# Times the sampling error of a mean over the groups.
_COST_OF_FEW_GROUPS = 1.0
# A gap must leave this share of the training fields, or the folds' models would be far worse than the final one.
_LEAST_TRAINING_SHARE = 0.5
# It must also leave this share of every class.
_LEAST_CLASS_SHARE = 0.2
# Enough samples to compare splits.
_SKETCH_SAMPLES = 3000
# The linkage is quadratic, so very many fields are first gathered into this many cells along each side.
_LINKAGE_CELLS = 50


@dataclass(frozen=True)
class Fold:
    """The positions of the samples that one model learns from, and of those that it is tested on."""

    training: Array
    held_out: Array


@dataclass(frozen=True, eq=False)
class Split:
    """Folds, and how they were made. A split equals only itself, so it can be the key of a cache."""

    folds: tuple[Fold, ...]
    grouping: Grouping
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
    """Choose a split into `count` folds; None where fewer than two classes have a second group to be tested on.

    `groups` has one entry for each field. `view` is how far the model sees around a pixel.
    """
    rng = np.random.default_rng(seed)
    _, first_of_field, field_of = np.unique(samples.fields, return_index=True, return_inverse=True)
    field_sizes = np.bincount(field_of)
    centres = np.column_stack([np.bincount(field_of, axis) / field_sizes for axis in (samples.rows, samples.cols)])

    groupings: list[tuple[Grouping, Array]]
    if groups is None:
        # Fields are numbered by position, so that their order in the file cannot change the folds.
        groupings = [("fields", np.argsort(np.argsort(first_of_field)))]
        groupings += [("spatial blocks", blocks) for blocks in _blocks(centres, count)]
    else:
        groupings = [("groups", groups[samples.fields[first_of_field]])]

    # Each candidate has a grouping, and for each sample its group and its fold.
    candidates = []
    for grouping, group_of_field in groupings:
        fold_of_field = deal(group_of_field, samples.classes[first_of_field], count, rng)
        candidates.append((grouping, group_of_field[field_of], fold_of_field[field_of]))
    measured = [_measured_classes(samples.classes, fold_of) for _, _, fold_of in candidates]
    if measured[0] < 2:
        return None
    fewest_classes = max(2, measured[0] / 2)
    candidates = list(itertools.compress(candidates, [classes >= fewest_classes for classes in measured]))

    sketch = _sketch(field_of, rng)
    gaps = _gaps(centres, view, widen=groups is None)
    trials = _try_candidates(samples, sketch, candidates, gaps, view)

    extent = max(np.ptp(samples.rows), np.ptp(samples.cols), 1)
    costs = np.array([_cost(trial, measured[0], extent) for trial, _ in trials])
    # The trials start with the narrowest gap and the smallest groups, which are preferred where the costs are alike.
    first_good_enough = int(np.argmax(costs <= costs.min() + _CHANCE_KAPPA))
    chosen, fold_of = trials[first_good_enough]
    split = _split_narrowing_gap(samples, fold_of, chosen.grouping, chosen.groups, chosen.gap)
    return replace(split, group_of=chosen.group_of)


def split_at_random(classes: Array, count: int, seed: int, grouping: Grouping) -> Split | None:
    """Split samples that have no place. Each is a group of its own."""
    group_of = np.arange(len(classes))
    fold_of = deal(group_of, classes, count, np.random.default_rng(seed))
    return split_by(fold_of, group_of, classes, grouping)


def split_by(fold_of: Array, group_of: Array, classes: Array, grouping: Grouping) -> Split | None:
    """The split with these folds and no gap; None where it tests fewer than two classes."""
    measured_classes = _measured_classes(classes, fold_of)
    if measured_classes < 2:
        return None
    folds = [
        Fold(training=np.flatnonzero(fold_of != fold), held_out=np.flatnonzero(fold_of == fold))
        for fold in np.unique(fold_of[fold_of >= 0])
    ]
    return Split(
        folds=tuple(folds),
        grouping=grouping,
        groups=len(np.unique(group_of)),
        gap=0,
        position_kappa=0,
        measured_classes=measured_classes,
        distance=0,
        group_of=group_of,
    )


def beyond(samples: Samples, others: Samples, gap: int) -> Array:
    """Which samples lie more than `gap` pixels from all the others."""
    tree = scipy.spatial.KDTree(_positions(others), balanced_tree=False)
    distances, _ = tree.query(_positions(samples), p=np.inf, distance_upper_bound=gap + 0.5)
    return np.isinf(distances)


def deal(groups: Array, classes: Array, count: int, rng: np.random.Generator) -> Array:
    """A fold for each item, keeping groups whole and spreading every class over the folds."""
    _, groups = np.unique(groups, return_inverse=True)
    group_count = groups.max() + 1
    class_count = classes.max() + 1
    # The share of each class that lies in each group, and that has gone to each fold.
    group_shares = np.zeros((group_count, class_count))
    np.add.at(group_shares, (groups, classes), 1 / np.bincount(classes)[classes])
    fold_shares = np.zeros((min(count, group_count), class_count))

    shuffled = rng.permutation(len(group_shares))
    largest_first = shuffled[np.argsort(-group_shares[shuffled].max(axis=1), kind="stable")]
    fold_of_group = np.empty(group_count, int)
    for group in largest_first:
        # The fold that has least of this group's classes; among equals, the emptiest.
        fold = np.argmin(fold_shares @ (group_shares[group] + 1e-6))
        fold_shares[fold] += group_shares[group]
        fold_of_group[group] = fold
    # A class that sits in one fold cannot be tested; always training on it shows what is confused with it.
    in_one_fold = (fold_shares > 0).sum(axis=0) < 2
    return np.where(in_one_fold[classes], NEVER_HELD_OUT, fold_of_group[groups])


def _positions(samples: Samples) -> Array:
    return np.column_stack([samples.rows, samples.cols])


def _measured_classes(classes: Array, fold_of: Array) -> int:
    return len(np.unique(classes[fold_of != NEVER_HELD_OUT]))


def _blocks(centres: Array, fewest: int) -> Iterator[Array]:
    """Ever coarser groupings of nearby fields. Ward's method follows the clusters in which fields were labelled."""
    if len(centres) > _LINKAGE_CELLS**2:
        cell_side = np.ptp(centres, axis=0).max() / _LINKAGE_CELLS
        if cell_side:
            centres = centres // cell_side
    sites, site_of = np.unique(centres, axis=0, return_inverse=True)
    if len(sites) <= fewest:
        return
    tree = scipy.cluster.hierarchy.linkage(sites, "ward")
    block_count = len(sites)
    while block_count > fewest:
        block_count = max(block_count * 2 // 3, fewest)
        yield scipy.cluster.hierarchy.fcluster(tree, block_count, "maxclust")[site_of]


def _gaps(centres: Array, view: int, widen: bool) -> Iterator[int]:
    """The model's view, and then ever wider gaps up to a quarter of the labelled area's width."""
    yield max(view, 1)
    if not widen:
        return
    distances, _ = scipy.spatial.KDTree(centres).query(centres, k=2)
    field_spacing = max(float(np.median(distances[:, 1])), 1)
    widest = np.ptp(centres, axis=0).max() / 4
    gap = max(field_spacing, 2 * view)
    while gap < widest:
        yield round(gap)
        gap *= 1.6


def _sketch(field_of: Array, rng: np.random.Generator) -> Array:
    """A few samples of every field: enough to compare splits quickly."""
    fields = sorted(rows_by_key(field_of), key=lambda rows: rows[0])
    per_field = max(_SKETCH_SAMPLES // len(fields), 1)
    return np.concatenate([rng.choice(rows, min(len(rows), per_field), replace=False) for rows in fields])


def _try_candidates(
    samples: Samples, sketch: Array, candidates: list[tuple[Grouping, Array, Array]], gaps: Iterator[int], view: int
) -> list[tuple[Split, Array]]:
    """Split the sketch by each candidate with each gap. Each trial comes with the folds of all the samples."""
    sketched = samples[sketch]
    group_counts = [len(np.unique(group_of)) for _, group_of, _ in candidates]
    trials = []
    for gap in gaps:
        # The model's view gives way to what the classes can bear. A wider gap holds or is dropped.
        attempt = _split_with_gap if gap > max(view, 1) else _split_narrowing_gap
        for (grouping, group_of, fold_of), group_count in zip(candidates, group_counts, strict=True):
            trial = attempt(sketched, fold_of[sketch], grouping, group_count, gap)
            if trial is None:
                continue
            trials.append((replace(trial, group_of=group_of), fold_of))
            if len(trials) == 1 and trial.position_kappa <= _CHANCE_KAPPA:
                # Position gives nothing away even in the plainest split.
                return trials
    return trials


def _cost(split: Split, measurable_classes: int, extent: float) -> float:
    leak = abs(split.position_kappa)
    remoteness = _COST_OF_DISTANCE * split.distance / extent
    noise = _COST_OF_FEW_GROUPS / split.groups**0.5
    lost_classes = _COST_OF_LOST_CLASSES * (1 - split.measured_classes / measurable_classes)
    return leak + leak**2 + (remoteness + noise) + lost_classes


def _split_narrowing_gap(samples: Samples, fold_of: Array, grouping: Grouping, groups: int, gap: int) -> Split:
    """The split with this gap, or with a narrower one if this leaves too little to train on."""
    while True:
        split = _split_with_gap(samples, fold_of, grouping, groups, gap)
        if split is not None:
            return split
        gap = gap * 3 // 4


def _split_with_gap(samples: Samples, fold_of: Array, grouping: Grouping, groups: int, gap: int) -> Split | None:
    """The split with this gap; None where the gap leaves too little to train on."""
    # Every field has one vote, whatever its size.
    votes = 1 / np.bincount(samples.fields)[samples.fields]
    class_count = samples.classes.max() + 1
    folds = []
    kept_shares = []
    for fold in np.unique(fold_of[fold_of != NEVER_HELD_OUT]):
        held_out = np.flatnonzero(fold_of == fold)
        others = np.flatnonzero(fold_of != fold)
        clear_of_gap = beyond(samples[others], samples[held_out], gap)
        training = others[clear_of_gap | (fold_of[others] == NEVER_HELD_OUT)]
        votes_before = np.bincount(samples.classes[others], votes[others], class_count)
        votes_after = np.bincount(samples.classes[training], votes[training], class_count)
        if (votes_after < _LEAST_CLASS_SHARE * votes_before).any():
            return None
        kept_shares.append(votes_after.sum() / votes_before.sum())
        folds.append(Fold(training, held_out))
    if np.mean(kept_shares) < _LEAST_TRAINING_SHARE:
        return None
    position_kappa, distance = _guess_from_position(samples, folds, votes)
    return Split(
        folds=tuple(folds),
        grouping=grouping,
        groups=groups,
        gap=gap,
        position_kappa=position_kappa,
        measured_classes=_measured_classes(samples.classes, fold_of),
        distance=distance,
    )


def _guess_from_position(samples: Samples, folds: list[Fold], votes: Array) -> tuple[float, float]:
    """Give held-out samples the class of the nearest training sample. Returns the kappa and the mean distance."""
    positions = _positions(samples)
    class_count = samples.classes.max() + 1
    matrix = np.zeros((class_count, class_count))
    total_distance = 0.0
    for fold in folds:
        stride = max(len(fold.held_out) // (4 * _SKETCH_SAMPLES), 1)
        asked = fold.held_out[::stride]
        distances, nearest = scipy.spatial.KDTree(positions[fold.training]).query(positions[asked])
        guesses = samples.classes[fold.training[nearest]]
        matrix += confusion(samples.classes[asked], guesses, votes[asked], class_count)
        total_distance += distances @ votes[asked]
    return kappa(matrix) or 0.0, total_distance / matrix.sum()
