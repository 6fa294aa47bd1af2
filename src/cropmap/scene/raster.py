"""One raster file: thread-safe reading, and what its header says about bands and missing data."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError

from cropmap.addresses import is_path, is_virtual, plain_path
from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.scene import bands
from cropmap.scene.datasets import damaged, open_image, unreachable
from cropmap.scene.environment import reading_settings
from cropmap.scene.grid import Grid, Window
from cropmap.scene.in_memory import as_memory_file, is_array
from cropmap.scene.source import Source
from cropmap.scene.zooming import from_overviews

CLOSED = "This scene has been closed, so it cannot be read. Open its images again."
# Fill values such as -9999 and -3.4e38 often lose their tag on export, so values beyond these count as missing.
LOWEST_MEASUREMENT = -9998.0
_HIGHEST_MEASUREMENT = 1e30

_PROBE_SIDE = 384
# Where there are many files, each one's probe must be small.
_SMALL_PROBE_SIDE = 96
# Without overviews, thinning a larger raster would take too long, so its probe is a lattice of small windows.
_MOST_PIXELS_THINNED = 4_000_000
_PROBE_WINDOWS_ACROSS = 6
_PROBE_WINDOW = Window(0, 0, 64, 64)


def is_missing(stored: Array, nodata: float | None) -> Array:
    missing = np.zeros(stored.shape, bool) if nodata is None else stored == stored.dtype.type(nodata)
    if stored.dtype.kind != "u":
        missing |= ~((stored > LOWEST_MEASUREMENT) & (stored < _HIGHEST_MEASUREMENT))
    return missing


class Raster:
    """A file, an open data set or an array, which any thread may read."""

    def __init__(self, source: Source, keep_open: bool = True) -> None:
        self.source = source
        self._start_without_handles()
        image = source.image
        self._keep_open = keep_open or not is_path(image)
        if is_path(image):
            self.path = os.fspath(image)
        elif is_array(image):
            memory_file = as_memory_file(source)
            self._to_close.append(memory_file)
            self.path = memory_file.name
        elif not getattr(image, "closed", True):
            self.path = image.name
        else:
            raise CropmapError(
                "An image must be a path, an open rasterio data set, or an xarray or NumPy array, "
                f"not this {type(image).__name__}."
            )
        self.name = source.name or plain_path(self.path).name
        self._address = self.path
        is_callers = not (is_path(image) or is_array(image))
        with reading_settings():
            dataset = image if is_callers else self._open()
            self._read_header(dataset)
        if not is_virtual(self.path):
            # More handles are opened later, when the working folder may be another.
            self._address = str(Path(self.path).absolute())
        # Tiles side by side need the same strips: one handle decodes them once, where several would each do it.
        self._one_handle = self._keep_open and (self.in_strips or is_callers)
        self._put_away(dataset)

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's workers open the file themselves."""
        if self.path.startswith("/vsimem"):
            raise CropmapError(
                f"{self.name} lies in this process's memory, where no worker can read it. Save it as a file."
            )
        path = str(Path(self._address).resolve()) if Path(self._address).exists() else self.path
        state = {name: value for name, value in vars(self).items() if name not in ("_idle", "_to_close", "_handles")}
        return state | {
            "path": path,
            "_address": path,
            "source": replace(self.source, image=path),
            "_one_handle": False,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_without_handles()

    def close(self) -> None:
        """Waits for the reads that are under way, because closing a handle in use would crash GDAL."""
        with self._handles:
            self._closed = True
            self._handles.notify_all()
            self._handles.wait_for(lambda: not self._readers)
            _close_all(self._to_close)

    @cached_property
    def alpha(self) -> int | None:
        """The position of the transparency band. Its values decide, since GDAL tags any fourth byte band as alpha."""
        last = self.count - 1
        if bands.ALPHA in self.labels:
            return self.labels.index(bands.ALPHA)
        if last == 0 or self.labels[last]:
            return None
        values = self._probe_stored(last)
        values = values[values > 0]
        tagged = self.colours[last] == ColorInterp.alpha
        if not values.size:
            return last if tagged else None
        opaque_share = np.mean(values == values.max())
        if tagged:
            return last if opaque_share > 0.5 else None
        return last if opaque_share > 0.95 and values.max() in (1, 255, 65535) else None

    @property
    def alpha_is_guessed(self) -> bool:
        """Whether only its values say that a band is transparency."""
        return self.alpha is not None and not self.labels[self.alpha] and self.colours[self.alpha] != ColorInterp.alpha

    @property
    def data_bands(self) -> list[int]:
        return [index for index in range(self.count) if index != self.alpha]

    @property
    def marks_missing_data(self) -> bool:
        return self._has_mask or self.alpha is not None or any(value is not None for value in self.nodata)

    @property
    def is_missing_jointly(self) -> bool:
        """In a photograph one channel may be black or saturated; the pixel is missing only when all of them are."""
        return self.dtype == np.uint8 and 1 < self.count <= 4 and self.nodata[0] is not None

    def read(self, window: Window, indexes: Sequence[int], shape: tuple[int, int] | None = None) -> Array:
        """Stored values as float32, NaN where there are none. The window must lie inside the raster."""
        alpha = [] if self.alpha is None else [self.alpha]
        jointly = self.is_missing_jointly
        wanted = self.data_bands if jointly else list(indexes)
        stored = self._read_stored(window, wanted + alpha, shape)
        with np.errstate(over="ignore"):
            values = stored[: len(wanted)].astype(np.float32)
        absent = [is_missing(layer, self.nodata[index]) for layer, index in zip(stored, wanted, strict=False)]
        if jointly:
            values = values[[wanted.index(index) for index in indexes]]
            np.copyto(values, np.nan, where=np.logical_and.reduce(absent))
        else:
            for layer, missing in zip(values, absent, strict=True):
                np.copyto(layer, np.nan, where=missing)
        if alpha:
            np.copyto(values, np.nan, where=~(stored[-1] > 0))
        if self._has_mask:
            with self._dataset() as dataset:
                mask = dataset.read_masks(1, window=window.for_rasterio(), out_shape=shape)
            np.copyto(values, np.nan, where=mask == 0)
        return values

    def read_cells(self, cells: Window, step: int, indexes: Sequence[int]) -> Array:
        """As `read`, for a window of the grid after that is zoomed out by `step`."""
        return from_overviews(
            lambda window, shape: self.read(window, indexes, shape), self.grid, cells, step, layers=len(indexes)
        )

    @cached_property
    def probe(self) -> Array:
        """A spread of stored values, (all bands, pixels), NaN where missing: cheap at any raster size."""
        for reads in self._probe_plans():
            parts = [self.read(window, self.data_bands, shape) for window, shape in reads]
            values = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
            if not self.marks_missing_data:
                values[:, ~values.any(axis=0)] = np.nan
            if np.isfinite(values).any():
                break
        return values if self.alpha is None else np.insert(values, self.alpha, np.nan, axis=0)

    def probed(self, index: int) -> Array:
        """One band of the probe, where it has data."""
        values = self.probe[index]
        return values[np.isfinite(values)]

    def _read_header(self, dataset: Any) -> None:
        if not dataset.count or dataset.dtypes[0].startswith("complex"):
            raise CropmapError(f"{self.name} holds no plain image bands. Export the bands you need as a GeoTIFF.")
        if dataset.gcps[0] and dataset.transform.is_identity:
            raise CropmapError(
                f"{self.name} has only control points, not a map grid. Orthorectify or terrain-correct it first."
            )
        self.grid = Grid(dataset.crs or None, dataset.transform, dataset.height, dataset.width)
        self.dtype = np.result_type(*dataset.dtypes)
        self.count: int = dataset.count
        self.scales = dataset.scales
        self.offsets = dataset.offsets
        self.colours = dataset.colorinterp
        self.credit: str | None = dataset.tags().get("TIFFTAG_COPYRIGHT")
        self.orientation: str | None = dataset.tags().get("EXIF_Orientation")
        self.descriptions = [text or "" for text in dataset.descriptions]
        self.stated_sensor: str | None = dataset.tags().get("SENSOR")
        self.labels = [_label(dataset, index) for index in dataset.indexes]
        self.nodata = [value if self._can_hold(value) else self.source.nodata for value in dataset.nodatavals]
        self.in_strips = dataset.block_shapes[0][1] == dataset.width
        self._has_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
        self._has_overviews = bool(dataset.overviews(1))

    def _probe_stored(self, index: int) -> Array:
        """A spread of one band's stored values, before anything is known about missing data."""
        for reads in self._probe_plans():
            values = np.concatenate([self._read_stored(window, [index], shape).ravel() for window, shape in reads])
            if (values > 0).any():
                break
        return values

    def _probe_plans(self) -> Iterator[list[tuple[Window, tuple[int, int] | None]]]:
        """Scattered windows first; the whole raster, thinned, where that is cheap or the windows found nothing."""
        whole = self.grid.window
        if not self._has_overviews and whole.size > _MOST_PIXELS_THINNED:
            tops = _spread_over(self.grid.height)
            lefts = _spread_over(self.grid.width)
            yield [(_PROBE_WINDOW.shifted(top, left).overlap(whole), None) for top in tops for left in lefts]
        side = _PROBE_SIDE if self._keep_open else _SMALL_PROBE_SIDE
        shape = min(self.grid.height, side), min(self.grid.width, side)
        yield [(whole, shape)]

    def _read_stored(self, window: Window, indexes: list[int], shape: tuple[int, int] | None) -> Array:
        with self._dataset() as dataset:
            stored = np.empty((len(indexes), *(shape or window.shape)), self.dtype)
            if len(set(dataset.dtypes)) == 1:
                return dataset.read([index + 1 for index in indexes], out=stored, window=window.for_rasterio())
            # rasterio reads bands together only if they are of one type, which in a VRT they need not be.
            for layer, index in zip(stored, indexes, strict=True):
                dataset.read(index + 1, out=layer, window=window.for_rasterio())
            return stored

    def _can_hold(self, value: float | None) -> bool:
        if value is None:
            return False
        return self.dtype.kind == "f" or np.iinfo(self.dtype).min <= value <= np.iinfo(self.dtype).max

    def _start_without_handles(self) -> None:
        self._handles = threading.Condition()
        self._idle: list[Any] = []
        self._to_close: list[Any] = []
        self._readers = 0
        self._closed = False
        # At exit another thread may still be reading, and the system closes the files anyway.
        weakref.finalize(self, _close_all, self._to_close).atexit = False

    def _open(self) -> Any:
        dataset = open_image(self._address)
        if self._keep_open:
            self._to_close.append(dataset)
        return dataset

    def _put_away(self, dataset: Any) -> None:
        if self._keep_open:
            self._idle.append(dataset)
        else:
            dataset.close()

    @contextmanager
    def _dataset(self) -> Iterator[Any]:
        """Borrow a handle: GDAL allows each to serve one thread at a time."""
        with self._handles:
            self._handles.wait_for(lambda: self._closed or self._idle or not self._one_handle)
            if self._closed:
                raise CropmapError(CLOSED)
            dataset = self._idle.pop(0) if self._idle else None
            self._readers += 1
        try:
            with reading_settings():
                if dataset is None:
                    dataset = self._open()
                if dataset.closed:
                    raise CropmapError(f"The data set {self.name} has been closed. Keep it open, or give its path.")
                yield dataset
        except RasterioError as error:
            if is_virtual(self.path):
                raise unreachable(self.name, self.path, error) from None
            raise damaged(self.name, error) from error
        finally:
            with self._handles:
                if dataset is not None:
                    self._put_away(dataset)
                self._readers -= 1
                self._handles.notify_all()


def _close_all(handles: list[Any]) -> None:
    while handles:
        handles.pop().close()


def _spread_over(length: int) -> list[int]:
    """The middles of equal parts of this length."""
    halves = 2 * _PROBE_WINDOWS_ACROSS
    return [half * length // halves for half in range(1, halves, 2)]


def _label(dataset: Any, index: int) -> str | None:
    """The standard name of a band, from its description or its wavelength."""
    if name := bands.normalise(dataset.descriptions[index - 1] or ""):
        return name
    tags = dataset.tags(index)
    if "wavelength" in tags and "wavelength_units" in tags:
        return bands.normalise(f"{tags['wavelength']} {tags['wavelength_units']}")
    return None
