"""Opens a raster with rasterio, and words the errors of those that cannot be read."""

import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioError

from cropmap.addresses import is_virtual, plain_path
from cropmap.errors import CropmapError
from cropmap.scene.environment import quiet_about_georeferencing, reading_settings

_REMOTE = re.compile(r"\b(https?|s3|gs|az)://")
_SELF_CONTAINED = (".tif", ".tiff", ".jp2")


def open_dataset(path: str) -> rasterio.DatasetReader:
    if not is_virtual(path) and not Path(path).exists():
        raise CropmapError(f"The file {path} does not exist. Check its name and folder.")
    try:
        with quiet_about_georeferencing(), _without_side_files_if_remote(path):
            dataset = rasterio.open(path)
    except RasterioError as error:
        if is_virtual(path):
            # Not chained, because GDAL's own message holds the whole link.
            raise unreachable(path, path, error) from None
        raise CropmapError(f"{path} cannot be read as a raster; it may be damaged or incomplete. ({error})") from error
    if dataset.driver == "ENVI" and not is_virtual(path):
        _require_whole_envi_file(dataset)
    return dataset


def _without_side_files_if_remote(path: str) -> AbstractContextManager[object]:
    """GDAL would ask the server for dozens of them. These formats need none."""
    if _REMOTE.search(path) and plain_path(path).suffix.lower() in _SELF_CONTAINED:
        return reading_settings(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR")
    return nullcontext()


def unreachable(name: str, path: str, error: RasterioError) -> CropmapError:
    cause = str(error.__cause__ or error)
    # GDAL also names a file without its server, where only its own query gives it away.
    cause = cause.replace(f"?{path.partition('?')[2]}", "")
    if re.search(r"\b40[13]\b", cause):
        return CropmapError(f"The server refuses {name} ({cause}). Its link may have expired, or need signing in.")
    return CropmapError(f"{name} cannot be fetched, or is damaged or incomplete. ({cause})")


def _require_whole_envi_file(dataset: rasterio.DatasetReader) -> None:
    """GDAL reads the missing end of such a file as zeros."""
    header = dataset.tags(ns="ENVI")
    value_count = dataset.count * dataset.height * dataset.width
    needed = int(header.get("header_offset", 0)) + value_count * np.dtype(dataset.dtypes[0]).itemsize
    size = Path(dataset.name).stat().st_size
    if size < needed and header.get("file_compression") != "1":
        dataset.close()
        raise CropmapError(
            f"{dataset.name} is incomplete: it has {size:,} bytes, and its header needs {needed:,}. Copy it again."
        )


def damaged(name: str, error: RasterioError) -> CropmapError:
    return CropmapError(f"{name} is damaged or incomplete; copy or export it again. ({error.__cause__ or error})")


def open_image(path: str) -> rasterio.DatasetReader:
    """As `open_dataset`, but a picture with a palette gives its colours, because its numbers mean nothing."""
    dataset = open_dataset(path)
    if dataset.driver not in ("PNG", "BMP", "GIF") or dataset.colorinterp[0] != ColorInterp.palette:
        return dataset
    dataset.close()
    return open_dataset(f"vrt://{path}?expand=rgba")
