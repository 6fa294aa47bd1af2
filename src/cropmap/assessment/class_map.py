"""Any raster of classes, ours or another program's, opened to be sampled or assessed."""

import hashlib
import threading
from collections.abc import Iterator, Mapping, Sequence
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
from cropmap.model.areas import SQUARE_METRES_PER_HECTARE, tally
from cropmap.scene.datasets import open_dataset
from cropmap.scene.environment import quiet_about_georeferencing
from cropmap.scene.finding import envi_data_file
from cropmap.scene.grid import Grid, Window
from cropmap.scene.piece import Layer, Piece
from cropmap.scene.raster import LOWEST_MEASUREMENT
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile, tile_side
from cropmap.tiles.runner import Runner

# Larger whole numbers do not survive as float32.
_LARGEST_VALUE = 2**24


@dataclass(frozen=True)
class ClassMap:
    name: str
    scene: Scene
    legend: Legend
    values: Array
    """The raster's values that occur, rising."""
    positions: Array
    """Each value's class in the legend."""
    tiles: Sequence[Window]
    counts: Array
    """(tiles, classes) pixels."""
    square_metres: Array
    identity: str
    """The same for any file with these pixels."""

    @property
    def pixels(self) -> Array:
        return self.counts.sum(axis=0)

    @property
    def sizes(self) -> Array:
        """Each class's hectares, or its pixels without georeferencing."""
        return self.square_metres / SQUARE_METRES_PER_HECTARE if self.scene.grid.crs else self.pixels.astype(float)

    def classes_in(self, window: Window) -> Array:
        """Legend positions; -1 where there is none."""
        values = self.scene.read(window)[0]
        positions = self.positions.take(np.searchsorted(self.values, values), mode="clip")
        return np.where(np.isnan(values), -1, positions)

    def classes_at(self, rows: Array, cols: Array) -> Array:
        classes = np.empty(len(rows), int)
        for in_tile in pixels_by_tile(rows, cols, tile_side(1)):
            window = Window.around(rows[in_tile], cols[in_tile])
            classes[in_tile] = self.classes_in(window)[rows[in_tile] - window.top, cols[in_tile] - window.left]
        return classes

    def draw(self, counts: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Rows, columns and classes of this many pixels of each class, all equally likely."""
        tile_of_point, classes, ranks_in_tile = self._draw_ranks(counts, rng)
        rows, cols = np.empty((2, len(classes)), int)
        for tile in np.unique(tile_of_point):
            window = self.tiles[tile]
            mapped = self.classes_in(window)
            for position in np.unique(classes[tile_of_point == tile]):
                points = (tile_of_point == tile) & (classes == position)
                class_rows, class_cols = np.nonzero(mapped == position)
                rows[points] = window.top + class_rows[ranks_in_tile[points]]
                cols[points] = window.left + class_cols[ranks_in_tile[points]]
        return rows, cols, classes

    def _draw_ranks(self, counts: Array, rng: np.random.Generator) -> Array:
        """Each point's tile, its class, and its rank among that class's pixels in the tile."""
        pixels_up_to_tile = self.counts.cumsum(axis=0)
        pixels_before_tile = pixels_up_to_tile - self.counts
        drawn = []
        for position in np.flatnonzero(counts):
            ranks = rng.choice(pixels_up_to_tile[-1, position], counts[position], replace=False)
            tiles = np.searchsorted(pixels_up_to_tile[:, position], ranks, "right")
            drawn.append([tiles, np.full_like(tiles, position), ranks - pixels_before_tile[tiles, position]])
        return np.hstack(drawn)


@contextmanager
def open_class_map(
    path: Path, runner: Runner, nodata: float | str | None, renaming: Renaming | None = None
) -> Iterator[ClassMap]:
    with quiet_about_georeferencing(), open_dataset(str(envi_data_file(path) or path)) as dataset:
        if dataset.count != 1:
            raise CropmapError(f"A map has one band of class numbers, but {path.name} has {dataset.count}.")
        names = category_names(dataset)
        unlabelled_values = [value for value, name in names.items() if is_unlabelled(name)]
        piece = _ClassPiece(dataset, [*unlabelled_values, *_stated(nodata)])
        scene = Scene(piece.grid, piece.names, (piece,))
        tiles = scene.grid.window.cut(tile_side(1))
        surveys = list(runner.map("Reading the map", lambda tile: _survey(scene, tile, path), tiles))
        values_by_tile, tallies, digests = zip(*surveys, strict=True)
        values = np.unique(np.concatenate(values_by_tile))
        _require_classes(values, path)
        if 0 in values and nodata is None and dataset.nodata is None and not names.get(0):
            raise CropmapError(
                f'Is 0 a class in {path.name}? Give `nodata="none"` if it is, and `nodata=0` if it marks no class.'
            )
        if not len(values):
            raise CropmapError(f"{path.name} has no pixel with a class.")
        legend, positions = _legend_of(dataset, values, names, renaming or Renaming({}, {}, {}))
        pixels, square_metres = totals = np.zeros((2, len(tiles), len(legend)))
        for tile, (tile_values, tile_tally) in enumerate(zip(values_by_tile, tallies, strict=True)):
            np.add.at(totals[:, tile].T, positions[np.searchsorted(values, tile_values)], tile_tally.T)
        yield ClassMap(
            name=path.name,
            scene=scene,
            legend=legend,
            values=values,
            positions=positions,
            tiles=tiles,
            counts=pixels.astype(int),
            square_metres=square_metres.sum(axis=0),
            # The letter keeps a spreadsheet from reading it as a number.
            identity="m" + hashlib.sha256(b"".join(digests)).hexdigest()[:12],
        )


def _survey(scene: Scene, tile: Window, path: Path) -> tuple[Array, Array, bytes]:
    """The values in a tile, their tally, and a digest of its pixels."""
    values = scene.read(tile)[0]
    valid = ~np.isnan(values)
    present, classes = np.unique(values[valid], return_inverse=True)
    _require_classes(present, path)
    digest = hashlib.sha256(np.nan_to_num(values, nan=-0.5)).digest()
    return present, tally(scene.grid, tile, valid, classes, len(present)), digest


def _legend_of(dataset: Any, values: Array, names: Mapping[int, str], renaming: Renaming) -> tuple[Legend, Array]:
    """The legend, which also has the named classes that do not occur, and each value's position in it."""
    titles = {int(value): names.get(int(value)) or str(int(value)) for value in values}
    for value, name in names.items():
        if name and not is_unlabelled(name) and (value != 0 or 0 in values):
            titles[value] = name
    titles = {value: renaming.of(title) or title for value, title in titles.items()}
    colours = category_colours(dataset, titles) | renaming.colours
    legend = make_legend(titles.values(), {title: value for value, title in titles.items()}, colours)
    return legend, positions_in(legend, [titles[int(value)] for value in values])


def _stated(nodata: float | str | None) -> list[float]:
    if nodata is None or str(nodata).casefold() == "none":
        return []
    try:
        return [float(nodata)]
    except ValueError as error:
        raise CropmapError(f"`nodata=` takes a number or none, not '{nodata}'.") from error


def _require_classes(values: Array, path: Path) -> None:
    if len(values) > MAX_CLASSES or (values % 1).any() or (np.abs(values) >= _LARGEST_VALUE).any():
        raise CropmapError(f"{path.name} is not a map of classes, whose numbers are whole and at most {MAX_CLASSES}.")


class _ClassPiece(Piece):
    def __init__(self, dataset: Any, empty_values: Sequence[float]) -> None:
        super().__init__(Grid(dataset.crs or None, dataset.transform, *dataset.shape), ["class"])
        self._dataset = dataset
        self._empty_values = empty_values
        self._lock = threading.Lock()

    def layers_behind(self, name: str) -> list[Layer]:
        return []

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        try:
            with self._lock:
                masked = self._dataset.read(window=window.for_rasterio(), masked=True)
        except RasterioError as error:
            raise CropmapError(
                f"{self._dataset.name} is damaged or incomplete. ({error.__cause__ or error})"
            ) from error
        values = masked.astype(np.float32).filled(np.nan)
        return np.where(np.isin(values, self._empty_values) | (values <= LOWEST_MEASUREMENT), np.nan, values)
