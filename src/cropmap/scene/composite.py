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
_STACK_BYTES = 192 * 2**20
_DISK_BYTES, _FEWEST_BLOCKS_KEPT = 8 * 2**30, 32


class CompositePiece(Piece):
    def __init__(
        self, grid: Grid, bands: Sequence[str], dates: Sequence[FilePiece], periods: Sequence[Period], scratch: Path
    ) -> None:
        """Every one of the `dates` has all the bands."""
        self._places = {
            vocabulary.dated(band, p.name): (band, number) for band in bands for number, p in enumerate(periods)
        }
        super().__init__(grid, list(self._places))
        self._dates = [[piece for piece in dates if piece.day and period.holds(piece.day)] for period in periods]
        self._times = np.array([period.centre.toordinal() for period in periods], float)
        self._bands = list(bands)
        self._start_cache(scratch)
        self._periods, self._filled, self._known = [period.name for period in periods], np.zeros(len(periods)), 0
        layers = max(map(len, self._dates)) + len(periods)
        self._side = BLOCK
        while self._side > 64 and 4 * layers * self._side**2 > _STACK_BYTES:
            self._side //= 2
        self._bands_at_once = max(_STACK_BYTES // (4 * layers * min(self._side**2, grid.window.size)), 1)

    def _start_cache(self, scratch: Path | None) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="cropmap-", dir=scratch))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._locks: dict[tuple[Window, str], threading.Lock] = defaultdict(threading.Lock)
        self._guard, self._recent = threading.Lock(), dict[Window, None]()

    def __getstate__(self) -> dict[str, Any]:
        """Each of a cluster's workers keeps its own blocks."""
        return vars(self) | {"_locks": None, "_guard": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_cache(None)

    def layers_behind(self, name: str) -> list[Layer]:
        band, period = self._places[name]
        return [piece.layers[band] for piece in self._dates[period]]

    def filled_shares(self) -> dict[str, float]:
        shares = zip(self._periods, (self._filled / max(self._known, 1)).tolist(), strict=True)
        return {period: share for period, share in shares if period}

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        values = np.empty((len(names), *window.shape), np.float32)
        bands = list(dict.fromkeys(self._places[name][0] for name in names))
        for whole in window.snapped(self._side).cut(self._side):
            block = whole.overlap(self.grid.window)
            part = block.overlap(window)
            self._ensure(block, bands)
            for band in bands:
                stored = np.memmap(self._path(block, band), np.float32, "r", shape=(len(self._times), *block.shape))
                for into, (own, period) in zip(values, map(self._places.__getitem__, names), strict=True):
                    if own == band:
                        into[part.within(window)] = stored[period, *part.within(block)]
        return values

    def _path(self, block: Window, band: str) -> Path:
        return self._folder / f"{block.top}-{block.left}-{self._bands.index(band)}"

    def _ensure(self, block: Window, bands: Sequence[str]) -> None:
        """Workers that need the same block share out its bands, and then wait for each other's."""
        with self._guard:
            locks = {band: self._locks[block, band] for band in bands}
            self._note_use(block)
        for patient in (False, True):
            for start in range(0, len(bands), 1 if patient else self._bands_at_once):
                group = bands[start : start + (1 if patient else self._bands_at_once)]
                mine = [band for band in group if locks[band].acquire(blocking=patient)]
                try:
                    if missing := [band for band in mine if not self._path(block, band).exists()]:
                        self._compute(block, missing)
                finally:
                    for band in mine:
                        locks[band].release()

    def _note_use(self, block: Window) -> None:
        """The blocks that were read longest ago make room, which never are those that other workers are reading."""
        self._recent[block] = self._recent.pop(block, None)
        if len(self._recent) > max(_DISK_BYTES // (4 * len(self.names) * self._side**2), _FEWEST_BLOCKS_KEPT):
            del self._recent[oldest := next(iter(self._recent))]
            for band in self._bands:
                self._path(oldest, band).unlink(missing_ok=True)

    def _compute(self, block: Window, bands: Sequence[str]) -> None:
        series = np.full((len(bands), len(self._times), *block.shape), np.nan, np.float32)
        for period, pieces in enumerate(self._dates):
            stack, count = np.empty((len(pieces), len(bands), *block.shape), np.float32), 0
            for piece in pieces:
                if (values := piece.read(self.grid[block], bands)) is not None:
                    stack[count], count = values, count + 1
            if count:
                series[:, period] = median_of_dates(stack[:count])
        for band, own in zip(bands, series, strict=True):
            gaps = np.isnan(own).sum(axis=(1, 2))
            fill_gaps(own.reshape(len(own), -1), self._times)
            with self._guard:
                unknown = int(np.isnan(own[0]).sum())
                self._filled, self._known = self._filled + gaps - unknown, self._known + block.size - unknown
            # Renamed when whole, so that a full disk cannot leave half a block to be read.
            own.tofile(unfinished := self._path(block, band).with_suffix(".part"))
            unfinished.replace(self._path(block, band))
