"""What a model records about the imagery that it was trained on."""

from datetime import date

from pydantic import Field, PositiveFloat

from cropmap.scene.bands import is_radar
from cropmap.scene.scene import Scene
from cropmap.scene.seasons import Season
from cropmap.settings import Settings

_REMEMBERED_OPTIONS = ("bands", "sensor", "scale", "offset")


class Imagery(Settings):
    """What the training image was like, to check another against."""

    files: list[str]
    options: dict[str, str]
    """How the user asked for it to be read."""
    is_reflectance: bool
    unsure_of_offset: bool
    ranges: dict[str, tuple[float, float, float]] = Field(min_length=1)
    pixel_size: tuple[PositiveFloat, PositiveFloat] | None
    band_count: int
    """Of the image, whether the model uses them or not."""
    places: dict[str, tuple[float, float, float, float, float, float]] = Field(min_length=1)
    """By each training image's fingerprint, the transform that finds its labels again."""
    days: tuple[date, ...]
    season: Season | None
    orbit: str | None = None
    """Where all its radar is of one kind of pass."""

    @classmethod
    def of(cls, scene: Scene, band_count: int) -> "Imagery":
        radar_layers = [layer for band in scene.bands if is_radar(band) for layer in scene.layers(band)]
        orbits = {layer.raster.source.orbit for layer in radar_layers}
        given = scene.options.given
        return cls(
            files=[raster.name for raster in scene.rasters],
            options={name: _as_text(given[name]) for name in _REMEMBERED_OPTIONS if name in given},
            is_reflectance=scene.is_reflectance,
            unsure_of_offset=bool(scene.unsure_of_offset),
            ranges=scene.ranges,
            pixel_size=scene.grid.pixel_size,
            band_count=band_count,
            places={scene.fingerprint: scene.grid.transform[:6]},
            days=scene.days,
            season=scene.season,
            orbit=orbits.pop() if len(orbits) == 1 else None,
        )

    @property
    def bands(self) -> tuple[str, ...]:
        return tuple(self.ranges)


class ChipSize(Settings):
    side: int = Field(ge=1, le=255)
    original: float = Field(ge=1, le=1e5)
    """The side of a usual chip before it was resized."""


def _as_text(value: object) -> str:
    return ",".join(value) if isinstance(value, list | tuple) else str(value)
