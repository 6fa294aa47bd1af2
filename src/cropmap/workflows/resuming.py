"""Lets the same command go on from where it was interrupted."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cropmap.errors import counted
from cropmap.tiles.cluster import ClusterError
from cropmap.tiles.journal import Journal
from cropmap.tiles.runner import Runner
from cropmap.version import __version__

# What GDAL reads beside a file changes its meaning too.
_SIDE_FILES = (".dbf", ".prj", ".hdr", ".tfw")


def describe_inputs(files: Iterable[object], *settings: object) -> str:
    """Changes with any file's size or time, and with any setting."""
    return hashlib.sha256(repr([__version__, [_stamp(file) for file in files], settings]).encode()).hexdigest()


def _stamp(source: object) -> object:
    if isinstance(source, str | os.PathLike) and Path(source).is_file():
        path = Path(source).resolve()
        files = [path, Path(f"{path}.aux.xml"), *map(path.with_suffix, _SIDE_FILES)]
        return [(str(own), own.stat().st_size, own.stat().st_mtime_ns) for own in files if own.is_file()]
    if hasattr(source, "set_geometry") and hasattr(source, "to_wkb"):
        return source.to_wkb().to_csv()
    return source


@contextmanager
def resumable(folder: Path, name: str, inputs: str, overwrite: bool, runner: Runner) -> Iterator[None]:
    """Inside `run_folder`, whose lock guards the journal. `overwrite` drops one that was made from other inputs."""
    kept = folder / f".resume-{name}"
    runner.journal = journal = Journal(kept)
    journal.follow_tiles(inputs, overwrite)
    try:
        yield
    except ClusterError:
        raise
    except Exception:
        shutil.rmtree(kept, ignore_errors=True)
        raise
    shutil.rmtree(kept, ignore_errors=True)
    if journal.reused_tiles:
        logging.getLogger("cropmap").info(
            f"Resumed: {counted(journal.reused_tiles, 'tile')} came from the interrupted run."
        )
