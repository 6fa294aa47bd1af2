"""What a recipe says about segmentation."""

from typing import Annotated

from pydantic import Field

from cropmap.settings import Settings

# The most scales that one segmentation can be cut at.
MAX_LEVELS = 16

Scale = Annotated[float, Field(gt=0, le=1e6, allow_inf_nan=False)]
BandWeight = Annotated[str, Field(pattern=r"^.+: *\d+(\.\d+)?$")]


class Segmentation(Settings):
    scale: tuple[Scale, ...] = Field(
        default=(), max_length=MAX_LEVELS, description="Larger gives larger objects. None: choose. Several: levels."
    )
    object_size: int = Field(default=0, ge=0, description="Find the scale for this mean size in pixels; 0 does not.")
    shape: float = Field(default=0.1, ge=0, le=0.9, description="Weight of shape against colour.")
    compactness: float = Field(default=0.5, ge=0, le=1, description="Weight of compactness against smoothness.")
    band_weights: tuple[BandWeight, ...] = Field(
        default=(), description="Such as nir:2 or blue:0. Bands that are not named count 1."
    )
