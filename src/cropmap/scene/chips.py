"""A folder of image chips as one scene: the chips lie below each other at one size, with empty rows between them."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import rasterio
from affine import Affine
from PIL import Image
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.scene.bands import natural_key
from cropmap.scene.grid import Grid, Window
from cropmap.scene.opening import SceneOptions, open_scene
from cropmap.scene.piece import Layer, Piece
from cropmap.scene.raster import is_missing, open_image, quiet_about_georeferencing
from cropmap.scene.scene import Scene

MAX_CHIPS = 5_000_000
MAX_CHIP_SIDE = 8192
_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".jp2", ".bmp", ".webp")
_DEEPEST_FOLDER = 8
_CHIPS_PEEKED_AT = 9
# GDAL would list the whole folder for each chip that it opens, and read past the end of a cut JPEG.
_FOR_CHIPS = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE", "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE"}
_VALUES_AT_ONCE = 2**21


def find_chips(folder: Path) -> list[str]:
    """Their paths within the folder. Hidden files, other kinds of file and earlier runs are passed over."""
    found: list[str] = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        inside = Path(parent).relative_to(folder)
        if len(inside.parts) > _DEEPEST_FOLDER:
            raise CropmapError(f"{parent} lies more than {_DEEPEST_FOLDER} folders deep. Is a folder linked to itself?")
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        if "report.html" not in files or not inside.parts:
            prefix = "".join(f"{part}/" for part in inside.parts)
            found += [prefix + name for name in files if name.lower().endswith(_SUFFIXES) and name[0] != "."]
        if len(found) > MAX_CHIPS:
            raise CropmapError(f"{folder} holds more than {MAX_CHIPS:,} chips, which is the limit.")
    return sorted(found, key=lambda name: (natural_key(name), name))


@dataclass(frozen=True)
class Chip:
    values: Array
    """Float32 (bands, rows, columns), calibrated, and NaN where there is no data."""
    grid: Grid


class ChipReader:
    """Bands are named and calibrated as in any image, once for each kind of file among the chips."""

    def __init__(self, first: str, options: SceneOptions, stack: ExitStack) -> None:
        self._options, self._first, self._lock = options, first, threading.Lock()
        self.example = stack.enter_context(open_scene(first, **options))
        self._kinds: dict[tuple[Any, ...], list[Layer]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def read(self, path: str) -> Chip:
        try:
            with rasterio.Env(**_FOR_CHIPS), open_image(path) as file:
                if max(file.shape) > MAX_CHIP_SIDE:
                    raise CropmapError(f"{path} is wider than {MAX_CHIP_SIDE:,} pixels, which is the limit for a chip.")
                masked = file.mask_flag_enums[0] == [MaskFlags.per_dataset]
                kind = file.dtypes, file.descriptions, file.colorinterp, file.scales, file.offsets, str(file.nodata)
                stored, grid = file.read(), Grid(file.crs or None, file.transform, *file.shape)
                missing = file.read_masks(1) == 0 if masked else np.zeros(file.shape, bool)
        except RasterioError as error:
            raise CropmapError(
                f"The chip {path} is damaged. Replace or remove it. ({error.__cause__ or error})"
            ) from error
        with self._lock:
            if kind not in self._kinds:
                self._kinds[kind] = self._layers_of(path)
        raster = (layers := self._kinds[kind])[0].raster
        with np.errstate(over="ignore"):
            values = np.stack([layer.calibration.apply(stored[layer.index].astype(np.float32)) for layer in layers])
        if stored.dtype.kind != "u" or any(value is not None for value in raster.nodata):
            absent = np.array([is_missing(stored[layer.index], raster.nodata[layer.index]) for layer in layers])
            missing |= (absent.all if raster.is_missing_jointly else absent.any)(axis=0)
        missing |= np.isnan(values).any(axis=0)
        if raster.alpha is not None:
            missing |= stored[raster.alpha] == 0
        if missing.any():
            values[:, missing] = np.nan
        return Chip(values, grid)

    def _layers_of(self, path: str) -> list[Layer]:
        bands = self.example.bands
        with open_scene(path, **self._options) as scene:
            raster, model = scene.rasters[0], self.example.rasters[0]
            # An editor saves a colour photograph that happens to be grey with one band.
            grey = len(scene.bands) == 1 and set(bands) == {"red", "green", "blue"}
            if not (grey or set(bands) <= set(scene.bands)) or (len(scene.bands) > len(bands) and "band1" in bands):
                raise CropmapError(
                    f"The chip {path} has {counted(len(scene.bands), 'band')} ({listing(scene.bands)}), but "
                    f"{self._first} has {len(bands)} ({listing(bands)}). All chips need the same bands."
                )
            if (raster.dtype.itemsize == 1) != (model.dtype.itemsize == 1) or (
                (raster.dtype.kind == "f") != (model.dtype.kind == "f")
                and scene.is_reflectance != self.example.is_reflectance
            ):
                raise CropmapError(
                    f"The chip {path} holds {raster.dtype} values, but {self._first} holds {model.dtype}. "
                    "Export all chips on the same scale."
                )
            return [scene.layers(scene.bands[0] if grey else band)[0] for band in bands]


@contextmanager
def chip_reader(paths: Sequence[str], **options: Unpack[SceneOptions]) -> Iterator[ChipReader]:
    # The first chip may be one of the few that were saved as grey.
    counts = [count for count, *_ in peek(paths[:_CHIPS_PEEKED_AT])]
    first = next((path for path, count in zip(paths, counts, strict=False) if count > 2), paths[0])
    with ExitStack() as stack:
        yield ChipReader(first, options, stack)


def peek(paths: Sequence[str]) -> list[tuple[int, int, bool]]:
    """For a few of the files: their bands, their shorter side, and whether they are georeferenced."""
    found = []
    for path in paths[:: -(-len(paths) // _CHIPS_PEEKED_AT)]:
        with quiet_about_georeferencing(), rasterio.Env(**_FOR_CHIPS), open_image(path) as file:
            found.append((file.count, min(file.shape), bool(file.crs)))
    return found


@dataclass(frozen=True)
class Layout:
    """Where the chips lie. Their middles are on the lattice of a model that classifies every `step`th pixel."""

    side: int
    step: int
    view: int
    """No chip lies this near to the middle of another."""

    @property
    def margin(self) -> int:
        return -(self.side // 2) % self.step

    @property
    def pitch(self) -> int:
        rows = self.margin + max(self.side, self.side // 2 + self.view) + 2
        return rows + -rows % self.step

    def middles(self, numbers: Array) -> tuple[Array, Array]:
        middle = self.margin + self.side // 2
        return numbers * self.pitch + middle, np.full(len(numbers), middle)

    def batch_rows(self, layers: int) -> int:
        return self.pitch * min(max(_VALUES_AT_ONCE // (layers * self.pitch**2) // 8 * 8, 8), 64)

    def scene(self, reader: ChipReader, paths: Sequence[str]) -> Scene:
        piece, example = _ChipPiece(reader, paths, self), reader.example
        return Scene(piece.grid, example.bands, (piece,), example.notes, codes=example.codes)


class _ChipPiece(Piece):
    def __init__(self, reader: ChipReader, paths: Sequence[str], layout: Layout) -> None:
        grid = Grid(None, Affine.identity(), len(paths) * layout.pitch, layout.margin + layout.side)
        super().__init__(grid, reader.example.bands)
        self._reader, self._paths, self._layout, self._start = reader, paths, layout, Path.cwd()

    def layers_behind(self, name: str) -> list[Layer]:
        return self._reader.example.layers(name)

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        side, margin, pitch = self._layout.side, self._layout.margin, self._layout.pitch
        values = np.full((len(names), *window.shape), np.nan, np.float32)
        bands = [self.names.index(name) for name in names]
        for number in range(window.top // pitch, (window.bottom - 1) // pitch + 1):
            place = Window(0, 0, side, side).shifted(number * pitch + margin, margin)
            if (shared := place.overlap(window)).size:
                chip = _fitted(self._reader.read(str(self._start / self._paths[number])).values, side)
                values[:, *shared.within(window)] = chip[bands, *shared.within(place)]
        return values


def _fitted(values: Array, side: int) -> Array:
    if values.shape[1:] != (side, side):
        values = np.array([Image.fromarray(layer).resize((side, side), Image.Resampling.BILINEAR) for layer in values])
    # The middle pixel stands for the chip, so it must have data wherever any pixel has.
    if np.isnan(middle := values[:, side // 2, side // 2]).any() and not np.isnan(values).all():
        middle[:] = np.nanmean(values, axis=(1, 2))
    return values
