"""Which pixels a quality band rules out."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import numpy as np
from rasterio.warp import Resampling

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.scene.dates import DateRange
from cropmap.scene.grid import Grid, Window
from cropmap.scene.raster import Raster
from cropmap.scene.warping import read_onto
from cropmap.scene.zooming import thinned, zoom_onto

# Dark ground, vegetation, bare soil, water and unclassified. Snow is out, since clouds are often taken for it.
_CLEAR_SCENE_CLASSES = np.isin(np.arange(256), (2, 4, 5, 6, 7))
# Vegetation and water.
_DARK_SCENE_CLASSES = (4, 6)
# With this share of them, an image's darkest pixels are truly dark.
_ENOUGH_DARK_GROUND = 0.03
# Each rule has the value that stands in where the band has no data.
_RULES: dict[str, tuple[Callable[[Array], Array], int]] = {
    "scl": (lambda values: _CLEAR_SCENE_CLASSES[values & 255], 0),
    # Bits 10 and 11: opaque cloud and cirrus.
    "qa60": (lambda values: values & 0b1100_0000_0000 == 0, 0),
    # Bits 0 to 5: fill, cloud's edge, cirrus, cloud, shadow and snow.
    "qapixel": (lambda values: values & 0b11_1111 == 0, 1),
    # Bits 1 to 4: cloud, its edge, shadow and snow.
    "fmask": (lambda values: values & 0b1_1110 == 0, 255),
}
EMPTY_QA60 = DateRange(date(2022, 1, 25), date(2024, 2, 28))
"""When Earth Engine's QA60 marks no clouds."""


@dataclass(frozen=True)
class CloudMask:
    """A quality band of one raster."""

    kind: str
    raster: Raster
    index: int

    @property
    def title(self) -> str:
        """The band's name as its makers spell it."""
        return "QA_PIXEL" if self.kind == "qapixel" else self.kind.upper()

    def suits(self, sensor: str) -> bool:
        """Whether this may be that sensor's mask. Another satellite passed at another hour, under other clouds."""
        if not sensor or self.kind == "fmask":
            return True
        is_landsat_mask = self.kind == "qapixel"
        return is_landsat_mask == sensor.startswith("landsat")

    def clear(self, target: Grid) -> Array:
        clear = read_onto(target, self.raster.grid, self._read_clear, Resampling.nearest)
        return np.zeros(target.window.shape, bool) if clear is None else clear[0] == 1

    def clear_zoomed(self, target: Grid) -> Array:
        """As `clear`, in bounded memory on a coarse `target`. Overviews are no use: they may have averaged classes."""
        grid = self.raster.grid
        clear = zoom_onto(target, grid, lambda cells, step: thinned(self._read_clear, grid, cells, step, layers=1))
        return np.zeros(target.window.shape, bool) if clear is None else clear[0] == 1

    @property
    def is_ever_clear(self) -> bool:
        if (self.raster.probed(self.index) % 1).any():
            raise CropmapError(
                f"The {self.kind.upper()} band of {self.raster.name} holds fractions and not classes. "
                "Export it again without scaling that band."
            )
        return bool(self._judge(self.raster.probe[self.index]).any())

    @property
    def shows_dark_ground(self) -> bool:
        """Whether there is vegetation or water, which is dark in some band."""
        if self.kind != "scl":
            return False
        return bool(np.isin(self.raster.probe[self.index], _DARK_SCENE_CLASSES).mean() > _ENOUGH_DARK_GROUND)

    def _read_clear(self, window: Window) -> Array:
        return self._judge(self.raster.read(window, [self.index])).astype(np.float32)

    def _judge(self, values: Array) -> Array:
        rule, stand_in = _RULES[self.kind]
        return rule(np.where(np.isnan(values), stand_in, values).astype(np.uint16))
