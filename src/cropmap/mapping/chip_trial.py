"""Chips as labels: each counts once, copies are dropped, and those with a place on the map are split by it."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyproj
import scipy
import shapely

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.labels import Labels
from cropmap.labels.legend import MAX_CLASSES, class_name, make_legend, positions_in
from cropmap.labels.samples import Samples
from cropmap.learners.nets.patch_net import PatchNet
from cropmap.mapping.setting_up import bands_of
from cropmap.mapping.trial import Draw, Trial
from cropmap.objects.zones import Squares
from cropmap.recipes.recipe import Features, Part, Recipe
from cropmap.scene.chips import ChipReader, Layout, find_chips
from cropmap.scene.grid import Grid
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Fold, split_at_random, split_samples

_PARTITIONS = {"train", "training", "test", "testing", "val", "valid", "validation"}
# Places are counted in this many steps to the side of a chip.
_STEPS_PER_CHIP = 16
_PATCHES_ACROSS_A_CHIP = 4
_CHIPS_AT_ONCE = 64
_TOUCHING = 0.97


@dataclass(frozen=True)
class LabelledChips:
    name: str
    paths: list[str]
    classes: list[str]
    notes: list[str]
    grids: Sequence[Grid] = ()
    digests: Sequence[bytes] = ()

    @classmethod
    def find(cls, folder: Path) -> "LabelledChips":
        found = find_chips(folder)
        inside = [name for name in found if "/" in name]
        classes = [class_name(name.partition("/")[0]) for name in inside]
        kinds = sorted({name.casefold() for name in classes})
        if len(kinds) < 2:
            raise CropmapError(
                f"{folder} is not a folder of chips, which has a subfolder of images for each class, and at least "
                "two. To train on a scene, give its labels with --labels."
            )
        if set(kinds) <= _PARTITIONS:
            raise CropmapError(
                f"The folders in {folder} are {listing(kinds)}, which are not classes. Name the one to train on, "
                "and give the one to test on with --test-labels."
            )
        if len(kinds) > MAX_CLASSES:
            raise CropmapError(f"{folder} has {len(kinds):,} subfolders; the limit is {MAX_CLASSES} classes.")
        loose = len(found) - len(inside)
        notes = [f"Left out {counted(loose, 'image')} of {folder.name} in no class's folder."] * bool(loose)
        return cls(folder.resolve().name, [str(folder / name) for name in inside], classes, notes)

    def checked(self, reader: ChipReader, runner: Runner, training: "LabelledChips | None" = None) -> "LabelledChips":
        """Reads every chip, and keeps one of each that has data and a single class."""

        def look(start: int) -> list[tuple[Grid, bytes]]:
            chips = map(reader.read, self.paths[start : start + _CHIPS_AT_ONCE])
            return [
                (c.grid, b"" if np.isnan(c.values).all() else hashlib.sha256(c.values.tobytes()).digest())
                for c in chips
            ]

        batches = runner.map("Reading chips", look, range(0, len(self.paths), _CHIPS_AT_ONCE))
        grids, digests = zip(*(entry for batch in batches for entry in batch), strict=True)
        first: dict[bytes, int] = {}
        disputed, known = set(), set(training.digests if training else ())
        overlaps = _overlapping(grids, training) if training else np.zeros(len(grids), bool)
        for number, digest in enumerate(digests):
            if self.classes[first.setdefault(digest, number)].casefold() != self.classes[number].casefold():
                disputed.add(digest)
        dropped: dict[str, list[str]] = {}
        kept = []
        for number, digest in enumerate(digests):
            reasons = {
                "without data": not digest,
                "that lie in the folders of several classes": digest in disputed,
                "that are also training chips": digest in known,
                "that overlap training chips": overlaps[number],
                "that are exact copies of others": first[digest] != number,
            }
            if why := next((why for why, holds in reasons.items() if holds), None):
                dropped.setdefault(why, []).append(Path(self.paths[number]).name)
            else:
                kept.append(number)
        notes = [f"Left out the chips of {self.name} {why}: {listing(names, 3)}." for why, names in dropped.items()]
        if not kept:
            raise CropmapError(f"No chip of {self.name} can be used. {' '.join(notes)}")
        paths, classes = ([own[n] for n in kept] for own in (self.paths, self.classes))
        return LabelledChips(self.name, paths, classes, self.notes + notes, [grids[n] for n in kept], digests)

    @property
    def side(self) -> float:
        return float(np.median([grid.window.size for grid in self.grids]) ** 0.5)

    @property
    def metres(self) -> float | None:
        """The side of a usual chip on the ground."""
        if not (grids := [grid for grid in self.grids if grid.crs]):
            return None
        grids = grids[:: -(-len(grids) // 25)]
        return float(np.median([np.prod(grid.pixel_size or 0) * grid.window.size for grid in grids]) ** 0.5)

    def as_labels(self, layout: Layout, first: int = 0) -> Labels:
        rows, cols = layout.middles(first + np.arange(len(self.paths)))
        legend = make_legend(self.classes)
        classes = positions_in(legend, self.classes)
        return Labels(self.name, legend, shapely.points(cols + 0.5, rows + 0.5), classes, None, tuple(self.notes))


def chip_side(chips: LabelledChips, recipe: Recipe) -> int:
    return max(min(round(chips.side), recipe.chip_size), 2)


def fitted_to_chips(recipe: Recipe, side: int) -> Recipe:
    if not isinstance(recipe.learner, PatchNet):
        return recipe
    return recipe.changed({"learner.patch": side, "step": max(side // _PATCHES_ACROSS_A_CHIP, 1)})


def layout_for(members: Sequence[tuple[Part, Features]], side: int) -> Layout:
    view = max(part.view(own) + part.learner.clump for part, own in members)
    return Layout(side, max(part.step for part, _ in members), view)


def chip_zones(scene: Scene, layout: Layout) -> Squares:
    return Squares(scene.grid, layout.side, layout.pitch, layout.margin)


@dataclass(frozen=True, kw_only=True)
class ChipTrial(Trial):
    """A chip's sample is its middle pixel."""

    layout: Layout

    def split_up(self, chips: LabelledChips, count: int, by_place: bool = True) -> "ChipTrial":
        samples = self.samples
        if not (by_place and (metres := chips.metres)):
            return replace(self, split=split_at_random(samples.classes, count, self.seed, "chips"))
        rows, cols = (_places(chips.grids, metres)[samples.fields] * _STEPS_PER_CHIP).round().astype(int).T
        # Chips that overlap or touch are never on both sides.
        split = split_samples(replace(samples, rows=rows, cols=cols), None, count, _STEPS_PER_CHIP, self.seed)
        return replace(self, split=split and replace(split, unit="places", gap=0))

    @property
    def batch_rows(self) -> int:
        return self.layout.batch_rows(len(self.scene.bands))

    def draw_for(self, part: Part) -> Draw:
        return self.drawn_as[0], part.learner.clump

    def redrawn(self, draw: Draw, runner: Runner) -> Samples:
        """A network that classifies every pixel learns from a square around the middle."""
        if (side := min(draw[1], self.layout.side)) == 1:
            return self.samples
        down, across = np.indices((side, side)).reshape(2, -1) - side // 2
        many, chips = self.samples[np.arange(len(self.samples)).repeat(side**2)], len(self.samples)
        return replace(many, rows=many.rows + np.tile(down, chips), cols=many.cols + np.tile(across, chips))

    def folds_of(self, samples: Samples) -> Sequence[Fold]:
        def rows_in(own: Array) -> Array:
            return np.flatnonzero(np.isin(samples.fields, self.samples.fields[own]))

        return [Fold(rows_in(fold.training), rows_in(fold.held_out)) for fold in self.folds]


def chip_trial(
    reader: ChipReader,
    chips: LabelledChips,
    more: Sequence[str],
    members: Sequence[tuple[Part, Features]],
    side: int,
    seed: int,
    runner: Runner,
) -> ChipTrial:
    """`more` are the paths of test chips, which lie after the others."""
    layout = layout_for(members, side)
    whole = layout.scene(reader, [*chips.paths, *more])
    scene = replace(whole, bands=bands_of(whole, [features for _, features in members]))
    plain = Trial.draw(scene, chips.as_labels(layout), (len(chips.paths), 1), seed, runner)
    return ChipTrial(**vars(replace(plain, parcels=chip_zones(scene, layout))), layout=layout)


def _overlapping(grids: Sequence[Grid], training: LabelledChips) -> Array:
    if not (metres := training.metres):
        return np.zeros(len(grids), bool)
    own, others = np.split(_places([*grids, *training.grids], metres), [len(grids)])
    return scipy.spatial.KDTree(others).query(own, p=np.inf)[0] < _TOUCHING


def _places(grids: Sequence[Grid], metres: float) -> Array:
    """In chips. Those without georeferencing lie well apart, beside the others."""
    placed = np.array([bool(grid.crs) for grid in grids])
    places, count = np.empty((len(grids), 2)), int((~placed).sum())
    places[placed] = _on_a_plane([grid for grid in grids if grid.crs]) / metres
    lattice = np.divmod(np.random.default_rng(0).permutation(count), math.isqrt(count) + 1)
    places[~placed] = places[placed].max(axis=0) + 4 * (1 + np.column_stack(lattice))
    return places


def _on_a_plane(grids: Sequence[Grid]) -> Array:
    """The chips' middles in metres on one plane, whatever their coordinate systems."""
    middles = np.array([grid.transform @ (grid.width / 2, grid.height / 2) for grid in grids])
    systems: dict[object, list[int]] = {}
    for number, grid in enumerate(grids):
        systems.setdefault(grid.crs, []).append(number)
    if len(systems) == 1 and not pyproj.CRS(grids[0].crs).is_geographic:
        return middles * pyproj.CRS(grids[0].crs).axis_info[0].unit_conversion_factor
    for crs, own in systems.items():
        to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
        middles[own] = np.column_stack(to_degrees.transform(*middles[own].T))
    east, north = np.median(middles, axis=0)
    return np.column_stack(pyproj.Proj(proj="aeqd", lon_0=east, lat_0=north)(*middles.T))
