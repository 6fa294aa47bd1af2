"""Bands of many dates as one value for each period.

A block is composited when it is first read and then kept on disk. Decoding every date is by far the dearest step, and
training, validation and the small tiles of mapping would each repeat it.
"""

import shutil
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Grid, Window
from cropmap.scene.median import fill_gaps, median_of_dates
from cropmap.scene.piece import FilePiece, Layer, Piece
from cropmap.scene.seasons import Period

# The size of the tiles in Sentinel-2's files.
BLOCK = 1024
# Smaller blocks would decode the same tiles too often.
_SMALLEST_BLOCK = 64
# The memory that one worker may fill with the dates of a block.
_STACK_BYTES = 192 * 2**20
# The disk space for finished blocks.
_DISK_BYTES = 8 * 2**30
# More than all the workers read at one time, so that no block is removed while it is in use.
_FEWEST_BLOCKS_KEPT = 32
_FLOAT_BYTES = 4


class CompositePiece(Piece):
    """The median of each period's clear dates, with gaps filled in from the periods around them."""

    def __init__(
        self, grid: Grid, bands: Sequence[str], dates: Sequence[FilePiece], periods: Sequence[Period], scratch: Path
    ) -> None:
        """Every one of the `dates` has all the bands."""
        self._band_and_period = {}
        for band in bands:
            for number, period in enumerate(periods):
                self._band_and_period[vocabulary.dated(band, period.name)] = band, number
        super().__init__(grid, list(self._band_and_period))
        self._bands = list(bands)
        self._period_names = [period.name for period in periods]
        self._times = np.array([period.centre.toordinal() for period in periods], float)
        self._dates = [[piece for piece in dates if piece.day and period.holds(piece.day)] for period in periods]
        self._filled_pixels = np.zeros(len(periods))
        self._known_pixels = 0
        bytes_per_pixel = _FLOAT_BYTES * (max(map(len, self._dates)) + len(periods))
        self._side = BLOCK
        while self._side > _SMALLEST_BLOCK and bytes_per_pixel * self._side**2 > _STACK_BYTES:
            self._side //= 2
        bytes_per_band = bytes_per_pixel * min(self._side**2, grid.window.size)
        self._bands_at_once = max(_STACK_BYTES // bytes_per_band, 1)
        self._start_cache(scratch)

    def __getstate__(self) -> dict[str, Any]:
        """Each of a cluster's workers keeps its own blocks."""
        return vars(self) | {"_locks": None, "_guard": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_cache(None)

    def layers_behind(self, name: str) -> list[Layer]:
        band, period = self._band_and_period[name]
        return [piece.layers[band] for piece in self._dates[period]]

    def filled_shares(self) -> dict[str, float]:
        shares = (self._filled_pixels / max(self._known_pixels, 1)).tolist()
        return {period: share for period, share in zip(self._period_names, shares, strict=True) if period}

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        values = np.empty((len(names), *window.shape), np.float32)
        wanted = self._wanted(names)
        for square in window.snapped(self._side).cut(self._side):
            block = square.overlap(self.grid.window)
            part = block.overlap(window)
            self._ensure(block, list(wanted))
            for band, places in wanted.items():
                series = np.memmap(self._path(block, band), np.float32, "r", shape=(len(self._times), *block.shape))
                for position, period in places:
                    values[position, *part.within(window)] = series[period, *part.within(block)]
        return values

    def read_cells(self, cells: Window, step: int, names: Sequence[str]) -> Array:
        """Composited afresh from zoomed-out dates, which is far less work than the blocks under the cells."""
        values = np.empty((len(names), *cells.shape), np.float32)
        wanted = self._wanted(names)
        for part in cells.cut(self._side):
            for bands in self._groups_of(list(wanted)):
                medians = self._medians(self.grid.zoomed_out(step)[part], bands, zoomed=True)
                for band, series in zip(bands, medians, strict=True):
                    fill_gaps(series.reshape(len(series), -1), self._times)
                    for position, period in wanted[band]:
                        values[position, *part.within(cells)] = series[period]
        return values

    def _wanted(self, names: Sequence[str]) -> dict[str, list[tuple[int, int]]]:
        """For each band behind these names, their positions and the numbers of their periods."""
        wanted = defaultdict(list)
        for position, name in enumerate(names):
            band, period = self._band_and_period[name]
            wanted[band].append((position, period))
        return wanted

    def _groups_of(self, bands: Sequence[str]) -> list[Sequence[str]]:
        return [bands[start : start + self._bands_at_once] for start in range(0, len(bands), self._bands_at_once)]

    def _start_cache(self, scratch: Path | None) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="cropmap-", dir=scratch))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._locks: dict[tuple[Window, str], threading.Lock] = defaultdict(threading.Lock)
        self._guard = threading.Lock()
        self._blocks_by_last_use: dict[Window, None] = {}

    def _path(self, block: Window, band: str) -> Path:
        return self._folder / f"{block.top}-{block.left}-{self._bands.index(band)}"

    def _ensure(self, block: Window, bands: Sequence[str]) -> None:
        """Workers that need the same block share out its bands, and then wait for each other's."""
        with self._guard:
            locks = {band: self._locks[block, band] for band in bands}
            self._note_use(block)
        for group in self._groups_of(bands):
            claimed = [band for band in group if locks[band].acquire(blocking=False)]
            try:
                self._store_missing(block, claimed)
            finally:
                for band in claimed:
                    locks[band].release()
        for band in bands:
            with locks[band]:
                self._store_missing(block, [band])

    def _note_use(self, block: Window) -> None:
        """When the disk space is used up, the block that was read longest ago makes room."""
        self._blocks_by_last_use.pop(block, None)
        self._blocks_by_last_use[block] = None
        block_bytes = _FLOAT_BYTES * len(self.names) * self._side**2
        if len(self._blocks_by_last_use) > max(_DISK_BYTES // block_bytes, _FEWEST_BLOCKS_KEPT):
            oldest = next(iter(self._blocks_by_last_use))
            del self._blocks_by_last_use[oldest]
            for band in self._bands:
                self._path(oldest, band).unlink(missing_ok=True)

    def _store_missing(self, block: Window, bands: Sequence[str]) -> None:
        missing = [band for band in bands if not self._path(block, band).exists()]
        if not missing:
            return
        for band, series in zip(missing, self._medians(self.grid[block], missing), strict=True):
            gaps = np.isnan(series).sum(axis=(1, 2))
            fill_gaps(series.reshape(len(series), -1), self._times)
            never_seen = int(np.isnan(series[0]).sum())
            with self._guard:
                self._filled_pixels = self._filled_pixels + gaps - never_seen
                self._known_pixels += block.size - never_seen
            # Renamed when whole, so that a full disk cannot leave half a block to be read.
            path = self._path(block, band)
            unfinished = path.with_suffix(".part")
            series.tofile(unfinished)
            unfinished.replace(path)

    def _medians(self, grid: Grid, bands: Sequence[str], zoomed: bool = False) -> Array:
        """(bands, periods, rows, columns), NaN where a period has no clear date."""
        shape = grid.window.shape
        medians = np.full((len(bands), len(self._times), *shape), np.nan, np.float32)
        for period, pieces in enumerate(self._dates):
            stack = np.empty((len(pieces), len(bands), *shape), np.float32)
            count = 0
            for piece in pieces:
                values = piece.read_zoomed(grid, bands) if zoomed else piece.read(grid, bands)
                if values is not None:
                    stack[count] = values
                    count += 1
            if count:
                medians[:, period] = median_of_dates(stack[:count])
        return medians
