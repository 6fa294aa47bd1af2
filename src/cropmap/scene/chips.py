"""A folder of image chips as one scene: the chips lie below each other at one size, with empty rows between them."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from affine import Affine
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.scene.bands import natural_key
from cropmap.scene.datasets import open_image
from cropmap.scene.environment import reading_settings
from cropmap.scene.grid import Grid, Window
from cropmap.scene.layout import Layout
from cropmap.scene.opening import open_scene
from cropmap.scene.options import ImageOptions
from cropmap.scene.piece import Layer, Piece
from cropmap.scene.raster import is_missing
from cropmap.scene.scene import Scene

MAX_CHIPS = 5_000_000
MAX_CHIP_SIDE = 8192
_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".jp2", ".bmp", ".webp")
# Ends the search in a folder that is linked to itself.
_DEEPEST_FOLDER = 8
_CHIPS_PEEKED_AT = 9
_CHIPS_MEASURED = 25
# GDAL would list the whole folder for each chip that it opens, and read past the end of a cut JPEG.
_FOR_CHIPS = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE", "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE"}

Item = TypeVar("Item")


def find_chips(folder: Path) -> list[str]:
    """The chips' paths within the folder. Hidden files, other kinds of file and earlier runs are passed over."""
    chips: list[str] = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        steps_down = Path(parent).relative_to(folder).parts
        if len(steps_down) > _DEEPEST_FOLDER:
            raise CropmapError(f"{parent} lies more than {_DEEPEST_FOLDER} folders deep. Is a folder linked to itself?")
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        is_earlier_run = bool(steps_down) and "report.html" in files
        if not is_earlier_run:
            prefix = "".join(f"{step}/" for step in steps_down)
            chips += [prefix + name for name in files if name.lower().endswith(_SUFFIXES) and not name.startswith(".")]
        if len(chips) > MAX_CHIPS:
            raise CropmapError(f"{folder} holds more than {MAX_CHIPS:,} chips, which is the limit.")
    return sorted(chips, key=lambda name: (natural_key(name), name))


@dataclass(frozen=True)
class Chip:
    values: Array
    """Float32 (bands, rows, columns), calibrated, and NaN where there is no data."""
    grid: Grid


class ChipReader:
    """Reads chips. Their bands are named and calibrated as in any image, once for each kind of file among them."""

    def __init__(self, example_path: str, example: Scene) -> None:
        self.example = example
        self._example_path = example_path
        self._layers_by_kind: dict[tuple[Any, ...], list[Layer]] = {}
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def read(self, path: str) -> Chip:
        try:
            with reading_settings(**_FOR_CHIPS), open_image(path) as file:
                if max(file.shape) > MAX_CHIP_SIDE:
                    raise CropmapError(f"{path} is wider than {MAX_CHIP_SIDE:,} pixels, which is the limit for a chip.")
                kind = file.dtypes, file.descriptions, file.colorinterp, file.scales, file.offsets, str(file.nodata)
                grid = Grid(file.crs or None, file.transform, *file.shape)
                stored = file.read()
                has_mask = file.mask_flag_enums[0] == [MaskFlags.per_dataset]
                masked = file.read_masks(1) == 0 if has_mask else np.zeros(file.shape, bool)
        except RasterioError as error:
            raise CropmapError(
                f"The chip {path} is damaged. Replace or remove it. ({error.__cause__ or error})"
            ) from error
        with self._lock:
            if kind not in self._layers_by_kind:
                self._layers_by_kind[kind] = self._layers_of(path)
        return Chip(_calibrated(stored, masked, self._layers_by_kind[kind]), grid)

    def sheet(self, paths: Sequence[str], layout: Layout) -> Scene:
        """These chips as one scene. It has a temporary folder and a cache of its own."""
        piece = _ChipPiece(self, paths, layout)
        return Scene(
            grid=piece.grid,
            bands=self.example.bands,
            pieces=(piece,),
            notes=self.example.notes,
            codes=self.example.codes,
            options=self.example.options,
            chips=layout,
        )

    def _layers_of(self, path: str) -> list[Layer]:
        """Where a chip of this kind holds each of the example's bands."""
        bands = self.example.bands
        with open_scene(path, self.example.options) as chip:
            # An editor saves a colour photograph that happens to be grey with one band.
            is_grey = len(chip.bands) == 1 and set(bands) == {"red", "green", "blue"}
            lacks_bands = not is_grey and not set(bands) <= set(chip.bands)
            has_more_unnamed = len(chip.bands) > len(bands) and "band1" in bands
            if lacks_bands or has_more_unnamed:
                raise CropmapError(
                    f"The chip {path} has {counted(len(chip.bands), 'band')} ({listing(chip.bands)}), but "
                    f"{self._example_path} has {len(bands)} ({listing(bands)}). All chips need the same bands."
                )
            self._check_scale(path, chip)
            return [chip.layers(chip.bands[0] if is_grey else band)[0] for band in bands]

    def _check_scale(self, path: str, chip: Scene) -> None:
        dtype = chip.rasters[0].dtype
        example_dtype = self.example.rasters[0].dtype
        only_one_in_bytes = (dtype.itemsize == 1) != (example_dtype.itemsize == 1)
        only_one_in_floats = (dtype.kind == "f") != (example_dtype.kind == "f")
        if only_one_in_bytes or (only_one_in_floats and chip.is_reflectance != self.example.is_reflectance):
            raise CropmapError(
                f"The chip {path} holds {dtype} values, but {self._example_path} holds {example_dtype}. "
                "Export all chips on the same scale."
            )


def some_of(chips: Sequence[Item]) -> Sequence[Item]:
    """Enough to tell what a usual chip is like."""
    return chips[:: math.ceil(len(chips) / _CHIPS_MEASURED) or 1]


def side_on_ground(grids: Sequence[Grid]) -> float | None:
    """Of a usual chip, in metres; None where none is georeferenced."""
    areas = [grid.pixel_area * grid.window.size for grid in grids if grid.pixel_area]
    return float(np.median(areas) ** 0.5) if areas else None


def _calibrated(stored: Array, masked: Array, layers: Sequence[Layer]) -> Array:
    """A pixel that lacks one band is NaN in all."""
    raster = layers[0].raster
    with np.errstate(over="ignore"):
        values = np.stack([layer.calibration.apply(stored[layer.index].astype(np.float32)) for layer in layers])
    missing = masked | np.isnan(values).any(axis=0)
    if stored.dtype.kind != "u" or any(value is not None for value in raster.nodata):
        absent = np.array([is_missing(stored[layer.index], raster.nodata[layer.index]) for layer in layers])
        missing |= absent.all(axis=0) if raster.is_missing_jointly else absent.any(axis=0)
    if raster.alpha is not None:
        missing |= stored[raster.alpha] == 0
    if missing.any():
        values[:, missing] = np.nan
    return values


@contextmanager
def chip_reader(
    paths: Sequence[str],
    options: ImageOptions = ImageOptions(),  # noqa: B008 (it is frozen)
) -> Iterator[ChipReader]:
    # The first chip may be one of the few that were saved as grey.
    band_counts = [band_count for band_count, _, _ in peek(paths[:_CHIPS_PEEKED_AT])]
    in_colour = [path for path, band_count in zip(paths, band_counts, strict=False) if band_count > 2]
    example_path = in_colour[0] if in_colour else paths[0]
    with open_scene(example_path, options) as example:
        yield ChipReader(example_path, example)


def peek(paths: Sequence[str]) -> list[tuple[int, int, bool]]:
    """For a few of the files: their bands, their shorter side, and whether they are georeferenced."""
    facts = []
    for path in paths[:: math.ceil(len(paths) / _CHIPS_PEEKED_AT)]:
        with reading_settings(**_FOR_CHIPS), open_image(path) as file:
            facts.append((file.count, min(file.shape), bool(file.crs)))
    return facts


class _ChipPiece(Piece):
    def __init__(self, reader: ChipReader, paths: Sequence[str], layout: Layout) -> None:
        grid = Grid(None, Affine.identity(), height=len(paths) * layout.pitch, width=layout.margin + layout.side)
        super().__init__(grid, reader.example.bands)
        self._reader = reader
        self._paths = paths
        self._layout = layout
        self._working_folder = Path.cwd()

    def layers_behind(self, name: str) -> list[Layer]:
        return self._reader.example.layers(name)

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        layout = self._layout
        values = np.full((len(names), *window.shape), np.nan, np.float32)
        positions = [self.names.index(name) for name in names]
        first_place = Window(0, 0, layout.side, layout.side).shifted(layout.margin, layout.margin)
        for number in range(window.top // layout.pitch, (window.bottom - 1) // layout.pitch + 1):
            place = first_place.shifted(number * layout.pitch, 0)
            shared = place.overlap(window)
            if shared.size:
                chip = self._reader.read(str(self._working_folder / self._paths[number]))
                values[:, *shared.within(window)] = _fitted(chip.values, layout.side)[positions, *shared.within(place)]
        return values


def _fitted(values: Array, side: int) -> Array:
    if values.shape[1:] != (side, side):
        from PIL import Image

        values = np.array([Image.fromarray(layer).resize((side, side), Image.Resampling.BILINEAR) for layer in values])
    # The middle pixel stands for the chip, so it must have data wherever any pixel has.
    middle = values[:, side // 2, side // 2]
    if np.isnan(middle).any() and not np.isnan(values).all():
        middle[:] = np.nanmean(values, axis=(1, 2))
    return values
