"""The dataset: labelled pixels with their classes, groups and folds. Every command gets its own from `build`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from cropmap.arrays import Array
from cropmap.cache import Cache
from cropmap.errors import CropmapError, listing
from cropmap.labels.labels import Labels
from cropmap.labels.parcels import Parcels
from cropmap.labels.samples import Census, Samples, draw_samples
from cropmap.model.imagery import ChipSize, Imagery
from cropmap.options import checked_seed
from cropmap.recipes.member import Member
from cropmap.recipes.recipe import Recipe
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.training.extractors import bands_needed, features_of, on_bands
from cropmap.training.labelled_parcels import LabelledParcels
from cropmap.training.sites import Site
from cropmap.training.splitting import split_labels
from cropmap.training.test_set import TestSet, draw_test_set
from cropmap.units.choosing import unit_of
from cropmap.units.examples import Extractor
from cropmap.validation.folds import NEVER_HELD_OUT, Fold, Split, beyond

# The limits of the samples for each class on which the members of a blend are compared.
_FEWEST_COMPARED = 1000
_MOST_COMPARED = 6000

Draw = tuple[int, int]
"""Samples for each class, and the side of the squares in which they are drawn."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Split once, so that every member, variant and seed is tested on the very same pixels."""

    source: Scene
    """The scene as it was opened."""
    scene: Scene
    """The same, with the bands that the members need."""
    labels: Labels
    legend_positions: Array
    """The legend position of each class that has samples. The samples' own classes count through these."""
    samples: Samples
    census: Census
    draw: Draw
    seed: int
    notes: Sequence[str]
    parcels: LabelledParcels | None
    test: TestSet | None
    sites: Sequence[Site]
    make_split: Callable[["Dataset"], Split | None]
    """Called when folds are first needed, which a map alone may never do."""
    fold_at: Callable[[Samples], Array] | None = None
    """Each pixel's fold, in a split that does not keep fields whole."""
    memo: Cache = field(default_factory=Cache)
    """The members' samples and examples, each made once."""

    @classmethod
    def build(
        cls,
        source: Scene,
        labels: Labels,
        members: Sequence[Member],
        runner: Runner,
        *,
        folds: int,
        seed: int = 0,
        draw: Draw | None = None,
        parcels: Parcels | None = None,
        test_labels: Labels | None = None,
        sites: Sequence[Site] = (),
        notes: Sequence[str] = (),
    ) -> Self:
        """For all the members that will be fitted to it. `draw` replaces the one that they would be tested on."""
        extractors, feature_notes = zip(*(features_of(member, source) for member in members), strict=True)
        units = [unit_of(member) for member in members]
        scene = replace(source, bands=bands_needed(source, extractors))
        draw = draw or _testing_draw(members)
        samples, census = draw_samples(scene, labels, runner, *draw, checked_seed(seed))

        reached = np.any([unit.reaches(scene, samples, parcels) for unit in units], axis=0)
        if not reached.all():
            census = replace(census, outside_parcels=len(np.setdiff1d(samples.fields, samples.fields[reached])))
            samples = samples[reached]
        legend_positions, outputs = np.unique(samples.classes, return_inverse=True)
        _require_two_classes(labels, legend_positions, in_parcels=not reached.all())
        samples = replace(samples, classes=outputs)

        test = draw_test_set(scene, test_labels, labels, runner) if test_labels else None
        view = max(unit.view(features) for unit, features in zip(units, extractors, strict=True))
        all_notes = [*scene.notes, *labels.notes, *census.notes(labels.name), *(test.notes if test else ()), *notes]
        # The members mostly lack the same features, so the fullest account serves for all.
        all_notes += max(feature_notes, key=lambda account: len("".join(account)))

        return cls(
            source=source,
            scene=scene,
            labels=labels,
            legend_positions=legend_positions,
            samples=samples,
            census=census,
            draw=draw,
            seed=seed,
            notes=all_notes,
            parcels=LabelledParcels.find(parcels, labels, samples) if parcels else None,
            test=test,
            sites=sites or [Site("", scene, 0)],
            make_split=partial(_split, folds=folds, view=view, runner=runner),
        )

    @cached_property
    def split(self) -> Split | None:
        """None where fewer than two classes have a second group to be tested on."""
        return self.make_split(self)

    def with_split(self, split: Split | None, fold_at: Callable[[Samples], Array] | None = None) -> Self:
        return replace(self, make_split=lambda _: split, fold_at=fold_at)

    def with_parcels(self, parcels: Parcels) -> Self:
        """The same samples, split so that the labels on one of these parcels are held out together."""
        return replace(self, parcels=LabelledParcels.find(parcels, self.labels, self.samples), memo=Cache())

    def on(self, source: Scene) -> Self:
        """The same samples on another opening of the same images."""
        return replace(self, source=source, scene=replace(source, bands=self.scene.bands), memo=Cache())

    @property
    def folds(self) -> Sequence[Fold]:
        return self.split.folds if self.split else ()

    @property
    def groups(self) -> Array:
        """For each sample, what it is held out with."""
        if self.split and self.split.group_of is not None:
            return self.split.group_of
        return self.samples.fields

    @property
    def class_names(self) -> list[str]:
        return [self.labels.legend[position].name for position in self.legend_positions]

    @property
    def chip_size(self) -> ChipSize | None:
        return None

    def tested_folds(self, recipe: Recipe) -> range:
        """The folds that a model of this recipe is validated on. Test labels may make them unnecessary."""
        if self.test and not (self.parcels or recipe.chooses):
            return range(0)
        return range(len(self.folds))[: recipe.tested_folds or None]

    def held_out(self, fold_count: int) -> tuple[Array, Array]:
        """The samples that the first folds hold out, and which fold holds out each."""
        by_fold = [self.folds[fold].held_out for fold in range(fold_count)]
        rows = np.concatenate([np.arange(0), *by_fold])
        return rows, np.repeat(np.arange(fold_count), [len(held_out) for held_out in by_fold])

    def features_for(self, member: Member) -> Extractor:
        features, _ = features_of(member, self.source)
        return on_bands(features, self.scene.bands)

    def draw_for(self, member: Member) -> Draw:
        return member.samples_per_class, member.learner.clump

    def redrawn(self, draw: Draw, runner: Runner) -> Samples:
        """Other pixels of the same fields."""
        if draw == self.draw:
            return self.samples
        samples, _ = draw_samples(self.scene, self.labels, runner, *draw, self.seed)
        samples = samples[np.isin(samples.fields, self.samples.fields)]
        return replace(samples, classes=np.searchsorted(self.legend_positions, samples.classes))

    def folds_of(self, samples: Samples) -> Sequence[Fold]:
        """The same split for another draw, whose training pixels keep the gap to the pixels that are tested."""
        if samples is self.samples or not self.split:
            return self.folds
        fold_of_sample = self.fold_at(samples) if self.fold_at else self.fold_of_field(len(self.folds))[samples.fields]
        folds = []
        for number, fold in enumerate(self.folds):
            others = np.flatnonzero(fold_of_sample != number)
            is_far = beyond(samples[others], self.samples[fold.held_out], self.split.gap)
            training = others[is_far | (fold_of_sample[others] == NEVER_HELD_OUT)]
            folds.append(Fold(training, np.flatnonzero(fold_of_sample == number)))
        return folds

    def imagery(self, bands: tuple[str, ...]) -> Imagery:
        """What a model with these bands records about its training images."""
        imagery = Imagery.of(replace(self.scene, bands=bands), len(self.source.bands))
        places = {replace(site.scene, bands=bands).fingerprint: site.transform[:6] for site in self.sites}
        return imagery.model_copy(update={"places": places, "pixel_size": self.sites[0].scene.grid.pixel_size})

    def fold_of_field(self, fold_count: int) -> Array:
        """Which of the first folds holds out each field, or NEVER_HELD_OUT."""
        rows, fold_of_row = self.held_out(fold_count)
        fold_of_field = np.full(self.samples.fields.max() + 1, NEVER_HELD_OUT)
        fold_of_field[self.samples.fields[rows]] = fold_of_row
        return fold_of_field


def _split(dataset: Dataset, folds: int, view: int, runner: Runner) -> Split | None:
    return split_labels(
        dataset.scene, dataset.samples, dataset.labels, dataset.parcels, folds, view, dataset.seed, runner
    )


def _testing_draw(members: Sequence[Member]) -> Draw:
    """A single member is tested on its own samples, and several on one draw that most of them share."""
    if len(members) == 1:
        return members[0].samples_per_class, members[0].learner.clump
    modest = [member.samples_per_class for member in members if member.samples_per_class <= _MOST_COMPARED]
    return max([_FEWEST_COMPARED, *modest]), 1


def _require_two_classes(labels: Labels, legend_positions: Array, in_parcels: bool) -> None:
    if len(legend_positions) >= 2:
        return
    names = [map_class.name for map_class in labels.legend]
    problem = f"only one usable class, '{names[legend_positions[0]]}'" if len(legend_positions) else "no usable class"
    lost = [name for position, name in enumerate(names) if position not in legend_positions]
    if lost:
        place = "outside the parcels" if in_parcels else "off the image"
        problem += f" (the labels of {listing(lost)} lie {place} or on nodata)"
    raise CropmapError(
        f"{labels.name} has {problem}. A map needs at least two: label some of what is not that class too, "
        "or choose another field with `class_field=`."
    )
