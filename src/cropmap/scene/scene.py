"""The scene: the only way in which the rest of cropmap sees imagery."""

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely
from rasterio.features import geometry_mask

from cropmap.arrays import Array
from cropmap.cache import Cache
from cropmap.errors import CropmapError, counted, listing
from cropmap.scene import bands as vocabulary
from cropmap.scene import display
from cropmap.scene.environment import quiet_about_georeferencing
from cropmap.scene.files import OpenFiles
from cropmap.scene.frames import Frames
from cropmap.scene.grid import Grid, PartOfScene, Window
from cropmap.scene.layout import Layout
from cropmap.scene.options import ImageOptions
from cropmap.scene.piece import FilePiece, Layer, Piece
from cropmap.scene.raster import Raster
from cropmap.scene.seasons import Season

# Bands that have no probe of their own are judged from this many windows with data, of this side.
_RANGE_WINDOWS = 4
_RANGE_SIDE = 256
# Smaller gaps in a period are not worth a note.
_NOTABLE_GAP = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """Named bands on a grid, which are read only when a window of them is asked for.

    Any thread may read. Scenes made from this one share its files and its cache, so closing one closes them all.
    """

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
    options: ImageOptions = field(default_factory=ImageOptions)
    """How the scene was opened."""
    cache: Cache = field(default_factory=Cache)
    chips: Layout | None = None
    """Where the chips lie, if this is a sheet of them."""
    files: OpenFiles = field(default_factory=OpenFiles)
    reassemble: Callable[[Season], "Scene"] | None = None
    """Puts the same files together for another season. Collages and sheets of chips cannot."""
    reopen: Callable[[], "Scene"] | None = None
    """Opens the same images anew, for a model that is measured after its scene was closed."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"options": self.options.without_data(), "reopen": None}

    def __repr__(self) -> str:
        title = "Scene (closed)" if self.files.closed else "Scene"
        return f"<{title}: {display.describe_grid(self.grid)}; {self._describe_bands(limit=6)}>"

    def _repr_html_(self) -> str:
        lines = [display.describe_grid(self.grid), self._describe_bands(limit=30), *self.notes]
        try:
            return display.card(display.thumbnail(self), lines)
        except CropmapError as error:
            return display.card(None, [*lines, str(error)])

    def close(self) -> None:
        """Close the files, remove the temporary folder and empty the cache. Closing twice does no harm."""
        self.files.close()
        self.cache.clear()

    def read(self, window: PartOfScene | None = None, bands: Sequence[str] | None = None, zoom_out: int = 1) -> Array:
        """Float32 (bands, rows, columns), calibrated, and NaN where a band has no data or the grid ends.

        With `zoom_out`, each pixel stands for a square of that many pixels across. Such values come from the files'
        overviews where there are any, so they are for viewing and not for classifying.
        """
        self.files.require_open()
        if zoom_out < 1 or zoom_out % 1:
            raise CropmapError(f"`zoom_out=` must be a whole number of at least 1, not {zoom_out}.")
        if not isinstance(window, Window):
            window = self.grid.window_of(window)
        names = self.bands if bands is None else bands
        inside = window.overlap(self.grid.window)
        grid = self.grid
        if zoom_out > 1:
            grid = self.grid[window].zoomed_out(int(zoom_out))
            if inside.size:
                inside = inside.shifted(-window.top, -window.left).zoomed_out(int(zoom_out))
            window = grid.window
        values = np.full((len(names), *window.shape), np.nan, np.float32)
        if inside.size:
            self._fill(values[:, *inside.within(window)], grid[inside], names, zoomed=zoom_out > 1)
        return values

    def on(self, grid: Grid) -> "Scene":
        return replace(self, grid=grid, uncut=self.uncut or self.grid)

    def in_season(self, season: Season | None) -> "Scene":
        """The same files with their dates matched to a model's season, and with the same cut and boundary."""
        reassemble = self.reassemble
        if season is None or season == self.season or reassemble is None:
            return self
        self.files.require_open()
        # Kept, so that what was composited for one prediction serves the next.
        matched = self.cache.once(("in_season", reassemble, season.model_dump_json()), lambda: reassemble(season))
        if matched.season == self.season and matched._piece_names == self._piece_names:
            return self
        if self.uncut:
            matched = matched.on(self.grid)
        return replace(matched, boundary=self.boundary, options=self.options, cache=self.cache, reassemble=reassemble)

    def layers(self, band: str) -> list[Layer]:
        return [layer for piece in self.pieces if band in piece.names for layer in piece.layers_behind(band)]

    @property
    def scratch(self) -> Path:
        """A temporary folder that lives until the scene is closed."""
        return self.files.scratch

    @cached_property
    def key(self) -> Hashable:
        """Equal for scenes that come from one opening and read the same values."""
        # As text and bytes, which remember their hash.
        crs = self.grid.crs.to_wkt() if self.grid.crs else None
        boundary = None if self.boundary is None else self.boundary.wkb
        return self.pieces, crs, self.grid.transform[:6], self.grid.window.shape, tuple(self.bands), boundary

    @property
    def readable(self) -> tuple[str, ...]:
        """The bands, and the layers that are derived on their own grid."""
        derived = [name for name in self._piece_names if name in vocabulary.GRADIENTS]
        return tuple(dict.fromkeys([*self.bands, *derived]))

    @cached_property
    def rasters(self) -> list[Raster]:
        rasters = []
        for piece in self.pieces:
            for name in piece.names:
                rasters += [layer.raster for layer in piece.layers_behind(name)]
        return list(dict.fromkeys(rasters))

    @property
    def frames(self) -> Frames:
        return Frames.of(self.uncut or self.grid, self.rasters)

    @property
    def credits(self) -> list[str]:
        return list(dict.fromkeys(raster.credit for raster in self.rasters if raster.credit))

    @cached_property
    def is_reflectance(self) -> bool:
        """Whether the bands with a wavelength are known to run from 0 to 1."""
        optical = [layer for band in self.bands if vocabulary.wavelength(band) for layer in self.layers(band)]
        return bool(optical) and all(layer.calibration.is_reflectance for layer in optical)

    # The next three are also kept on the scene itself, because the cache travels to a cluster empty.

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float, float]]:
        """Each band's dark, median and bright value (percentiles 1, 50 and 99), from a quick probe."""
        return self.cache.once(("ranges", self.key), self._measure_ranges)

    @cached_property
    def estimated_pixels(self) -> int:
        """About how many pixels have data."""
        return self.cache.once(("estimated_pixels", self.key), self._estimate_pixels)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the first band's pixels, whatever its file is called, and whatever part of it is used."""
        return self.cache.once(("fingerprint", self.key), self._digest_probe)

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
        gaps = [f"{period} {share:.0%}" for period, share in self.filled_shares.items() if share >= _NOTABLE_GAP]
        if not gaps:
            return []
        return [f"Pixels without a clear image were filled in from other periods: {listing(gaps, 30)}."]

    def no_data_error(self) -> CropmapError:
        for band in self.bands:
            layers = self.layers(band)
            if layers and not any(layer.raster.probed(layer.index).size for layer in layers):
                return CropmapError(
                    f"The band {band} of {layers[0].raster.name} has no data. Leave it out with `bands=`."
                )
        files = listing((raster.name for raster in self.rasters), 3)
        return CropmapError(f"No pixel of {files} is clear and has data in every band, so there is nothing to work on.")

    def _fill(self, values: Array, grid: Grid, names: Sequence[str], zoomed: bool) -> None:
        """Read into `values`, which start as NaN. Where pieces overlap, the first that has data wins."""
        outside = self._outside_boundary(grid)
        if outside is not None and outside.all():
            return
        for piece in self.pieces:
            held = [name for name in names if name in piece.names]
            if not held:
                continue
            layers = piece.read_zoomed(grid, held) if zoomed else piece.read(grid, held)
            if layers is None:
                continue
            for name, layer in zip(held, layers, strict=True):
                band = values[names.index(name)]
                unfilled = np.isnan(band)
                if outside is not None:
                    unfilled &= ~outside
                np.copyto(band, layer, where=unfilled)

    def _outside_boundary(self, grid: Grid) -> Array | None:
        if self.boundary is None:
            return None
        with quiet_about_georeferencing():
            return geometry_mask([self.boundary], grid.window.shape, grid.transform)

    def _describe_bands(self, limit: int) -> str:
        return f"{counted(len(self.bands), 'band')}: {listing(self.bands, limit)}"

    @property
    def _piece_names(self) -> list[str]:
        return [name for piece in self.pieces for name in piece.names]

    @property
    def _first_probe(self) -> Array:
        layer = next(layer for band in self.bands for layer in self.layers(band))
        return layer.raster.probe[layer.index]

    def _digest_probe(self) -> str:
        return hashlib.sha256(np.nan_to_num(self._first_probe).tobytes()).hexdigest()[:16]

    def _estimate_pixels(self) -> int:
        share_inside = self.boundary.area / self.boundary.envelope.area if self.boundary else 1
        return round(self.grid.window.size * share_inside * np.isfinite(self._first_probe).mean())

    def _measure_ranges(self) -> dict[str, tuple[float, float, float]]:
        # A file's own probe would hold its clouds, and a composite has no file.
        without_probe: set[str] = set()
        for piece in self.pieces:
            if not isinstance(piece, FilePiece) or piece.masks:
                without_probe.update(piece.names)
        samples = self._sample([band for band in self.bands if band in without_probe])
        ranges = {}
        for band in self.bands:
            if band in samples:
                values = samples[band]
            else:
                values = np.concatenate([layer.probed() for layer in self.layers(band)])
            values = values[np.isfinite(values)]
            dark, median, bright = np.percentile(values, [1, 50, 99]).tolist() if values.size else (0.0, 0.0, 0.0)
            ranges[band] = (dark, median, bright)
        return ranges

    def _sample(self, bands: Sequence[str]) -> dict[str, Array]:
        """Some of each band's values, from a few scattered windows that have data."""
        if not bands:
            return {}
        parts = []
        for window in self.grid.window.scattered(_RANGE_SIDE):
            values = self.read(window, bands)[:, ::2, ::2]
            if valid_pixels(values).any():
                parts.append(values.reshape(len(bands), -1))
            if len(parts) == _RANGE_WINDOWS:
                break
        sample = np.concatenate(parts, axis=1) if parts else np.empty((len(bands), 0), np.float32)
        return dict(zip(bands, sample, strict=True))


def valid_pixels(values: Array) -> Array:
    """The one validity mask: a pixel counts when every band has data."""
    return np.asarray(~np.isnan(values).any(axis=0))
