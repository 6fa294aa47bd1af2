"""Any raster of classes, ours or another program's, opened to be sampled or assessed."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.errors import RasterioError

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.labels.legend import MAX_CLASSES, Legend, make_legend, positions_in
from cropmap.labels.rasters import category_colours, category_names, is_unlabelled
from cropmap.labels.tables import Renaming
from cropmap.mapping.areas import tally
from cropmap.scene.finding import envi_data_file
from cropmap.scene.grid import Grid, Window
from cropmap.scene.piece import Layer, Piece
from cropmap.scene.raster import LOWEST_MEASUREMENT, open_dataset, quiet_about_georeferencing
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile, tile_side
from cropmap.tiles.runner import Runner


@dataclass(frozen=True)
class ClassMap:
    name: str
    scene: Scene
    legend: Legend
    values: Array
    """The raster's values that occur, rising."""
    positions: Array
    """Each one's class in the legend."""
    tiles: Sequence[Window]
    counts: Array
    """(tiles, classes) pixels."""
    square_metres: Array
    identity: str

    @property
    def pixels(self) -> Array:
        return self.counts.sum(axis=0)

    @property
    def sizes(self) -> Array:
        """Each class's hectares, or its pixels without georeferencing."""
        return self.square_metres / 1e4 if self.scene.grid.crs else self.pixels.astype(float)

    def classes_in(self, window: Window) -> Array:
        """Legend positions; -1 where there is none."""
        values = self.scene.read(window)[0]
        return np.where(np.isnan(values), -1, self.positions.take(np.searchsorted(self.values, values), mode="clip"))

    def classes_at(self, rows: Array, cols: Array) -> Array:
        found = np.empty(len(rows), int)
        for own in pixels_by_tile(rows, cols, tile_side(1)):
            window = Window.around(rows[own], cols[own])
            found[own] = self.classes_in(window)[rows[own] - window.top, cols[own] - window.left]
        return found

    def draw(self, numbers: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Rows, columns and classes of this many pixels of each class, all equally likely."""
        drawn, ends = [], self.counts.cumsum(axis=0)
        for position in np.flatnonzero(numbers):
            ranks = rng.choice(ends[-1, position], numbers[position], replace=False)
            tiles = np.searchsorted(ends[:, position], ranks, "right")
            drawn.append([tiles, 0 * tiles + position, ranks - (ends - self.counts)[tiles, position]])
        tiles, classes, ranks = np.hstack(drawn)
        rows, cols = np.empty((2, len(tiles)), int)
        for tile in np.unique(tiles):
            window, found = self.tiles[tile], self.classes_in(self.tiles[tile])
            for position in np.unique(classes[tiles == tile]):
                own = (tiles == tile) & (classes == position)
                down, across = np.nonzero(found == position)
                rows[own], cols[own] = window.top + down[ranks[own]], window.left + across[ranks[own]]
        return rows, cols, classes


@contextmanager
def open_class_map(
    path: Path, runner: Runner, nodata: float | str | None, renaming: Renaming | None = None
) -> Iterator[ClassMap]:
    with quiet_about_georeferencing(), open_dataset(str(envi_data_file(path) or path)) as dataset:
        if dataset.count != 1:
            raise CropmapError(f"A map has one band of class numbers, but {path.name} has {dataset.count}.")
        names = category_names(dataset)
        piece = _ClassPiece(dataset, [value for value, name in names.items() if is_unlabelled(name)] + _stated(nodata))
        scene = Scene(piece.grid, piece.names, (piece,))

        def survey(tile: Window) -> tuple[Array, Array, bytes]:
            values = scene.read(tile)[0]
            present, classes = np.unique(values[valid := ~np.isnan(values)], return_inverse=True)
            _require_classes(present, path)
            digest = hashlib.sha256(np.nan_to_num(values, nan=-0.5)).digest()
            return present, tally(scene.grid, tile, valid, classes, len(present)), digest

        tiles = scene.grid.window.cut(tile_side(1))
        surveyed = list(runner.map("Reading the map", survey, tiles))
        values = np.unique(np.concatenate([present for present, _, _ in surveyed]))
        _require_classes(values, path)
        if 0 in values and nodata is None and dataset.nodata is None and not names.get(0):
            raise CropmapError(
                f"Is 0 a class in {path.name}? Give --nodata none if it is, and --nodata 0 if it marks no class."
            )
        if not len(values):
            raise CropmapError(f"{path.name} has no pixel with a class.")
        titles = {int(value): names.get(int(value)) or str(int(value)) for value in values}
        titles |= {
            value: name for value, name in names.items() if (value or 0 in values) and name and not is_unlabelled(name)
        }
        renaming = renaming or Renaming({}, {}, {})
        titles = {value: renaming.of(name) or name for value, name in titles.items()}
        colours = category_colours(dataset, titles) | renaming.colours
        legend = make_legend(titles.values(), {name: value for value, name in titles.items()}, colours)
        positions = positions_in(legend, [titles[int(value)] for value in values])
        totals = np.zeros((2, len(tiles), len(legend)))
        for tile, (present, amounts, _) in enumerate(surveyed):
            np.add.at(totals[:, tile].T, positions[np.searchsorted(values, present)], amounts.T)
        # The letter keeps a spreadsheet from reading it as a number.
        identity = "m" + hashlib.sha256(b"".join(digest for *_, digest in surveyed)).hexdigest()[:12]
        yield ClassMap(
            path.name, scene, legend, values, positions, tiles, totals[0].astype(int), totals[1].sum(axis=0), identity
        )


def _stated(nodata: float | str | None) -> list[float]:
    try:
        return [] if nodata is None or str(nodata).casefold() == "none" else [float(nodata)]
    except ValueError as error:
        raise CropmapError(f"--nodata takes a number or none, not '{nodata}'.") from error


def _require_classes(values: Array, path: Path) -> None:
    if len(values) > MAX_CLASSES or (values % 1).any() or (np.abs(values) >= 2**24).any():
        raise CropmapError(f"{path.name} is not a map of classes, whose numbers are whole and at most {MAX_CLASSES}.")


class _ClassPiece(Piece):
    def __init__(self, dataset: Any, empty: Sequence[float]) -> None:
        super().__init__(Grid(dataset.crs or None, dataset.transform, *dataset.shape), ["class"])
        self._dataset, self._lock = dataset, threading.Lock()
        self._empty = empty

    def layers_behind(self, name: str) -> list[Layer]:
        return []

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        try:
            with self._lock:
                values = self._dataset.read(window=window.for_rasterio(), masked=True).astype(np.float32).filled(np.nan)
        except RasterioError as error:
            raise CropmapError(
                f"{self._dataset.name} is damaged or incomplete. ({error.__cause__ or error})"
            ) from error
        return np.where(np.isin(values, self._empty) | (values <= LOWEST_MEASUREMENT), np.nan, values)
