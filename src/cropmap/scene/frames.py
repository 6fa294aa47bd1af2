"""What labels in pixel coordinates may have been drawn on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from affine import Affine

from cropmap.scene.grid import Grid
from cropmap.scene.raster import Raster

# For each EXIF orientation, from the picture as it is shown to the stored one, both as a square of side 1.
_SHOWN_TO_STORED = {
    "2": Affine(-1, 0, 1, 0, 1, 0),
    "3": Affine(-1, 0, 1, 0, -1, 1),
    "4": Affine(1, 0, 0, 0, -1, 1),
    "5": Affine(0, 1, 0, 1, 0, 0),
    "6": Affine(0, 1, 0, -1, 0, 1),
    "7": Affine(0, -1, 1, -1, 0, 1),
    "8": Affine(0, -1, 1, 1, 0, 0),
}


@dataclass(frozen=True)
class Frames:
    whole: Grid
    """The scene before any cut to a boundary."""
    pictures: Mapping[str, Grid]
    """Each file as a picture viewer shows it, by its stem in lower case."""
    has_turned_picture: bool

    @classmethod
    def of(cls, whole: Grid, rasters: Sequence[Raster]) -> "Frames":
        pictures = {Path(raster.name).stem.casefold(): as_shown(raster.grid, raster.orientation) for raster in rasters}
        return cls(whole, pictures, any(raster.orientation in _SHOWN_TO_STORED for raster in rasters))


def as_shown(grid: Grid, orientation: str | None) -> Grid:
    """Viewers turn a photograph by its EXIF orientation, and GDAL does not."""
    if orientation not in _SHOWN_TO_STORED:
        return grid
    turn = _SHOWN_TO_STORED[orientation]
    is_on_its_side = turn.a == 0
    width, height = (grid.height, grid.width) if is_on_its_side else (grid.width, grid.height)
    to_stored = Affine.scale(grid.width, grid.height) @ turn @ Affine.scale(1 / width, 1 / height)
    return replace(grid, transform=grid.transform @ to_stored, height=height, width=width)
