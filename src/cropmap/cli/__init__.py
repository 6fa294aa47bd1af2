"""The command line. Each command parses its options, calls the function of the same name and prints the result."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import cropmap
from cropmap.cli.options import (
    DESIGN,
    DEVICE,
    EFFORT,
    ENCODING,
    IMAGERY,
    LABELS,
    METHOD,
    MIN_AREA,
    OBJECTS,
    PARCELS,
    POLYGONS,
    RECIPE,
    RUNNING,
    SAMPLING,
    SEARCH,
    SEED,
    TESTING,
    Images,
    Labels,
    OptionalLabels,
    Out,
    Run,
    with_options,
)

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def main() -> None:
    # Like Ctrl-C, these must unwind a run, so that it cleans up and saves its training.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        app(prog_name="cropmap")
    except cropmap.CropmapError as error:
        sys.exit(f"Error: {error}")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"cropmap {cropmap.__version__}")
        raise typer.Exit


@app.callback()
def _introduce(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Crop maps, hectares and honest accuracy from imagery and a few labelled fields. Start with `cropmap demo`."""


def _run(function: str, *arguments: Any, quiet: bool, **options: Any) -> None:
    from cropmap.cli import display

    with display.progress_bars(quiet) as progress:
        result = getattr(cropmap, function)(*arguments, progress=progress, **options)
    if not quiet:
        display.show(result)


@app.command()
@with_options(RUNNING)
def demo(out: Out = Path("cropmap-demo"), **options: Any) -> None:
    """Run the main job on a small real scene that comes with cropmap."""
    _run("demo", out, **options)


@app.command()
@with_options(IMAGERY, LABELS, TESTING, METHOD, EFFORT, RECIPE, OBJECTS, PARCELS, POLYGONS, MIN_AREA, RUNNING, DEVICE)
def classify(images: Images, labels: Labels, out: Out, **options: Any) -> None:
    """Train, measure the accuracy, map and report: the main job."""
    _run("classify", images, labels=labels, out=out, **options)


@app.command()
@with_options(IMAGERY, LABELS, TESTING, METHOD, EFFORT, RECIPE, OBJECTS, PARCELS, RUNNING, DEVICE)
def train(images: Images, out: Out, labels: OptionalLabels = None, **options: Any) -> None:
    """Fit a model and measure its accuracy: on a scene with --labels, or on a folder of chips for each class."""
    _run("train", images, labels=labels, out=out, **options)


@app.command()
@with_options(IMAGERY, PARCELS, ENCODING, POLYGONS, MIN_AREA, RUNNING, DEVICE)
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model.cropmap file, or the folder that holds it.")],
    images: Images,
    out: Out,
    **options: Any,
) -> None:
    """Map an image, or classify a folder of chips, with a saved model."""
    _run("predict", model, images, out=out, **options)


@app.command()
@with_options(IMAGERY, LABELS, RECIPE, OBJECTS, POLYGONS, RUNNING)
def segment(images: Images, out: Out, labels: OptionalLabels = None, **options: Any) -> None:
    """Divide an image into objects. Several scales give nested levels; labels choose the scale."""
    _run("segment", images, labels=labels, out=out, **options)


@app.command()
@with_options(IMAGERY, METHOD, RECIPE, RUNNING)
def stack(
    images: Images,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE.tif", help="The image to write.")],
    **options: Any,
) -> None:
    """Write bands, composites or any features as one GeoTIFF with named bands."""
    _run("stack", images, out=out, **options)


@app.command()
@with_options(IMAGERY, LABELS, METHOD, EFFORT, RECIPE, OBJECTS, RUNNING)
def select(images: Images, labels: Labels, out: Out, **options: Any) -> None:
    """Compare four feature selectors, and write a recipe with the best subset."""
    _run("select", images, labels=labels, out=out, **options)


@app.command()
@with_options(SAMPLING, SEED, RUNNING)
def sample(
    run: Run,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE.gpkg", help="The points to write.")],
    **options: Any,
) -> None:
    """Draw random points of a map to check in the field, for areas with a margin of error."""
    _run("sample", run, out=out, **options)


@app.command()
@with_options(LABELS, DESIGN, RUNNING)
def assess(run: Run, labels: Labels, out: Out, **options: Any) -> None:
    """Measure any map's accuracy, and with a filled-in sample its true areas."""
    _run("assess", run, labels=labels, out=out, **options)


@app.command()
@with_options(SEARCH)
def search(
    catalogue: Annotated[str, typer.Argument(metavar="CATALOGUE_URL", help="The address of a STAC API.")],
    boundary: Annotated[Path, typer.Option(metavar="FILE", help="Polygons of the area.")],
    dates: Annotated[str, typer.Option(metavar="FROM/TO", help="Such as 2026-04-01/2026-10-31.")],
    out: Out,
    **options: Any,
) -> None:
    """Save a catalogue's matching STAC items in a folder, which then works as an image."""
    from cropmap.cli import display

    quiet = options.pop("quiet")
    result = cropmap.search(catalogue, boundary=boundary, dates=dates, out=out, **options)
    if not quiet:
        display.show(result)


@app.command()
@with_options(IMAGERY, LABELS)
def inspect(images: Images, labels: OptionalLabels = None, **options: Any) -> None:
    """Show what cropmap understands of the images and labels."""
    from cropmap.cli import display

    display.show_inspection(cropmap.inspect(images, labels=labels, **options))


@app.command()
def methods(name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A method's name.")] = None) -> None:
    """List the methods, or print one's recipe with every setting explained."""
    from cropmap.cli import display

    found = cropmap.methods(name)
    if name:
        typer.echo(found[0].recipe, nl=False)
    else:
        display.show_methods(found)
