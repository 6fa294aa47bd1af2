"""Pixel grids and windows on them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
import pyproj
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window as RasterioWindow

from cropmap.arrays import Array
from cropmap.errors import CropmapError

_EARTH_CENTRED = "EPSG:4978"
# Pixel areas vary so slowly that they are interpolated from this many points along each side of a window.
_AREA_LATTICE = 5
# A projected edge is curved, so a footprint is found from this many points along each side.
_FOOTPRINT_LATTICE = 9
# Pixel edges that lie closer than this share of a pixel are the same.
_SAME_EDGE = 0.01
# Keeps a rounding error from adding a row or a column to a footprint.
_ROUNDING = 1e-3


class Window(NamedTuple):
    """Rows [top, bottom) and columns [left, right). It may reach past its grid."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def around(cls, rows: Array, cols: Array) -> "Window":
        return cls(int(rows.min()), int(cols.min()), int(rows.max()) + 1, int(cols.max()) + 1)

    @classmethod
    def of_mask(cls, mask: Array) -> "Window":
        """The bounding box of a mask that has at least one true pixel."""
        return cls.around(np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0)))

    @classmethod
    def hull(cls, windows: Iterable["Window"]) -> "Window":
        tops, lefts, bottoms, rights = zip(*windows, strict=True)
        return cls(min(tops), min(lefts), max(bottoms), max(rights))

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def padded(self, margin: int) -> "Window":
        return Window(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def shifted(self, rows: int, cols: int) -> "Window":
        return Window(self.top + rows, self.left + cols, self.bottom + rows, self.right + cols)

    def snapped(self, step: int) -> "Window":
        """Grown until every edge is a multiple of `step`."""
        top, left, bottom, right = self
        return Window(top - top % step, left - left % step, bottom + -bottom % step, right + -right % step)

    def zoomed_out(self, step: int) -> "Window":
        """The cells of `step` by `step` pixels that meet this window."""
        return Window(*(edge // step for edge in self.snapped(step)))

    def overlap(self, other: "Window") -> "Window":
        return Window(
            top=max(self.top, other.top),
            left=max(self.left, other.left),
            bottom=min(self.bottom, other.bottom),
            right=min(self.right, other.right),
        )

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Where this window lies in an array that covers `outer`."""
        top, left, bottom, right = self.shifted(-outer.top, -outer.left)
        return slice(top, bottom), slice(left, right)

    def cut(self, side: int) -> list["Window"]:
        """The squares of a fixed lattice that meet this window, row by row and clipped to it."""
        outer = self.snapped(side)
        return [
            Window(top, left, top + side, left + side).overlap(self)
            for top in range(outer.top, outer.bottom, side)
            for left in range(outer.left, outer.right, side)
        ]

    def scattered(self, side: int) -> list["Window"]:
        """The same squares, in an order of which every beginning is spread over the window."""
        tiles = self.cut(side)
        middle = np.array([self.top + self.bottom, self.left + self.right]) // (2 * side)
        top_lefts = np.array(tiles)[:, :2] // side
        rows, cols = (top_lefts - middle).T
        # The R2 sequence gives neighbouring tiles very different ranks, starting from the middle.
        ranks = (rows * 0.7548776662 + cols * 0.5698402910) % 1
        return [tiles[index] for index in np.argsort(ranks, kind="stable")]

    def for_rasterio(self) -> RasterioWindow:
        return RasterioWindow(self.left, self.top, self.shape[1], self.shape[0])


PartOfScene: TypeAlias = Window | RasterioWindow | tuple[slice, slice]


def _is_plain_slice(axis: object) -> bool:
    return isinstance(axis, slice) and axis.step in (None, 1)


@dataclass(frozen=True)
class Grid:
    """A rectangle of pixels, and where it lies on the map."""

    crs: CRS | None
    transform: Affine
    height: int
    width: int

    @property
    def window(self) -> Window:
        return Window(0, 0, self.height, self.width)

    @property
    def outline(self) -> shapely.Geometry:
        """In pixels."""
        return shapely.box(0, 0, self.width, self.height)

    def __getitem__(self, window: Window) -> "Grid":
        return Grid(self.crs, self.transform @ Affine.translation(window.left, window.top), *window.shape)

    def window_of(self, part: PartOfScene | None) -> Window:
        """The pixels of the grid that a user asks for; all of them by default."""
        if part is None:
            return self.window
        if isinstance(part, Window):
            part = part.for_rasterio()
        slices = part.toslices() if isinstance(part, RasterioWindow) else part
        if not (isinstance(slices, tuple) and len(slices) == 2 and all(map(_is_plain_slice, slices))):
            raise CropmapError(f"`window=` takes a rasterio Window, or slices such as np.s_[:512, :512]; not {part!r}.")
        top, bottom, _ = slices[0].indices(self.height)
        left, right, _ = slices[1].indices(self.width)
        window = Window(top, left, bottom, right)
        if not window.size:
            raise CropmapError(
                f"The window holds no pixel of the scene's {self.height:,} rows and {self.width:,} columns."
            )
        return window

    def coarsened(self, across: float, down: float) -> "Grid":
        transform = self.transform @ Affine.scale(across, down)
        height = math.ceil(self.height / down - _SAME_EDGE)
        width = math.ceil(self.width / across - _SAME_EDGE)
        return Grid(self.crs, transform, height, width)

    def zoomed_out(self, step: int) -> "Grid":
        """A grid of cells of `step` by `step` pixels, which covers every pixel of this one."""
        return Grid(self.crs, self.transform @ Affine.scale(step), *self.window.zoomed_out(step).shape)

    def offset_in(self, other: "Grid") -> tuple[int, int] | None:
        """Row and column of the first pixel in `other`, or None unless the two share their pixel edges."""
        if self.crs != other.crs:
            return None
        relative = ~other.transform @ self.transform
        row, col = round(relative.f), round(relative.c)
        corners = [(0, 0), (self.width, 0), (0, self.height)]
        aligned = all(math.dist(relative @ (x, y), (x + col, y + row)) < _SAME_EDGE for x, y in corners)
        return (row, col) if aligned else None

    def to_pixels(self, x: Array, y: Array, crs: object) -> tuple[Array, Array]:
        """Fractional columns and rows of coordinates in `crs`; infinite where they cannot be projected."""
        if self.crs and crs and crs != self.crs:
            x, y = transformer(crs, self.crs).transform(x, y)
        with np.errstate(invalid="ignore"):
            return apply(~self.transform, x, y)

    def footprint_on(self, other: "Grid") -> Window:
        """The window of `other` that covers this grid."""
        cols, rows = np.meshgrid(
            np.linspace(0, self.width, _FOOTPRINT_LATTICE), np.linspace(0, self.height, _FOOTPRINT_LATTICE)
        )
        x, y = apply(self.transform, cols.ravel(), rows.ravel())
        cols, rows = other.to_pixels(x, y, self.crs)
        finite = np.isfinite(cols) & np.isfinite(rows)
        if not finite.any():
            return Window(0, 0, 0, 0)
        return Window(
            top=math.floor(rows[finite].min() + _ROUNDING),
            left=math.floor(cols[finite].min() + _ROUNDING),
            bottom=math.ceil(rows[finite].max() - _ROUNDING),
            right=math.ceil(cols[finite].max() - _ROUNDING),
        )

    def describe_extent(self) -> str:
        corner_cols = np.array([0, 0, self.width, self.width])
        corner_rows = np.array([0, self.height, 0, self.height])
        x, y = apply(self.transform, corner_cols, corner_rows)
        return describe_extent((x.min(), y.min(), x.max(), y.max()), self.crs)

    @cached_property
    def pixel_size(self) -> tuple[float, float] | None:
        """Metres of ground across and down the central pixel; None without georeferencing."""
        if not self.crs:
            return None
        across, down = self.row_pixel_sizes(np.array([(self.height - 1) / 2]))
        return across.item(), down.item()

    @property
    def pixel_area(self) -> float | None:
        """Square metres of ground under the central pixel, whose sides need not be at right angles there."""
        if not self.crs:
            return None
        return self.areas_at(np.array([self.width / 2]), np.array([self.height / 2])).item()

    def row_pixel_sizes(self, rows: Array) -> tuple[Array, Array]:
        """Metres of ground across and down the middle pixel of each row."""
        across, down = self._pixel_sides(np.full(len(rows), self.width / 2), rows + 0.5)
        return np.linalg.norm(across, axis=1), np.linalg.norm(down, axis=1)

    def pixel_areas(self, window: Window) -> Array:
        """Square metres of ground under each pixel, whatever the projection's distortion."""
        rows = np.linspace(window.top, window.bottom, _AREA_LATTICE)
        cols = np.linspace(window.left, window.right, _AREA_LATTICE)
        cols, rows = np.meshgrid(cols, rows)
        lattice = self.areas_at(cols.ravel(), rows.ravel()).reshape(_AREA_LATTICE, -1)
        return _linear_weights(window.shape[0]) @ lattice @ _linear_weights(window.shape[1]).T

    def areas_at(self, cols: Array, rows: Array) -> Array:
        return np.linalg.norm(np.cross(*self._pixel_sides(cols, rows)), axis=1)

    def _pixel_sides(self, cols: Array, rows: Array) -> tuple[Array, Array]:
        """Each pixel's two sides as vectors in space, in metres."""

        def position(cols: Array, rows: Array) -> Array:
            x, y = apply(self.transform, cols, rows)
            if self._to_earth is None:
                metres = pyproj.CRS(self.crs).axis_info[0].unit_conversion_factor
                return np.column_stack([x, y, np.zeros_like(x)]) * metres
            return np.column_stack(self._to_earth.transform(x, y, np.zeros_like(x)))

        across = position(cols + 0.5, rows) - position(cols - 0.5, rows)
        down = position(cols, rows + 0.5) - position(cols, rows - 0.5)
        return across, down

    @cached_property
    def _to_earth(self) -> pyproj.Transformer | None:
        """None for a local site grid, which is flat and has no place on the globe."""
        crs = pyproj.CRS(self.crs)
        return transformer(self.crs, _EARTH_CENTRED) if crs.geodetic_crs else None


@lru_cache(64)
def transformer(source: object, target: object) -> pyproj.Transformer:
    """With x before y. Two local site grids are taken for one, since each file format spells its own name for it."""
    systems = pyproj.CRS(source), pyproj.CRS(target)
    if all(system.is_engineering for system in systems):
        source_metres, target_metres = (system.axis_info[0].unit_conversion_factor for system in systems)
        factor = source_metres / target_metres
        return pyproj.Transformer.from_pipeline(f"+proj=affine +s11={factor} +s22={factor}")
    try:
        return pyproj.Transformer.from_crs(*systems, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise CropmapError(
            f"Coordinates in {describe_crs(source)} cannot be converted to {describe_crs(target)}. A local coordinate "
            "system has no place on the globe: save the images and the shapes in the same system."
        ) from error


def apply(transform: Affine, x: Array, y: Array) -> tuple[Array, Array]:
    return transform.a * x + transform.b * y + transform.c, transform.d * x + transform.e * y + transform.f


def in_map_units(geometries: Array, transform: Affine) -> Array:
    return shapely.transform(geometries, lambda xy: np.column_stack(apply(transform, *xy.T)))


def describe_crs(crs: object) -> str:
    if not crs:
        return "no coordinate system"
    system = pyproj.CRS(crs)
    return ":".join(system.to_authority() or [system.name])


def describe_extent(bounds: tuple[float, ...], crs: object) -> str:
    left, bottom, right, top = bounds
    return f"x {left:.9g} to {right:.9g}, y {bottom:.9g} to {top:.9g} ({describe_crs(crs)})"


def describe_length(metres: float) -> str:
    if metres < 0.995:
        return f"{metres * 100:.3g} cm"
    if metres < 999:
        return f"{metres:.3g} m"
    return f"{metres:,.0f} m"


def _linear_weights(length: int) -> Array:
    """(pixels, lattice points): what each point contributes to each pixel along one side."""
    centres = (np.arange(length) + 0.5) / length * (_AREA_LATTICE - 1)
    return np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(_AREA_LATTICE)))
