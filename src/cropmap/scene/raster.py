"""One raster file: thread-safe reading, and what its header says about bands and missing data."""

import os
import queue
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import MemoryFile

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.scene import bands
from cropmap.scene.grid import Grid, Window
from cropmap.scene.source import Source

_PROBE_SIDE = 384
# Where there are many files, each one's probe must be small.
_SMALL_PROBE_SIDE = 96
LOWEST_MEASUREMENT = -9998.0
_HIGHEST_MEASUREMENT = 1e30


def open_dataset(path: str) -> rasterio.DatasetReader:
    if "://" not in path and not path.startswith("/vsi") and not Path(path).exists():
        raise CropmapError(f"The file {path} does not exist. Check its name and folder.")
    try:
        return rasterio.open(path)
    except RasterioError as error:
        raise CropmapError(f"{path} cannot be read as a raster; it may be damaged or incomplete. ({error})") from error


def open_image(path: str) -> rasterio.DatasetReader:
    """The numbers in a picture with a palette mean nothing but their colours."""
    dataset = open_dataset(path)
    if dataset.driver not in ("PNG", "BMP", "GIF") or dataset.colorinterp[0] != ColorInterp.palette:
        return dataset
    dataset.close()
    return open_dataset(f"vrt://{path}?expand=rgba")


def is_missing(stored: Array, nodata: float | None) -> Array:
    missing = np.zeros(stored.shape, bool) if nodata is None else stored == stored.dtype.type(nodata)
    if stored.dtype.kind != "u":
        # Fill values such as -9999 and -3.4e38 often lose their tag on export.
        missing |= ~((stored > LOWEST_MEASUREMENT) & (stored < _HIGHEST_MEASUREMENT))
    return missing


def quiet_about_georeferencing() -> AbstractContextManager[object]:
    """Enter it once for all threads, because Python's warning filters are not thread-safe."""
    return warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)


class Raster:
    def __init__(self, source: Source, keep_open: bool = True) -> None:
        self.source, image = source, source.image
        self._keep_open = True
        self._owned: list[Any] = []
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        if isinstance(image, str | os.PathLike):
            self.path, self._keep_open = os.fspath(image), keep_open
            dataset = self._open()
        elif hasattr(image, "dims"):
            self._owned.append(_in_memory(image))
            self.path = self._owned[0].name
            dataset = self._open()
        elif not getattr(image, "closed", True):
            self.path, dataset = image.name, image
        else:
            raise CropmapError(f"An image must be a path, an open rasterio data set or an xarray array, not {image!r}.")
        self.name = source.name or Path(self.path).name
        if not dataset.count or dataset.dtypes[0].startswith("complex"):
            raise CropmapError(f"{self.name} holds no plain image bands. Export the bands you need as a GeoTIFF.")
        if dataset.gcps[0] and dataset.transform.is_identity:
            raise CropmapError(
                f"{self.name} has only control points, not a map grid. Orthorectify or terrain-correct it first."
            )
        self.grid = Grid(dataset.crs or None, dataset.transform, dataset.height, dataset.width)
        self.dtype = np.result_type(*dataset.dtypes)
        self.count: int = dataset.count
        self.scales, self.offsets = dataset.scales, dataset.offsets
        self.colours = dataset.colorinterp
        self.credit: str | None = dataset.tags().get("TIFFTAG_COPYRIGHT")
        self.descriptions = [text or "" for text in dataset.descriptions]
        self.stated_sensor: str | None = dataset.tags().get("SENSOR")
        self.labels = [_label(dataset, index) for index in dataset.indexes]
        self.nodata = [value if self._can_hold(value) else source.nodata for value in dataset.nodatavals]
        self._has_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
        self._has_overviews = bool(dataset.overviews(1))
        self.in_strips = dataset.block_shapes[0][1] == dataset.width
        # Tiles side by side need the same strips: one handle decodes them once, where several would each do it.
        self._one_handle = self._keep_open and (self.in_strips or not self._owned)
        self._release(dataset)

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's workers open the file themselves."""
        if self.path.startswith("/vsimem"):
            raise CropmapError(
                f"{self.name} lies in this process's memory, where no worker can read it. Save it as a file."
            )
        path = str(Path(self.path).resolve()) if Path(self.path).exists() else self.path
        own: dict[str, Any] = {
            "path": path,
            "source": replace(self.source, image=path),
            "_owned": [],
            "_idle": None,
            "_one_handle": False,
        }
        return vars(self) | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _idle=queue.SimpleQueue())

    def close(self) -> None:
        while self._owned:
            self._owned.pop().close()

    @cached_property
    def alpha(self) -> int | None:
        """The position of the transparency band. Its values decide, since GDAL tags any fourth byte band as alpha."""
        last = self.count - 1
        if bands.ALPHA in self.labels:
            return self.labels.index(bands.ALPHA)
        if last == 0 or self.labels[last]:
            return None
        values = self._probe_of([last])
        values = values[values > 0]
        tagged = self.colours[last] == ColorInterp.alpha
        if not values.size:
            return last if tagged else None
        opaque = np.mean(values == values.max())
        return last if (opaque > 0.5 if tagged else opaque > 0.95 and values.max() in (1, 255, 65535)) else None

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
        return self.probe[index][np.isfinite(self.probe[index])]

    def _probe_of(self, indexes: list[int]) -> Array:
        for reads in self._probe_plans():
            values = np.concatenate([self._read_stored(window, indexes, shape).ravel() for window, shape in reads])
            if (values > 0).any():
                break
        return values

    def _probe_plans(self) -> Iterator[list[tuple[Window, tuple[int, int] | None]]]:
        """Scattered windows first; the whole raster, thinned, where that is cheap or the windows found nothing."""
        whole = self.grid.window
        if not self._has_overviews and whole.size > 4_000_000:
            tops, lefts = ([step * length // 12 for step in range(1, 12, 2)] for length in whole.shape)
            yield [(Window(0, 0, 64, 64).shifted(top, left).overlap(whole), None) for top in tops for left in lefts]
        side = _PROBE_SIDE if self._keep_open else _SMALL_PROBE_SIDE
        yield [(whole, (min(self.grid.height, side), min(self.grid.width, side)))]

    def _read_stored(self, window: Window, indexes: list[int], shape: tuple[int, int] | None) -> Array:
        with self._dataset() as dataset:
            return dataset.read(
                [index + 1 for index in indexes],
                window=window.for_rasterio(),
                out_shape=(len(indexes), *(shape or window.shape)),
            )

    def _can_hold(self, value: float | None) -> bool:
        if value is None or self.dtype.kind == "f":
            return value is not None
        return np.iinfo(self.dtype).min <= value <= np.iinfo(self.dtype).max

    def _open(self) -> Any:
        dataset = open_image(self.path)
        if self._keep_open:
            self._owned.append(dataset)
        return dataset

    def _release(self, dataset: Any) -> None:
        if self._keep_open:
            self._idle.put(dataset)
        else:
            dataset.close()

    @contextmanager
    def _dataset(self) -> Iterator[Any]:
        """Borrow a handle: GDAL allows each to serve one thread at a time."""
        try:
            dataset = self._idle.get(block=self._one_handle)
        except queue.Empty:
            dataset = self._open()
        try:
            yield dataset
        except RasterioError as error:
            raise CropmapError(
                f"{self.name} is damaged or incomplete; copy or export it again. ({error.__cause__ or error})"
            ) from error
        finally:
            self._release(dataset)


def _label(dataset: Any, index: int) -> str | None:
    if name := bands.normalise(dataset.descriptions[index - 1] or ""):
        return name
    tags = dataset.tags(index)
    if "wavelength" in tags and "wavelength_units" in tags:
        return bands.normalise(f"{tags['wavelength']} {tags['wavelength_units']}")
    return None


def _in_memory(array: Any) -> MemoryFile:
    """An xarray array or data set as a GeoTIFF in memory, so that it is read like any file."""
    import rioxarray  # noqa: F401 (registers the .rio accessor)

    if hasattr(array, "data_vars"):
        array = array.to_array("band")
    if array.ndim not in (2, 3):
        raise CropmapError(f"An xarray image needs dimensions (band, y, x), but this one has {array.dims}.")
    array = array.transpose(..., array.rio.y_dim, array.rio.x_dim)
    names = array[array.dims[0]].values.tolist()
    if all(isinstance(name, str) for name in names):
        array = array.assign_attrs(long_name=tuple(names))
    file = MemoryFile(filename="array.tif")
    array.rio.to_raster(file.name, driver="GTiff", photometric="minisblack", tiled=True)
    return file
