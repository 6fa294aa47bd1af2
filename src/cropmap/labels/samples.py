"""Draws labelled pixels from the fields, and counts what could not be used."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

import numpy as np
import shapely

from cropmap.arrays import Array, hashed, rows_by_key
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.burning import DISPUTED, FieldRaster
from cropmap.labels.labels import Labels
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.plan import tile_keys, tile_side
from cropmap.tiles.runner import Runner


@dataclass(frozen=True)
class Samples:
    rows: Array
    cols: Array
    classes: Array
    fields: Array
    weights: Array
    """How many labelled pixels each sample stands for."""

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array) -> "Samples":
        return Samples(*(getattr(self, column.name)[chosen] for column in fields(self)))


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
        if dropped := [f"{count.name} {count.dropped_fields}" for count in self.classes if count.dropped_fields]:
            notes.append(
                f"Labels in {source} with no usable pixel (off the image, on nodata or wholly under other labels): "
                f"{listing(dropped, 30)}."
            )
        if self.disputed_pixels:
            notes.append(f"Left out {counted(self.disputed_pixels, 'pixel')} of {source} where classes overlap.")
        if self.outside_parcels:
            notes.append(f"Left out {counted(self.outside_parcels, 'label')} outside the parcels.")
        return notes


def draw_samples(
    scene: Scene, labels: Labels, runner: Runner, per_class: int, clump: int = 1, seed: int = 0
) -> tuple[Samples, Census]:
    """About `per_class` pixels of each class, spread evenly over its fields, in squares of `clump` pixels."""
    raster = FieldRaster(labels)
    tiles = raster.tiles_reached(scene.grid.window.cut(tile_side(len(scene.bands))))
    draw = partial(_draw_from_tile, scene, raster, _sampling_rates(scene, labels, per_class), clump, seed)
    parts = list(runner.map("Reading labels", draw, tiles))
    drawn = [columns for tile, _ in parts for columns in tile]
    if not drawn:
        raise CropmapError(
            f"No label in {labels.name} has a usable pixel: they lie where the image has no data, "
            "or wholly on labels of another class. View them over the image to see which."
        )
    rows, cols, owners, weights = (np.concatenate(column) for column in zip(*drawn, strict=True))
    # In raster order, so that the order of the features in the file cannot change a model.
    samples = Samples(rows, cols, labels.classes[owners], owners, weights)[np.lexsort((cols, rows))]
    pixels = np.bincount(samples.fields, samples.weights, len(labels.classes))
    counts = []
    for position, entry in enumerate(labels.legend):
        own = pixels[labels.classes == position]
        counts.append(ClassCount(entry.name, int((own > 0).sum()), round(own.sum()), int((own == 0).sum())))
    return samples, Census(tuple(counts), sum(disputed for _, disputed in parts))


def _sampling_rates(scene: Scene, labels: Labels, per_class: int) -> Array:
    """Small fields give every pixel; large ones share what is left of the class's allowance equally."""
    on_image = shapely.clip_by_rect(labels.geometries, 0, 0, scene.grid.width, scene.grid.height)
    areas = np.maximum(np.nan_to_num(shapely.area(on_image)), 1)
    rates = np.ones(len(areas))
    for own in rows_by_key(labels.classes):
        sizes = np.sort(areas[own])
        shares = (per_class - (np.cumsum(sizes) - sizes)) / np.arange(len(sizes), 0, -1)
        if (too_large := sizes > shares).any():
            rates[own] = np.minimum(1, shares[too_large.argmax()] / areas[own])
    return rates


def _draw_from_tile(
    scene: Scene, raster: FieldRaster, rates: Array, clump: int, seed: int, tile: Window
) -> tuple[list[tuple[Array, ...]], int]:
    owners = raster.read(tile)
    disputed = int((owners == DISPUTED).sum())
    if not (owners >= 0).any():
        return [], disputed
    box = Window.of_mask(owners >= 0).shifted(tile.top, tile.left)
    owners = owners[box.within(tile)]
    rows, cols = np.nonzero((owners >= 0) & valid_pixels(scene.read(box)))
    owners, rows, cols = owners[rows, cols], rows + box.top, cols + box.left
    lots = (hashed(tile_keys(rows, cols, clump), seed) >> np.uint64(11)) / 2.0**53
    drawn: list[tuple[Array, ...]] = []
    for own in rows_by_key(owners):
        # Every field keeps at least its luckiest clump.
        kept = own[lots[own] <= max(rates[owners[own[0]]], lots[own].min())]
        drawn.append((rows[kept], cols[kept], owners[kept], np.full(len(kept), len(own) / len(kept))))
    return drawn, disputed
