"""The rule by which `auto` picks a method."""

from collections.abc import Callable

from cropmap.labels.samples import Census
from cropmap.scene.grid import describe_length
from cropmap.scene.scene import Scene

_COARSEST_PIXEL = 1.0
_FEWEST_FIELDS = 30
_FEWEST_PIXELS = 10_000

RULE = (
    f"unet where pixels are finer than {_COARSEST_PIXEL:g} m and the labels have at least {_FEWEST_FIELDS} fields "
    f"and {_FEWEST_PIXELS:,} pixels; otherwise forest."
)


def pick_method(scene: Scene, take_census: Callable[[], Census]) -> tuple[str, str]:
    """The method's name, and the reason for the report."""
    # An image without georeferencing is nearly always a close-range photograph.
    size = max(scene.grid.pixel_size or [0.0])
    if size >= _COARSEST_PIXEL:
        return "forest", f"pixels of {describe_length(size)} do not show the shapes of plants"
    counts = take_census().classes
    fields, pixels = sum(count.fields for count in counts), sum(count.pixels for count in counts)
    if fields < _FEWEST_FIELDS or pixels < _FEWEST_PIXELS:
        return "forest", f"{fields:,} fields with {pixels:,} pixels are too few to train a network"
    return "unet", "the pixels are fine enough to show shapes, and there are labels enough to learn them"
