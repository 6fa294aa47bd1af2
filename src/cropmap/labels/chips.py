"""A folder of chips for each class, as labels. Each chip counts once, so copies are dropped."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyproj
import scipy
import shapely

from cropmap.addresses import is_path
from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.labels import Labels
from cropmap.labels.legend import MAX_CLASSES, class_name, make_legend, positions_in
from cropmap.scene.chips import ChipReader, find_chips, side_on_ground, some_of
from cropmap.scene.grid import Grid, transformer
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner

_PARTITIONS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_CHIPS_AT_ONCE = 64
# Chips whose middles are nearer than this many sides overlap.
_TOUCHING = 0.97
# In sides: how far apart chips without georeferencing are put.
_APART = 4
_NO_DATA = b""


@dataclass(frozen=True)
class LabelledChips:
    name: str
    paths: list[str]
    classes: list[str]
    notes: list[str]
    grids: Sequence[Grid] = ()
    digests: Sequence[bytes] = ()
    """Of the pixels of every chip that was read, kept or not."""

    @classmethod
    def find(cls, folder: Path) -> "LabelledChips":
        names = find_chips(folder)
        in_subfolders = [name for name in names if "/" in name]
        classes = [class_of_chip(name) for name in in_subfolders]
        distinct = sorted({name.casefold() for name in classes})
        if len(distinct) < 2:
            raise CropmapError(
                f"{folder} is not a folder of chips, which has a subfolder of images for each class, and at least "
                "two. To train on a scene, give its labels with `labels=`."
            )
        if set(distinct) <= _PARTITIONS:
            raise CropmapError(
                f"The folders in {folder} are {listing(distinct)}, which are not classes. Name the one to train on, "
                "and give the one to test on with `test_labels=`."
            )
        if len(distinct) > MAX_CLASSES:
            raise CropmapError(f"{folder} has {len(distinct):,} subfolders; the limit is {MAX_CLASSES} classes.")
        notes = []
        if loose := len(names) - len(in_subfolders):
            notes.append(f"Left out {counted(loose, 'image')} of {folder.name} in no class's folder.")
        return cls(folder.resolve().name, [str(folder / name) for name in in_subfolders], classes, notes)

    def checked(self, reader: ChipReader, runner: Runner, training: "LabelledChips | None" = None) -> "LabelledChips":
        """Reads every chip, and keeps one of each that has data and a single class."""
        grids, digests = self._read_all(reader, runner)
        kept = []
        dropped: dict[str, list[str]] = {}
        for number, reason in enumerate(self._reasons_to_drop(grids, digests, training)):
            if reason:
                dropped.setdefault(reason, []).append(Path(self.paths[number]).name)
            else:
                kept.append(number)
        notes = [
            f"Left out the chips of {self.name} {reason}: {listing(names, 3)}." for reason, names in dropped.items()
        ]
        if not kept:
            raise CropmapError(f"No chip of {self.name} can be used. {' '.join(notes)}")
        return LabelledChips(
            name=self.name,
            paths=[self.paths[number] for number in kept],
            classes=[self.classes[number] for number in kept],
            notes=self.notes + notes,
            grids=[grids[number] for number in kept],
            digests=digests,
        )

    @property
    def side(self) -> float:
        """Of a usual chip, in pixels."""
        return float(np.median([grid.window.size for grid in self.grids]) ** 0.5)

    @property
    def metres(self) -> float | None:
        """The side of a usual chip on the ground."""
        placed = [grid for grid in self.grids if grid.crs]
        return side_on_ground(some_of(placed))

    def as_labels(self, sheet: Scene, first: int = 0) -> Labels:
        """A point in the middle of each chip, where they lie on the sheet from number `first` on."""
        assert sheet.chips
        numbers = np.arange(len(self.paths))
        rows, cols = sheet.chips.middles(first + numbers)
        legend = make_legend(self.classes)
        return Labels(
            name=self.name,
            legend=legend,
            grid=sheet.grid,
            geometries=shapely.points(cols + 0.5, rows + 0.5),
            classes=positions_in(legend, self.classes),
            ids=numbers,
            groups=None,
            notes=tuple(self.notes),
        )

    def _read_all(self, reader: ChipReader, runner: Runner) -> tuple[list[Grid], list[bytes]]:
        def read_batch(start: int) -> list[tuple[Grid, bytes]]:
            chips = map(reader.read, self.paths[start : start + _CHIPS_AT_ONCE])
            return [(chip.grid, _digest(chip.values)) for chip in chips]

        batches = runner.map("Reading chips", read_batch, range(0, len(self.paths), _CHIPS_AT_ONCE))
        chips = [chip for batch in batches for chip in batch]
        return [grid for grid, _ in chips], [digest for _, digest in chips]

    def _reasons_to_drop(
        self, grids: Sequence[Grid], digests: Sequence[bytes], training: "LabelledChips | None"
    ) -> list[str]:
        """For each chip; empty for one that is kept."""
        first_with_digest: dict[bytes, int] = {}
        disputed = set()
        for number, digest in enumerate(digests):
            first = first_with_digest.setdefault(digest, number)
            if self.classes[first].casefold() != self.classes[number].casefold():
                disputed.add(digest)
        trained_on = set(training.digests if training else ())
        overlaps = _overlapping(grids, training) if training else np.zeros(len(grids), bool)

        def reason(number: int, digest: bytes) -> str:
            if digest == _NO_DATA:
                return "without data"
            if digest in disputed:
                return "that lie in the folders of several classes"
            if digest in trained_on:
                return "that are also training chips"
            if overlaps[number]:
                return "that overlap training chips"
            return "that are exact copies of others" if first_with_digest[digest] != number else ""

        return [reason(number, digest) for number, digest in enumerate(digests)]


def class_of_chip(name: str) -> str:
    """For a chip's path below the folder of all the classes; empty for one in no subfolder."""
    subfolder, slash, _ = name.partition("/")
    return class_name(subfolder) if slash else ""


def single_folder(source: object) -> Path | None:
    """The folder that an argument names, alone or in a list of one."""
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    return Path(source) if is_path(source) and Path(source).is_dir() else None


def chip_folder(source: object, subject: str) -> Path:
    folder = single_folder(source)
    if not folder:
        raise CropmapError(
            f"{subject} must be one folder of chips, with a subfolder for each class, which {source} is not."
        )
    return folder


def places_of(grids: Sequence[Grid], metres: float) -> Array:
    """The chips' middles, in sides of `metres`. Those without georeferencing lie well apart, beside the others."""
    is_placed = np.array([bool(grid.crs) for grid in grids])
    places = np.empty((len(grids), 2))
    places[is_placed] = _on_a_plane([grid for grid in grids if grid.crs]) / metres
    unplaced_count = int((~is_placed).sum())
    lattice = np.divmod(np.random.default_rng(0).permutation(unplaced_count), math.isqrt(unplaced_count) + 1)
    places[~is_placed] = places[is_placed].max(axis=0) + _APART * (1 + np.column_stack(lattice))
    return places


def _digest(values: Array) -> bytes:
    return _NO_DATA if np.isnan(values).all() else hashlib.sha256(values.tobytes()).digest()


def _overlapping(grids: Sequence[Grid], training: LabelledChips) -> Array:
    metres = training.metres
    if not metres:
        return np.zeros(len(grids), bool)
    places, training_places = np.split(places_of([*grids, *training.grids], metres), [len(grids)])
    distances, _ = scipy.spatial.KDTree(training_places).query(places, p=np.inf)
    return distances < _TOUCHING


def _on_a_plane(grids: Sequence[Grid]) -> Array:
    """The chips' middles in metres on one plane, whatever their coordinate systems."""
    middles = np.array([grid.transform @ (grid.width / 2, grid.height / 2) for grid in grids])
    numbers_by_crs: dict[object, list[int]] = {}
    for number, grid in enumerate(grids):
        numbers_by_crs.setdefault(grid.crs, []).append(number)
    first_crs = pyproj.CRS(grids[0].crs)
    if len(numbers_by_crs) == 1 and not first_crs.is_geographic:
        return middles * first_crs.axis_info[0].unit_conversion_factor
    for crs, numbers in numbers_by_crs.items():
        to_degrees = transformer(crs, "EPSG:4326")
        middles[numbers] = np.column_stack(to_degrees.transform(*middles[numbers].T))
    east, north = np.median(middles, axis=0)
    return np.column_stack(pyproj.Proj(proj="aeqd", lon_0=east, lat_0=north)(*middles.T))
