"""The output folder: one run at a time, whose files appear only when all of it has succeeded."""

import hashlib
import logging
import os
import pickle
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from cropmap.addresses import is_path
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.vectors import LABEL_NEXT
from cropmap.scene.environment import quiet_about_georeferencing
from cropmap.tiles.cluster import ClusterError
from cropmap.tiles.journal import Journal
from cropmap.tiles.runner import Runner
from cropmap.tiles.vector_writer import is_filled_in, is_ours
from cropmap.version import __version__

MAP = "map.tif"
CONFIDENCE = "confidence.tif"
AREAS = "areas.csv"
ACCURACY = "accuracy.json"
REPORT = "report.html"
MODEL = "model.cropmap"
SEGMENTS = "segments.tif"
OBJECTS = "objects.gpkg"
PARCELS = "parcels.gpkg"
FAMILIAR = "familiar.tif"
REVIEW = "review.gpkg"
PREDICTIONS = "predictions.csv"
SAMPLE_LAYER = "sample"
RECIPE = "recipe.toml"
RESULTS = "results.csv"
RUN = (MAP, CONFIDENCE, AREAS, ACCURACY, REPORT, MODEL, SEGMENTS, OBJECTS, PARCELS, FAMILIAR, REVIEW)
# QGIS keeps statistics, pyramids and journals in these; left behind, they would describe the earlier files.
_SIDE_FILES = ("", ".aux.xml", ".ovr", "-wal", "-shm")
# What GDAL reads beside an input changes its meaning too.
_SIDE_FILES_OF_INPUTS = (".dbf", ".prj", ".hdr", ".tfw")

Folder = str | os.PathLike[str]


def file_in(run: Folder, name: str) -> Path:
    """For an argument that may name a run's folder or the file itself."""
    return Path(run) / name if Path(run).is_dir() else Path(run)


@contextmanager
def run_folder(
    out: Folder,
    runner: Runner,
    *,
    overwrite: bool,
    inputs: Iterable[object],
    replaced: Sequence[str] = RUN,
) -> Iterator[Path]:
    """A scratch folder whose files go to `out` on success, in place of any of the `replaced` that are there.

    Meanwhile the runner has a journal in `out`.
    """
    folder = Path(out)
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    # Single files, such as two stacks, may be written side by side.
    suffix = f"-{replaced[0]}" if len(replaced) == 1 else ""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder / f".lock{suffix}"), quiet_about_georeferencing():
            _check(folder, replaced, overwrite, inputs)
            journal = Journal(folder / f".checkpoints{suffix}")
            with _scratch(folder / f".unfinished{suffix}") as scratch, _resumable(runner, journal, scratch):
                yield scratch
                _publish(scratch, folder, replaced)
    except (OSError, RasterioError, CPLE_BaseError) as error:
        # The system names its cause, but GDAL does not.
        hint = " Is the disk full?" if isinstance(error, RasterioError | CPLE_BaseError) else ""
        raise CropmapError(f"The results cannot be written to {folder}: {error.__cause__ or error}.{hint}") from error
    finally:
        for path in created:
            with suppress(OSError):
                path.rmdir()


def describe_inputs(sources: Iterable[object], *settings: object) -> str:
    """A text that changes with any file's size or time, and with any setting."""
    stamps = [_stamp(source) for source in sources]
    return hashlib.sha256(repr([__version__, stamps, settings]).encode()).hexdigest()


def _stamp(source: object) -> object:
    if is_path(source) and Path(source).is_file():
        path = Path(source).resolve()
        files = [path, Path(f"{path}.aux.xml"), *map(path.with_suffix, _SIDE_FILES_OF_INPUTS)]
        return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
    if source is None or is_path(source):
        return source
    # The repr of a table, an array or a shape leaves most of it out.
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        return hashlib.sha256(pickle.dumps(source)).hexdigest()
    return source


@contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    # With the lock held, what is there was left by a run that was killed.
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _resumable(runner: Runner, journal: Journal, scratch: Path) -> Iterator[None]:
    outer = runner.journal, runner.shared_folder
    runner.journal = journal
    runner.shared_folder = scratch
    try:
        yield
    except Exception as error:
        # Unless the cluster failed, the same inputs would only fail again.
        if journal.follows_tiles and not isinstance(error, ClusterError):
            journal.drop_tiles()
        with suppress(OSError):
            journal.folder.rmdir()
        raise
    finally:
        runner.journal, runner.shared_folder = outer
    if not journal.outlasts_success:
        shutil.rmtree(journal.folder, ignore_errors=True)
    if journal.reused_tiles:
        reused = counted(journal.reused_tiles, "tile")
        logging.getLogger("cropmap").info(f"Resumed: {reused} came from the interrupted run.")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, however that happens."""
    try:
        lock = FileLock(path, timeout=0).acquire()
    except Timeout as error:
        raise CropmapError(
            f"Another run is writing to {path.parent}. Wait for it, or choose another output."
        ) from error
    with lock:
        try:
            yield
        finally:
            # Windows refuses while the file is open, and removes it on release.
            with suppress(OSError):
                path.unlink()


def _publish(scratch: Path, folder: Path, replaced: Sequence[str]) -> None:
    written = [path.name for path in scratch.iterdir() if path.is_file()]
    for name in written:
        with (scratch / name).open("rb+") as file:
            os.fsync(file.fileno())
        # On Windows a map that is open in QGIS cannot be replaced, which must show before any other file is.
        if os.name == "nt" and (folder / name).exists():
            (folder / name).open("rb+").close()
    stale = {name + side for name in replaced for side in _SIDE_FILES} - set(written)
    # A file of the user's that only shares a name with ours, such as parcels.gpkg, stays.
    stale = {name for name in stale if (folder / name).exists() and _is_replaceable(folder / name)}

    def move() -> None:
        # The report leaves first and comes last, so a folder that has one never mixes two runs.
        if REPORT in replaced and (scratch / REPORT).exists():
            (folder / REPORT).unlink(missing_ok=True)
        for name in sorted(stale):
            (folder / name).unlink(missing_ok=True)
        for name in sorted(written, key=lambda name: name == REPORT):
            if (scratch / name).exists():
                (scratch / name).replace(folder / name)

    try:
        move()
    except KeyboardInterrupt:
        move()
        raise


def _is_replaceable(path: Path) -> bool:
    return path.suffix != ".gpkg" or is_ours(path)


def _check(folder: Path, names: Sequence[str], overwrite: bool, inputs: Iterable[object]) -> None:
    earlier = [folder / name for name in names if (folder / name).exists()]
    input_paths = [Path(source) for source in inputs if is_path(source)]
    input_files = [path for path in input_paths if path.exists()]
    if clashes := [path for path in earlier if any(path.samefile(file) for file in input_files)]:
        raise CropmapError(f"{listing(clashes)} is an input and would be replaced. Choose another output.")
    if folders := [path for path in earlier if path.is_dir()]:
        raise CropmapError(f"{listing(folders)} is a folder, where a file is to be written. Choose another output.")
    for path in earlier:
        if path.suffix == ".gpkg" and any(is_filled_in(path, layer) for layer in (LABEL_NEXT, SAMPLE_LAYER)):
            raise CropmapError(
                f"{path} has classes that were filled in, and would be replaced. Move it elsewhere first."
            )
    if earlier and not overwrite:
        raise CropmapError(
            f"{folder.absolute()} already holds {listing([path.name for path in earlier], limit=len(earlier))}. "
            "Choose another output, or give `overwrite=True` to replace it."
        )
