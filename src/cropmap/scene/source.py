"""One raster among the user's inputs, with what the files around it say."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from cropmap.scene.grid import Grid
from cropmap.scene.sensors import Sensor

# A path, an open rasterio data set, or an xarray or NumPy array.
Image = Any


@dataclass(frozen=True)
class Source:
    image: Image
    name: str = ""
    """For messages, where the file's own name would not tell it from others."""
    band: str | None = None
    day: date | None = None
    sensor: Sensor | None = None
    reflectance: tuple[float, float] | None = None
    """Scale and offset, where metadata gives them."""
    doubtful_offset: bool = False
    """The product was made with Sentinel-2's offset, and its catalogue may be wrong about having removed it."""
    nodata: float | None = None
    orbit: str | None = None
    note: str | None = None
    grid: Grid | None = None
    """Where a NumPy image lies. Other images know that themselves."""

    @property
    def path(self) -> str | None:
        """None for an image that is already open or in memory."""
        return self.image if isinstance(self.image, str) else None

    @property
    def is_numpy(self) -> bool:
        return isinstance(self.image, np.ndarray)
