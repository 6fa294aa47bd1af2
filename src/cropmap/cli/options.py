"""Every option, defined once, in the groups that `--help` shows."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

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


def _option(
    panel: str, name: str, kind: Any, metavar: str, text: str, default: Any = None, flag: str = ""
) -> inspect.Parameter:
    option = typer.Option(
        flag or f"--{name.replace('_', '-')}", metavar=metavar or " ", help=text, rich_help_panel=panel
    )
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


IMAGERY = [
    _option("Imagery", "bands", str, "NAMES", "The bands in file order, such as blue,green,red,rededge,nir."),
    _option("Imagery", "sensor", str, "NAME", "A preset for band order and scale, such as sentinel-2 or metashape."),
    _option("Imagery", "scale", float, "FACTOR", "Multiplies stored values to give reflectance, such as 0.0001."),
    _option("Imagery", "offset", float, "NUMBER", "Added to the values: -1000 in counts, or -0.1 in reflectance."),
    _option("Imagery", "dem", str, "FILE", "An elevation model whose name does not say so."),
    _option("Imagery", "dates", str, "FROM/TO", "Use only images of these dates, such as 2026-04-01/2026-10-31."),
    _option("Imagery", "composite", str, "HOW", "median, monthly or dates. By default up to six dates stay apart."),
    _option("Imagery", "boundary", Path, "FILE", "Work only inside these polygons."),
]
ENCODING = [_option("Labels", "encoding", str, "NAME", "The text encoding of a shapefile or table, such as GBK.")]
LABELS = [
    _option("Labels", "class_field", str, "FIELD", "The field that holds the class."),
    _option("Labels", "group_field", str, "FIELD", "Labels that share this field's value are held out together."),
    _option("Labels", "layer", str, "NAME", "The layer to read, where the file has several."),
    _option("Labels", "where", str, "SQL", 'Use only matching labels, such as "year = 2026".'),
    _option("Labels", "shrink", float, "METRES", "Leave out this much along each polygon's border."),
    _option("Labels", "legend", Path, "FILE.csv", "Merges, renames and colours classes: class,name,colour."),
    *ENCODING,
]
SCENES = [_option("Imagery", "scenes", Path, "FILE.toml", "Separate flights or sites, in place of IMAGE and --labels.")]
TESTING = [
    _option("Labels", "test_labels", Path, "FILE", "Measure accuracy on these, or on a folder of chips, instead."),
    _option("Labels", "test_layer", str, "NAME", "Their layer, where the file has several."),
]
METHOD = [_option("Method", "method", str, "NAME|FILE", "One of `cropmap methods`, or your own recipe.")]
SEED = [_option("Method", "seed", int, "N", "The same seed gives the same result.", 0)]
EFFORT = [
    *SEED,
    _option("Method", "quick", bool, "", "A smaller effort, for a first look.", False),
]
RECIPE = [
    _option("Method", "features", str, "LIST", "Replaces the method's features, such as bands,ndvi or S8."),
    _option("Method", "settings", list[str], "KEY=VALUE", "Changes one recipe setting; repeatable.", flag="--set"),
]
OBJECTS = [
    _option("Objects", "segment_scale", str, "N[,N...]", "Larger gives larger objects. Chosen for you by default."),
    _option("Objects", "object_size", int, "PIXELS", "Finds the scale that gives objects of this mean size."),
]
PARCELS = [
    _option("Results", "parcels", Path, "FILE", "Your fields or districts, to get each one's crops and hectares."),
    _option("Results", "parcel_layer", str, "NAME", "The layer of the parcels, where their file has several."),
]
POLYGONS = [
    _option("Results", "polygons", bool, "", "Also write polygons: objects with their features, or patches.", False)
]
MIN_AREA = [_option("Results", "min_area", str, "AREA", "Merge smaller patches: square metres, or 0.5ha or 20px.")]
RUNNING = [
    _option("Running", "workers", int, "N", "Cores to use; all by default. The result does not depend on it."),
    _option("Running", "memory", str, "SIZE", "The most memory to use, such as 4GB."),
    _option("Running", "overwrite", bool, "", "Replace the run in the output folder.", False),
    _option("Running", "quiet", bool, "", "Print nothing but errors.", False),
]
DEVICE = [_option("Running", "device", str, "NAME", "For networks: cpu, cuda, cuda:1 or mps. The best by default.")]
CLUSTER = [_option("Running", "scheduler", str, "ADDRESS", "Run on a Dask cluster that you trust: tcp://HOST:8786.")]
STUDY = [
    _option("Study", "seeds", int, "N", "Runs of each variant."),
    _option("Study", "split", str, "KIND", "fields (the default), random as in the papers, or both."),
    _option("Study", "only", list[str], "VARIANT", "Run just this variant; repeatable."),
    RECIPE[1],
]
_NODATA = _option("Map", "nodata", str, "VALUE|none", "What marks no class in another program's map.")
SAMPLING = [
    _NODATA,
    _option("Sample", "precision", float, "POINTS", "The wanted 95% margin, in percentage points; 3 by default."),
    _option("Sample", "count", int, "N", "The number of points, in place of --precision."),
]
DESIGN = [
    _NODATA,
    _option("Labels", "design", str, "NAME", "How an outside sample was drawn: simple-random or stratified."),
]
SEARCH = [
    _option("Search", "collection", str, "NAMES", "The catalogue's collections; sentinel-2-l2a by default."),
    _option("Search", "max_cloud", float, "PERCENT", "Leave out items with more cloud than this."),
    *RUNNING[2:],
]


def with_options(*groups: list[inspect.Parameter]) -> Callable[[Command], Command]:
    """Show Typer these options in place of the command's `**options`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**options: Any) -> None:
            if "settings" in options:
                options["settings"] = dict(map(_key_and_value, options["settings"] or []))
            command(**{name: value for name, value in options.items() if value is not None})

        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        parameters = own + [parameter for group in groups for parameter in group]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _key_and_value(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise typer.BadParameter(f"'{setting}' is not KEY=VALUE, such as trees=200.", param_hint="--set")
    return key.strip(), value.strip()
