"""Chips as a dataset. They lie below each other on one sheet, and a chip's sample is its middle pixel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.chips import LabelledChips, places_of
from cropmap.labels.samples import Samples
from cropmap.model.imagery import ChipSize, Imagery
from cropmap.recipes.member import Member
from cropmap.recipes.networks import PatchNet
from cropmap.recipes.recipe import Recipe
from cropmap.scene.chips import ChipReader
from cropmap.scene.layout import Layout
from cropmap.tiles.runner import Runner
from cropmap.training.dataset import Dataset, Draw
from cropmap.training.extractors import features_of
from cropmap.units.choosing import unit_of
from cropmap.units.examples import Extractor
from cropmap.validation.folds import Fold, Split, split_at_random, split_samples

# Places are counted in this many steps to the side of a chip.
_STEPS_PER_CHIP = 16
# On a scene, a model from chips classifies this many patches along the side of each.
_PATCHES_ACROSS_A_CHIP = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class ChipDataset(Dataset):
    chips: LabelledChips

    @classmethod
    def of(
        cls,
        reader: ChipReader,
        chips: LabelledChips,
        members: Sequence[Member],
        runner: Runner,
        *,
        side: int,
        folds: int,
        seed: int,
        test_chips: LabelledChips | None = None,
    ) -> "ChipDataset":
        """The chips are resized to `side` pixels, and split by their place on the map where they have one."""
        packed = reader.sheet(chips.paths, Layout(side, step=1, view=0))
        layout = layout_for(members, [features_of(member, packed)[0] for member in members], side)
        sheet = reader.sheet([*chips.paths, *(test_chips.paths if test_chips else ())], layout)
        dataset = Dataset.build(
            sheet,
            chips.as_labels(sheet),
            members,
            runner,
            folds=folds,
            seed=seed,
            draw=(len(chips.paths), 1),
            test_labels=test_chips.as_labels(sheet, len(chips.paths)) if test_chips else None,
        )
        by_place = replace(dataset, make_split=lambda _: _split_by_place(dataset.samples, chips, folds, seed))
        return cls(**vars(by_place), chips=chips)

    @property
    def chip_size(self) -> ChipSize:
        assert self.scene.chips
        return ChipSize(side=self.scene.chips.side, original=self.chips.side)

    def imagery(self, bands: tuple[str, ...]) -> Imagery:
        metres = self.chips.metres
        pixel_size = (metres / self.chip_size.side,) * 2 if metres else None
        return super().imagery(bands).model_copy(update={"files": [self.chips.name], "pixel_size": pixel_size})

    def draw_for(self, member: Member) -> Draw:
        """Every chip is used."""
        return len(self.chips.paths), member.learner.clump

    def redrawn(self, draw: Draw, runner: Runner) -> Samples:
        """A network that classifies every pixel learns from a square around the middle."""
        _, clump = draw
        side = min(clump, self.chip_size.side)
        if side == 1:
            return self.samples
        down, across = np.indices((side, side)).reshape(2, -1) - side // 2
        chip_count = len(self.samples)
        middles = self.samples[np.arange(chip_count).repeat(side**2)]
        rows = middles.rows + np.tile(down, chip_count)
        cols = middles.cols + np.tile(across, chip_count)
        return replace(middles, rows=rows, cols=cols)

    def folds_of(self, samples: Samples) -> Sequence[Fold]:
        def in_chips_of(rows: Array) -> Array:
            return np.flatnonzero(np.isin(samples.fields, self.samples.fields[rows]))

        return [Fold(in_chips_of(fold.training), in_chips_of(fold.held_out)) for fold in self.folds]


def chip_side(chips: LabelledChips, recipe: Recipe) -> int:
    return max(min(round(chips.side), recipe.chip_size), 2)


def fitted_to_chips(recipe: Recipe, side: int) -> Recipe:
    """A patch network's patch is the whole chip."""
    (member,) = recipe.members
    if not isinstance(member.learner, PatchNet):
        return recipe
    return recipe.with_members(
        [member.changed({"learner.patch": side, "step": max(side // _PATCHES_ACROSS_A_CHIP, 1)})]
    )


def layout_for(members: Sequence[Member], extractors: Sequence[Extractor], side: int) -> Layout:
    """So far apart that no member sees one chip from another."""
    view = max(
        unit_of(member).view(features) + member.learner.clump
        for member, features in zip(members, extractors, strict=True)
    )
    return Layout(side, step=max(member.step for member in members), view=view)


def _split_by_place(samples: Samples, chips: LabelledChips, count: int, seed: int) -> Split | None:
    metres = chips.metres
    if not metres:
        return split_at_random(samples.classes, count, seed, "chips")
    rows, cols = (places_of(chips.grids, metres)[samples.fields] * _STEPS_PER_CHIP).round().astype(int).T
    # Chips that overlap or touch are never on both sides.
    split = split_samples(replace(samples, rows=rows, cols=cols), None, count, _STEPS_PER_CHIP, seed)
    return split and replace(split, grouping="places", gap=0)
