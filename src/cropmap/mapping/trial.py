"""Labelled pixels that are split once, so that every member, variant and seed is tested on the very same ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.labels.labels import Labels
from cropmap.labels.samples import Census, Samples, draw_samples
from cropmap.mapping.splitting import split_labels
from cropmap.objects.zones import Zones
from cropmap.recipes.recipe import Part
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import NEVER_HELD_OUT, Fold, Split, beyond

Draw = tuple[int, int]
"""Samples for each class, and the side of the squares in which they are drawn."""


@dataclass(frozen=True)
class Trial:
    scene: Scene
    labels: Labels
    trained: Array
    """The legend position of each class that has samples. The samples' own classes count through these."""
    samples: Samples
    census: Census
    drawn_as: Draw
    seed: int
    parcels: Zones | None = None
    """Where they are the objects."""
    split: Split | None = None
    fold_at: Callable[[Samples], Array] | None = None
    """Where a pixel's fold is not that of its field."""

    @classmethod
    def draw(
        cls, scene: Scene, labels: Labels, draw: Draw, seed: int, runner: Runner, parcels: Zones | None = None
    ) -> "Trial":
        samples, census = draw_samples(scene, labels, runner, *draw, seed)
        if parcels:
            inside = parcels.at(samples.rows, samples.cols) > 0
            census = replace(census, outside_parcels=len(np.setdiff1d(samples.fields, samples.fields[inside])))
            samples = samples[inside]
        trained, outputs = np.unique(samples.classes, return_inverse=True)
        _require_two_classes(labels, trained, bool(parcels))
        return cls(scene, labels, trained, replace(samples, classes=outputs), census, draw, seed, parcels)

    def divided(
        self, count: int, view: int, runner: Runner, together: tuple[Samples, Array | None] | None = None
    ) -> "Trial":
        """`together` replaces the samples' fields and the labels' groups, as what is never split."""
        units, twins = together or (self.samples, self.labels.groups), self.labels.twins
        if twins is not None and units[1] is None:
            units = replace(self.samples, fields=twins[self.samples.fields]), None
        return replace(self, split=split_labels(self.scene, *units, count, view, self.seed, runner))

    @property
    def folds(self) -> Sequence[Fold]:
        return self.split.folds if self.split else ()

    @property
    def groups(self) -> Array:
        """For each sample, what it is held out with."""
        return self.samples.fields if not self.split or self.split.group_of is None else self.split.group_of

    @property
    def names(self) -> list[str]:
        return [self.labels.legend[position].name for position in self.trained]

    @property
    def notes(self) -> list[str]:
        return [*self.scene.notes, *self.labels.notes, *self.census.notes(self.labels.name)]

    @property
    def batch_rows(self) -> int | None:
        """The side of the tiles in which samples are classified, where it is not the mapper's own."""
        return None

    def tested(self, folds: int) -> tuple[Array, Array]:
        """The rows that the first folds hold out, and which fold holds out each."""
        held = [fold.held_out for fold in self.folds[:folds]]
        return np.concatenate([np.arange(0), *held]), np.repeat(np.arange(len(held)), [len(own) for own in held])

    def draw_for(self, part: Part) -> Draw:
        return part.samples_per_class, part.learner.clump

    def redrawn(self, draw: Draw, runner: Runner) -> Samples:
        """Other pixels of the same fields."""
        if draw == self.drawn_as:
            return self.samples
        samples, _ = draw_samples(self.scene, self.labels, runner, *draw, self.seed)
        samples = samples[np.isin(samples.fields, self.samples.fields)]
        return replace(samples, classes=np.searchsorted(self.trained, samples.classes))

    def folds_of(self, samples: Samples) -> Sequence[Fold]:
        """The same split for another draw, whose training pixels keep the gap to the pixels that are tested."""
        if samples is self.samples or not self.split:
            return self.folds
        rows, numbers = self.tested(len(self.folds))
        fold_of_field = np.full(self.samples.fields.max() + 1, NEVER_HELD_OUT)
        fold_of_field[self.samples.fields[rows]] = numbers
        fold_of = self.fold_at(samples) if self.fold_at else fold_of_field[samples.fields]
        folds = []
        for number, fold in enumerate(self.folds):
            others = np.flatnonzero(fold_of != number)
            far = beyond(samples[others], self.samples[fold.held_out], self.split.gap)
            folds.append(Fold(others[far | (fold_of[others] == NEVER_HELD_OUT)], np.flatnonzero(fold_of == number)))
        return folds


def _require_two_classes(labels: Labels, trained: Array, in_parcels: bool) -> None:
    if len(trained) < 2:
        names = [entry.name for entry in labels.legend]
        lost = [name for position, name in enumerate(names) if position not in trained]
        where = "outside the parcels" if in_parcels else "off the image"
        raise CropmapError(
            f"{labels.name} has "
            + (f"only one usable class, '{names[trained[0]]}'" if len(trained) else "no usable class")
            + (f" (the labels of {listing(lost)} lie {where} or on nodata)" if lost else "")
            + ". A map needs at least two: label some of what is not that class too, "
            "or choose another field with --class-field."
        )
