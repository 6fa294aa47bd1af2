"""The command line. Each command parses its options, calls the function of the same name and prints the result."""

import signal
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Annotated, Any

import typer

import cropmap
from cropmap.cli.options import (
    CLUSTER,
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
    SCENES,
    SEARCH,
    SEED,
    STUDY,
    TESTING,
    Images,
    Labels,
    OptionalImages,
    OptionalLabels,
    Out,
    Run,
    with_options,
)
from cropmap.cli.progress import progress_bars
from cropmap.cli.spelling import with_flags
from cropmap.errors import respelling

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def main() -> None:
    # Like Ctrl-C, these must unwind a run, so that it cleans up and saves its training.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    usual_spelling = respelling.set(with_flags)
    try:
        app(prog_name="cropmap")
    except cropmap.CropmapError as error:
        sys.exit(f"Error: {with_flags(str(error))}")
    finally:
        respelling.reset(usual_spelling)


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
    with progress_bars(quiet) as progress:
        result = getattr(cropmap, function)(*arguments, progress=progress, **options)
    _show(result, quiet)


def _show(result: Any, quiet: bool) -> None:
    if not quiet:
        from cropmap.cli import display

        display.show(result)


@app.command()
@with_options(RUNNING)
def demo(out: Out = Path("cropmap-demo"), **options: Any) -> None:
    """Run the main job on a small real scene that comes with cropmap."""
    _run("demo", out, **options)


@app.command()
@with_options(
    IMAGERY,
    SCENES,
    LABELS,
    TESTING,
    METHOD,
    EFFORT,
    RECIPE,
    OBJECTS,
    PARCELS,
    POLYGONS,
    MIN_AREA,
    RUNNING,
    DEVICE,
    CLUSTER,
)
def classify(out: Out, images: OptionalImages = None, labels: OptionalLabels = None, **options: Any) -> None:
    """Train, measure the accuracy, map and report: the main job."""
    _run("classify", images or (), labels=labels, out=out, **options)


@app.command()
@with_options(IMAGERY, SCENES, LABELS, TESTING, METHOD, EFFORT, RECIPE, OBJECTS, PARCELS, RUNNING, DEVICE, CLUSTER)
def train(out: Out, images: OptionalImages = None, labels: OptionalLabels = None, **options: Any) -> None:
    """Fit a model and measure its accuracy: on a scene with --labels, or on a folder of chips for each class."""
    _run("train", images or (), labels=labels, out=out, **options)


@app.command()
@with_options(IMAGERY, SCENES, PARCELS, ENCODING, POLYGONS, MIN_AREA, RUNNING, DEVICE, CLUSTER)
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model.cropmap file, or the folder that holds it.")],
    out: Out,
    images: OptionalImages = None,
    **options: Any,
) -> None:
    """Map an image, or classify a folder of chips, with a saved model."""
    _run("predict", model, images or (), out=out, **options)


@app.command()
@with_options(IMAGERY, LABELS, RECIPE, OBJECTS, POLYGONS, RUNNING, CLUSTER)
def segment(images: Images, out: Out, labels: OptionalLabels = None, **options: Any) -> None:
    """Divide an image into objects. Several scales give nested levels; labels choose the scale."""
    _run("segment", images, labels=labels, out=out, **options)


@app.command()
@with_options(IMAGERY, METHOD, RECIPE, RUNNING, CLUSTER)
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
@with_options(STUDY, IMAGERY, LABELS, EFFORT, RUNNING, DEVICE, CLUSTER)
def study(
    name: Annotated[
        str, typer.Argument(metavar="NAME|FILE.toml", help="A study that `cropmap methods` lists, or your own.")
    ],
    images: Images,
    out: Out,
    labels: OptionalLabels = None,
    **options: Any,
) -> None:
    """Compare variants of a method over several seeds, on a labelled scene or a folder of chips."""
    _run("study", name, images, labels=labels, out=out, **options)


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
    quiet = options.pop("quiet")
    _show(cropmap.search(catalogue, boundary=boundary, dates=dates, out=out, **options), quiet)


@app.command()
@with_options(IMAGERY, LABELS, RUNNING)
def inspect(
    images: Images,
    labels: OptionalLabels = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE.png", help="The picture; a temporary file by default.")
    ] = None,
    **options: Any,
) -> None:
    """Show what cropmap understands of the images and labels, and draw the labels over the image."""
    if labels and not out:
        out = Path(tempfile.gettempdir()) / f"cropmap-inspect-{uuid.uuid4().hex[:8]}.png"
    _run("inspect", images, labels=labels, out=out, **options)


@app.command()
def methods(name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A method's name.")] = None) -> None:
    """List the methods and studies, or print one's file with every setting explained."""
    from cropmap.cli import display

    listed = cropmap.methods(name)
    if name:
        typer.echo(listed[0].recipe, nl=False)
    else:
        display.show_methods(listed)
