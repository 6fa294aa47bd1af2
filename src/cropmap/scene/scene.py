"""The scene: the only way in which the rest of cropmap sees imagery."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from rasterio.features import geometry_mask

from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Grid, Window
from cropmap.scene.piece import FilePiece, Layer, Piece
from cropmap.scene.raster import Raster
from cropmap.scene.seasons import Season

_RANGE_WINDOWS = 4
_RANGE_SIDE = 256


@dataclass(frozen=True)
class Scene:
    grid: Grid
    bands: tuple[str, ...]
    pieces: tuple[Piece, ...]
    notes: tuple[str, ...] = ()
    season: Season | None = None
    unsure_of_offset: tuple[str, ...] = ()
    """Files whose reflectance may be too high by Sentinel-2's offset."""
    codes: Mapping[str, str] = field(default_factory=dict)
    """The sensor's band numbers, such as b8, with their names."""
    boundary: shapely.Geometry | None = None
    """In the grid's coordinate system."""
    uncut: Grid | None = None
    """The grid before it was cut to the boundary or brought to another pixel size."""

    def read(self, window: Window, bands: Sequence[str] | None = None) -> Array:
        """Float32 (bands, rows, columns), calibrated, and NaN where a band has no data or the grid ends."""
        names = self.bands if bands is None else bands
        inside = window.overlap(self.grid.window)
        values = np.full((len(names), *window.shape), np.nan, np.float32)
        outside = self._outside_boundary(inside) if inside.size else None
        for piece in self.pieces if inside.size and (outside is None or not outside.all()) else ():
            own = [name for name in names if name in piece.names]
            if own and (found := piece.read(self.grid[inside], own)) is not None:
                for name, layer in zip(own, found, strict=True):
                    into = values[names.index(name), *inside.within(window)]
                    np.copyto(into, layer, where=np.isnan(into) if outside is None else np.isnan(into) & ~outside)
        return values

    def on(self, grid: Grid) -> "Scene":
        return replace(self, grid=grid, uncut=self.uncut or self.grid)

    def layers(self, band: str) -> list[Layer]:
        return [layer for piece in self.pieces if band in piece.names for layer in piece.layers_behind(band)]

    @property
    def readable(self) -> tuple[str, ...]:
        """The bands, and the layers that are derived on their own grid."""
        derived = [name for piece in self.pieces for name in piece.names if name in vocabulary.GRADIENTS]
        return tuple(dict.fromkeys([*self.bands, *derived]))

    @cached_property
    def rasters(self) -> list[Raster]:
        layers = (layer for piece in self.pieces for name in piece.names for layer in piece.layers_behind(name))
        return list(dict.fromkeys(layer.raster for layer in layers))

    @property
    def frames(self) -> dict[str, Grid]:
        """What shapes in pixel coordinates may have been drawn on: each file by its stem, and all of them as ""."""
        return {Path(own.name).stem.casefold(): own.grid for own in self.rasters} | {"": self.uncut or self.grid}

    @property
    def credits(self) -> list[str]:
        return list(dict.fromkeys(raster.credit for raster in self.rasters if raster.credit))

    @cached_property
    def is_reflectance(self) -> bool:
        """Whether the bands with a wavelength are known to run from 0 to 1."""
        optical = [layer for band in self.bands if vocabulary.wavelength(band) for layer in self.layers(band)]
        return bool(optical) and all(layer.calibration.is_reflectance for layer in optical)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float, float]]:
        """Each band's dark, median and bright value (percentiles 1, 50 and 99), from a quick probe."""
        # A file's own probe would hold its clouds, and a composite has no file.
        unfit = {n for piece in self.pieces if not isinstance(piece, FilePiece) or piece.masks for n in piece.names}
        computed = [band for band in self.bands if band in unfit]
        probes = dict(zip(computed, self._sample(computed), strict=True)) if computed else {}
        ranges = {}
        for band in self.bands:
            parts = (
                [probes[band]]
                if band in probes
                else [own.calibration.apply(own.raster.probed(own.index)) for own in self.layers(band)]
            )
            values = np.concatenate(parts)
            values = values[np.isfinite(values)]
            dark, median, bright = np.percentile(values, [1, 50, 99]).tolist() if values.size else (0.0, 0.0, 0.0)
            ranges[band] = (dark, median, bright)
        return ranges

    @cached_property
    def estimated_pixels(self) -> int:
        """About how many pixels have data."""
        inside = self.boundary.area / self.boundary.envelope.area if self.boundary else 1
        return round(self.grid.window.size * inside * np.isfinite(self._first_probe).mean())

    @cached_property
    def fingerprint(self) -> str:
        """Of the first file's pixels, whatever its name, and whatever part of it is used."""
        return hashlib.sha256(np.nan_to_num(self._first_probe).tobytes()).hexdigest()[:16]

    @property
    def days(self) -> tuple[date, ...]:
        return tuple(sorted({raster.source.day for raster in self.rasters if raster.source.day}))

    @property
    def filled_shares(self) -> dict[str, float]:
        """For each period, the largest share of the pixels composited so far that had no clear image in it."""
        shares: dict[str, float] = {}
        for piece in self.pieces:
            for period, share in piece.filled_shares().items():
                shares[period] = max(share, shares.get(period, 0))
        return shares

    @property
    def notes_on_gaps(self) -> list[str]:
        gaps = [f"{period} {share:.0%}" for period, share in self.filled_shares.items() if share >= 0.05]
        return [f"Pixels without a clear image were filled in from other periods: {listing(gaps, 30)}."] if gaps else []

    def no_data_error(self) -> CropmapError:
        for band in self.bands:
            if (layers := self.layers(band)) and not any(own.raster.probed(own.index).size for own in layers):
                return CropmapError(
                    f"The band {band} of {layers[0].raster.name} has no data. Leave it out with --bands."
                )
        files = listing((raster.name for raster in self.rasters), 3)
        return CropmapError(f"No pixel of {files} is clear and has data in every band, so there is nothing to work on.")

    @property
    def _first_probe(self) -> Array:
        layer = next(layer for band in self.bands for layer in self.layers(band))
        return layer.raster.probe[layer.index]

    def _sample(self, bands: Sequence[str]) -> Array:
        parts = [np.empty((len(bands), 0), np.float32)]
        for window in self.grid.window.scattered(_RANGE_SIDE):
            values = self.read(window, bands)[:, ::2, ::2]
            parts += [values.reshape(len(bands), -1)] if valid_pixels(values).any() else []
            if len(parts) > _RANGE_WINDOWS:
                break
        return np.concatenate(parts, axis=1)

    def _outside_boundary(self, window: Window) -> Array | None:
        if self.boundary is None:
            return None
        return geometry_mask([self.boundary], window.shape, self.grid[window].transform)


def valid_pixels(values: Array) -> Array:
    """The one validity mask: a pixel counts when every band has data."""
    return np.asarray(~np.isnan(values).any(axis=0))
