"""Draws labelled pixels from the fields, and counts what could not be used."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from cropmap.arrays import Array, hashed, rows_by_key
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.burning import DISPUTED, FieldRaster, burn_undisputed
from cropmap.labels.labels import Labels
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.plan import tile_keys, tile_side
from cropmap.tiles.runner import Runner

TESTED_PER_CLASS = 200_000
"""The most pixels of a class that are drawn from test labels."""


@dataclass(frozen=True, eq=False)
class Samples:
    rows: Array
    cols: Array
    classes: Array
    fields: Array
    weights: Array
    """How many labelled pixels each sample stands for."""

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        return cls(
            *(np.concatenate([getattr(part, column.name) for part in parts]) for column in dataclasses.fields(cls))
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array) -> "Samples":
        return Samples(*(getattr(self, column.name)[chosen] for column in dataclasses.fields(self)))

    def fields_per_class(self, class_count: int) -> Array:
        _, first_of_field = np.unique(self.fields, return_index=True)
        return np.bincount(self.classes[first_of_field], minlength=class_count)


@dataclass(frozen=True)
class ClassCount:
    name: str
    fields: int
    """Fields with at least one usable pixel."""
    pixels: int
    dropped_fields: int
    """Fields off the image, on nodata or wholly under other fields."""


@dataclass(frozen=True)
class Census:
    classes: tuple[ClassCount, ...]
    disputed_pixels: int
    outside_parcels: int = 0

    def notes(self, source: str) -> list[str]:
        notes = []
        dropped = [f"{count.name} {count.dropped_fields}" for count in self.classes if count.dropped_fields]
        if dropped:
            notes.append(
                f"Labels in {source} with no usable pixel (off the image, on nodata or wholly under other labels): "
                f"{listing(dropped, 30)}."
            )
        if self.disputed_pixels:
            notes.append(f"Left out {counted(self.disputed_pixels, 'pixel')} of {source} where classes overlap.")
        if self.outside_parcels:
            notes.append(f"Left out {counted(self.outside_parcels, 'label')} outside the parcels.")
        return notes


def count_labels(scene: Scene, labels: Labels, runner: Runner) -> Census:
    _, census = draw_samples(scene, labels, runner, per_class=1)
    return census


def draw_samples(
    scene: Scene, labels: Labels, runner: Runner, per_class: int, clump: int = 1, seed: int = 0
) -> tuple[Samples, Census]:
    """About `per_class` pixels of each class, spread evenly over its fields, in squares of `clump` pixels."""
    raster = FieldRaster(labels)
    rates = _sampling_rates(scene, labels, per_class)

    def draw_from(tile: Window) -> tuple[Samples, int]:
        near_fields, shapes = raster.near(tile, labels.classes)
        rows, cols, owners, disputed_pixels = _labelled_pixels(scene, shapes, labels.classes[near_fields], tile)
        drawn, weights = _thinned(rows, cols, owners, rates[near_fields], clump, seed)
        fields = near_fields[owners[drawn]].astype(np.int32)
        return Samples(rows[drawn], cols[drawn], labels.classes[fields], fields, weights), disputed_pixels

    tiles = raster.tiles_reached(scene.grid.window.cut(tile_side(len(scene.bands))))
    by_tile = list(runner.map("Reading labels", draw_from, tiles))
    if not any(len(samples) for samples, _ in by_tile):
        raise CropmapError(
            f"No label in {labels.name} has a usable pixel: they lie where the image has no data, "
            "or wholly on labels of another class. View them over the image to see which."
        )
    samples = Samples.joined([samples for samples, _ in by_tile])
    # In raster order, so that the order of the features in the file cannot change a model.
    samples = samples[np.lexsort((samples.cols, samples.rows))]
    return samples, Census(_class_counts(samples, labels), sum(disputed_pixels for _, disputed_pixels in by_tile))


def _class_counts(samples: Samples, labels: Labels) -> tuple[ClassCount, ...]:
    pixels_of_field = np.bincount(samples.fields, samples.weights, len(labels.classes))
    counts = []
    for position, map_class in enumerate(labels.legend):
        pixels = pixels_of_field[labels.classes == position]
        usable = int((pixels > 0).sum())
        counts.append(ClassCount(map_class.name, usable, round(pixels.sum()), dropped_fields=len(pixels) - usable))
    return tuple(counts)


def _sampling_rates(scene: Scene, labels: Labels, per_class: int) -> Array:
    """Small fields give every pixel; large ones share what is left of the class's allowance equally."""
    on_image = shapely.clip_by_rect(labels.geometries, 0, 0, scene.grid.width, scene.grid.height)
    areas = np.maximum(np.nan_to_num(shapely.area(on_image)), 1)
    rates = np.ones(len(areas))
    for of_class in rows_by_key(labels.classes):
        sizes = np.sort(areas[of_class])
        allowance_left = per_class - (np.cumsum(sizes) - sizes)
        shares = allowance_left / np.arange(len(sizes), 0, -1)
        too_large = sizes > shares
        if too_large.any():
            rates[of_class] = np.minimum(1, shares[too_large.argmax()] / areas[of_class])
    return rates


def _labelled_pixels(scene: Scene, shapes: Array, classes: Array, tile: Window) -> tuple[Array, Array, Array, int]:
    """The rows, columns and shapes of a tile's labelled pixels with data, and the number of disputed ones.

    They are kept by the shapes in the tile, so that after an edit only the tiles that it touched are burnt again.
    """
    key = "labelled pixels", scene.key, tile, b"".join(shapely.to_wkb(shapes)), classes.tobytes()
    pixels = scene.cache.get(key)
    if pixels is None:
        pixels = _burn_on_data(scene, shapes, classes, tile)
        scene.cache.put(key, pixels, size=3 * pixels[0].nbytes + len(key[3]))
    return pixels


def _burn_on_data(scene: Scene, shapes: Array, classes: Array, tile: Window) -> tuple[Array, Array, Array, int]:
    owners = burn_undisputed(shapes, classes, tile)
    disputed_pixels = int((owners == DISPUTED).sum())
    labelled = owners >= 0
    if labelled.any():
        box = Window.of_mask(labelled).shifted(tile.top, tile.left)
        labelled[box.within(tile)] &= valid_pixels(scene.read(box))
    rows, cols = np.nonzero(labelled)
    return rows + tile.top, cols + tile.left, owners[rows, cols], disputed_pixels


def _thinned(rows: Array, cols: Array, owners: Array, rates: Array, clump: int, seed: int) -> tuple[Array, Array]:
    """Which of a tile's pixels are drawn, and how many each of those stands for. `owners` index the `rates`."""
    lots = (hashed(tile_keys(rows, cols, clump), seed) >> np.uint64(11)) / 2.0**53
    # Every field keeps at least its luckiest clump.
    luckiest = np.ones(len(rates))
    np.minimum.at(luckiest, owners, lots)
    drawn = np.flatnonzero(lots <= np.maximum(rates, luckiest)[owners])
    drawn_owners = owners[drawn]
    return drawn, np.bincount(owners)[drawn_owners] / np.bincount(drawn_owners)[drawn_owners]
