"""The keyword options that the functions share, and the routing of each group to the layer that owns it."""

from collections.abc import Mapping
from typing import Any, TypedDict, TypeVar, cast

from cropmap.errors import listing
from cropmap.labels.labels import LabelOptions
from cropmap.labels.vectors import ShapeSource
from cropmap.recipes.loading import Method, RecipeOptions
from cropmap.scene.opening import ImageryOptions
from cropmap.tiles.runner import Progress

Group = TypeVar("Group")


class RunOptions(TypedDict, total=False):
    workers: int | None
    overwrite: bool
    progress: Progress | None


class InspectOptions(ImageryOptions, LabelOptions, total=False):
    pass


class PredictOptions(ImageryOptions, RunOptions, total=False):
    pass


class TrainOptions(ImageryOptions, LabelOptions, RecipeOptions, RunOptions, total=False):
    method: Method
    test_labels: ShapeSource | None
    seed: int


def pick(options: Mapping[str, Any], group: type[Group]) -> Group:
    """The options of one group that were given."""
    return cast(Group, {key: options[key] for key in group.__annotations__ if options.get(key) is not None})


def refuse_unknown(options: Mapping[str, Any], accepted: type) -> None:
    if unknown := [key for key in options if key not in accepted.__annotations__]:
        raise TypeError(f"Unknown option {listing(unknown)}. The options are {listing(accepted.__annotations__, 99)}.")
