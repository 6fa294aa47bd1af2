"""The keyword options that the functions share, and the routing of each group to the layer that owns it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypedDict, TypeVar, cast

from cropmap.errors import CropmapError, listing
from cropmap.labels.labels import LabelOptions
from cropmap.labels.parcels import Parcels
from cropmap.labels.vectors import ShapeSource, read_shapes
from cropmap.recipes.loading import Method, RecipeOptions
from cropmap.scene.grid import Grid
from cropmap.scene.opening import SceneOptions
from cropmap.tiles.cluster import connected
from cropmap.tiles.memory import MemoryLimit
from cropmap.tiles.runner import Progress, Runner

Group = TypeVar("Group")


class ImageryOptions(SceneOptions, total=False):
    boundary: ShapeSource | None


class RunOptions(TypedDict, total=False):
    workers: int | None
    overwrite: bool
    progress: Progress | None
    memory: float | str | None


class ClusterOptions(RunOptions, total=False):
    scheduler: Any
    """An address such as tcp://HOST:8786, or a Dask client."""


class InspectOptions(ImageryOptions, LabelOptions, RunOptions, total=False):
    pass


class ParcelOptions(TypedDict, total=False):
    parcels: ShapeSource | None
    parcel_layer: str | None
    encoding: str | None


class PredictOptions(ImageryOptions, ParcelOptions, ClusterOptions, total=False):
    polygons: bool
    min_area: float | str | None
    scenes: str | os.PathLike[str] | None
    device: str | None


class TrainOptions(ImageryOptions, LabelOptions, ParcelOptions, RecipeOptions, ClusterOptions, total=False):
    method: Method
    scenes: str | os.PathLike[str] | None
    test_labels: ShapeSource | None
    test_layer: str | None
    device: str | None
    seed: int


class ClassifyOptions(TrainOptions, total=False):
    polygons: bool
    min_area: float | str | None


class SegmentOptions(ImageryOptions, LabelOptions, RecipeOptions, ClusterOptions, total=False):
    polygons: bool


class StackOptions(ImageryOptions, RecipeOptions, ClusterOptions, total=False):
    method: Method


class SelectOptions(ImageryOptions, LabelOptions, RecipeOptions, RunOptions, total=False):
    method: Method
    seed: int


class StudyOptions(ImageryOptions, LabelOptions, ClusterOptions, total=False):
    settings: Mapping[str, Any] | None
    quick: bool
    seed: int
    seeds: int | None
    split: Literal["fields", "random", "both"] | None
    only: str | Sequence[str] | None
    device: str | None


class SampleOptions(RunOptions, total=False):
    precision: float | None
    count: int | None
    nodata: float | str | None
    seed: int


class AssessOptions(LabelOptions, RunOptions, total=False):
    design: Literal["simple-random", "stratified"] | None
    nodata: float | str | None


class SearchOptions(TypedDict, total=False):
    collection: str | Sequence[str] | None
    max_cloud: float | None
    overwrite: bool


@contextmanager
def running(options: Mapping[str, Any]) -> Iterator[Runner]:
    memory = MemoryLimit(options.get("memory"))
    with connected(options.get("scheduler")) as cluster:
        yield Runner(options.get("workers"), options.get("progress"), memory, cluster)


def checked_seed(options: Mapping[str, Any]) -> int:
    if not 0 <= (seed := int(options.get("seed") or 0)) < 2**31:
        raise CropmapError(f"--seed must be from 0 to {2**31 - 1}, not {seed}.")
    return seed


def read_parcels(options: Mapping[str, Any], grid: Grid) -> Parcels | None:
    if (source := options.get("parcels")) is None:
        return None
    layer, encoding = options.get("parcel_layer"), options.get("encoding")
    return Parcels(read_shapes(source, layer, None, encoding, layer_option="--parcel-layer"), grid)


def pick(options: Mapping[str, Any], group: type[Group]) -> Group:
    """The options of one group that were given."""
    return cast(Group, {key: options[key] for key in group.__annotations__ if options.get(key) is not None})


def refuse_unknown(options: Mapping[str, Any], accepted: type) -> None:
    if unknown := [key for key in options if key not in accepted.__annotations__]:
        raise TypeError(f"Unknown option {listing(unknown)}. The options are {listing(accepted.__annotations__, 99)}.")
