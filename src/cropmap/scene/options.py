"""The keywords that say how imagery is to be read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from affine import Affine

from cropmap.addresses import are_paths
from cropmap.errors import CropmapError
from cropmap.options import Options


@dataclass(frozen=True, kw_only=True)
class ImageOptions(Options):
    """What a user can tell about the images that their files do not."""

    bands: str | Sequence[str] | None = None
    """The bands' names in order, as a sequence or joined by commas."""
    sensor: str | None = None
    scale: float | None = None
    offset: float | None = None
    dem: Any = None
    """An elevation model, in any form that an image may take."""
    dates: str | None = None
    composite: str | None = None
    boundary: Any = None
    """Only carried here. The layer that reads shapes cuts the scene to it."""
    transform: Affine | None = None
    """With `crs`, it places a NumPy image on the map."""
    crs: Any = None

    @property
    def band_names(self) -> list[str] | None:
        if self.bands is None:
            return None
        names = self.bands.split(",") if isinstance(self.bands, str) else list(self.bands)
        # As in the `descriptions` of a file that names no band.
        if names and all(name is None for name in names):
            return None
        if not all(isinstance(name, str) for name in names):
            raise CropmapError(f'`bands=` takes a name for each band in order, or "skip" to leave it out; not {names}.')
        return names

    def without_data(self) -> "ImageOptions":
        """Fit to send to a cluster: paths stay, while arrays, shapes and open files are left out."""
        return replace(self, dem=_if_paths(self.dem), boundary=_if_paths(self.boundary))


def _if_paths(given: Any) -> Any:
    return given if are_paths(given) else None
