"""Every option, defined once, in the groups that `--help` shows."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from cropmap.commands.flags import flag_of
from cropmap.parameters import MEANINGS

Command = Callable[..., None]

_IMAGES = typer.Argument(
    metavar="IMAGE...", help="Rasters, folders, satellite products or STAC items that form one scene."
)
Images = Annotated[list[str], _IMAGES]
OptionalImages = Annotated[list[str] | None, _IMAGES]
Out = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder for the results.")]
_LABELS = typer.Option(
    "--labels", metavar="FILE", help="Polygons, points or a raster with the known classes; repeatable."
)
Run = Annotated[Path, typer.Argument(metavar="RUN|MAP", help="A run's folder, or any raster of classes.")]
Labels = Annotated[list[Path], _LABELS]
OptionalLabels = Annotated[list[Path] | None, _LABELS]


def _option(panel: str, keyword: str, kind: Any, metavar: str, default: Any = None) -> inspect.Parameter:
    meaning = MEANINGS[keyword] + (" Repeatable." if kind == list[str] else "")
    option = typer.Option(flag_of(keyword), metavar=metavar or " ", help=meaning, rich_help_panel=panel)
    return inspect.Parameter(
        keyword, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )


IMAGERY = [
    _option("Imagery", "bands", str, "NAMES"),
    _option("Imagery", "sensor", str, "NAME"),
    _option("Imagery", "scale", float, "FACTOR"),
    _option("Imagery", "offset", float, "NUMBER"),
    _option("Imagery", "dem", str, "FILE"),
    _option("Imagery", "dates", str, "FROM/TO"),
    _option("Imagery", "composite", str, "HOW"),
    _option("Imagery", "boundary", Path, "FILE"),
]
ENCODING = [_option("Labels", "encoding", str, "NAME")]
LABELS = [
    _option("Labels", "class_field", str, "FIELD"),
    _option("Labels", "group_field", str, "FIELD"),
    _option("Labels", "layer", str, "NAME"),
    _option("Labels", "where", str, "SQL"),
    _option("Labels", "shrink", float, "METRES"),
    _option("Labels", "legend", Path, "FILE.csv"),
    *ENCODING,
]
SCENES = [_option("Imagery", "scenes", Path, "FILE.toml")]
TESTING = [
    _option("Labels", "test_labels", Path, "FILE"),
    _option("Labels", "test_layer", str, "NAME"),
]
METHOD = [_option("Method", "method", str, "NAME|FILE")]
SEED = [_option("Method", "seed", int, "N", 0)]
EFFORT = [
    *SEED,
    _option("Method", "quick", bool, "", False),
]
_SETTINGS = _option("Method", "settings", list[str], "KEY=VALUE")
RECIPE = [_option("Method", "features", str, "LIST"), _SETTINGS]
OBJECTS = [
    _option("Objects", "segment_scale", str, "N[,N...]"),
    _option("Objects", "object_size", int, "PIXELS"),
]
PARCELS = [
    _option("Results", "parcels", Path, "FILE"),
    _option("Results", "parcel_layer", str, "NAME"),
]
POLYGONS = [_option("Results", "polygons", bool, "", False)]
MIN_AREA = [_option("Results", "min_area", str, "AREA")]
_WRITING = [_option("Running", "overwrite", bool, "", False), _option("Running", "quiet", bool, "", False)]
RUNNING = [_option("Running", "workers", int, "N"), _option("Running", "memory", str, "SIZE"), *_WRITING]
DEVICE = [_option("Running", "device", str, "NAME")]
CLUSTER = [_option("Running", "scheduler", str, "ADDRESS")]
STUDY = [
    _option("Study", "seeds", int, "N"),
    _option("Study", "split", str, "KIND"),
    _option("Study", "only", list[str], "VARIANT"),
    _SETTINGS,
]
_NODATA = _option("Map", "nodata", str, "VALUE|none")
SAMPLING = [
    _NODATA,
    _option("Sample", "precision", float, "POINTS"),
    _option("Sample", "count", int, "N"),
]
DESIGN = [
    _NODATA,
    _option("Labels", "design", str, "NAME"),
]
SEARCH = [
    _option("Search", "collection", str, "NAMES"),
    _option("Search", "max_cloud", float, "PERCENT"),
    *_WRITING,
]


def with_options(*groups: list[inspect.Parameter]) -> Callable[[Command], Command]:
    """Show Typer these options in place of the command's `**options`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**options: Any) -> None:
            if "settings" in options:
                options["settings"] = dict(map(_key_and_value, options["settings"] or []))
            command(**{name: value for name, value in options.items() if value is not None})

        *arguments, _ = inspect.signature(command).parameters.values()
        parameters = [*arguments, *(option for group in groups for option in group)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _key_and_value(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise typer.BadParameter(f"'{setting}' is not KEY=VALUE, such as trees=200.", param_hint="--set")
    return key.strip(), value.strip()
