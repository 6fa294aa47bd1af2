"""The process-wide settings under which imagery is read.

Scenes are opened, read and closed in any order and from any thread. `rasterio.Env` and `warnings.catch_warnings` must
be left in the order they were entered, so nothing here holds either for longer than one call.
"""

import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import rasterio
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning
from rasterio.session import DummySession

_RETRIES = {"GDAL_HTTP_MAX_RETRY": 4, "GDAL_HTTP_RETRY_DELAY": 1, "GDAL_HTTP_CONNECTTIMEOUT": 30}
# GDAL gives garbage for a cut file, and no error, where it decodes JPEG 2000 on threads or a PNG in one piece.
_REPORTING_DAMAGE = {"GDAL_NUM_THREADS": 1, "GDAL_PNG_WHOLE_IMAGE_OPTIM": False}
_WARNING_MODULES = "rasterio|rioxarray|cropmap"
_QUIET_FILTER = ("ignore", None, NotGeoreferencedWarning, re.compile(_WARNING_MODULES), 0)

# Re-entrant, because the garbage collector may release a scene's claim while this thread holds the lock.
_lock = threading.RLock()
_quiet_callers = 0
_block_cache_claims: list[int] = []
_block_cache_before_claims = 0


def reading_settings(**further: object) -> rasterio.Env:
    """For every opening and every read. Of the retries, the user's environment variables come first."""
    retries = {name: value for name, value in _RETRIES.items() if name not in os.environ}
    return rasterio.Env(session=DummySession(), **retries, **_REPORTING_DAMAGE, **further)


@contextmanager
def quiet_about_georeferencing() -> Iterator[None]:
    """Silences rasterio's warning about plain pictures. Threads may enter and leave it in any order."""
    global _quiet_callers
    with _lock:
        _quiet_callers += 1
        if warnings.filters[:1] != [_QUIET_FILTER]:
            warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=_WARNING_MODULES)
    try:
        yield
    finally:
        with _lock:
            _quiet_callers -= 1
            if not _quiet_callers:
                with suppress(ValueError):
                    warnings.filters.remove(_QUIET_FILTER)  # type: ignore[attr-defined]


def claim_block_cache(size: int) -> None:
    """GDAL has one block cache, by default a share of all memory. It gets the largest size that any scene claims."""
    global _block_cache_before_claims
    with _lock:
        if not _block_cache_claims:
            _block_cache_before_claims = get_gdal_config("GDAL_CACHEMAX")
        _block_cache_claims.append(size)
        set_gdal_config("GDAL_CACHEMAX", max(_block_cache_claims))


def release_block_cache(size: int) -> None:
    with _lock:
        _block_cache_claims.remove(size)
        set_gdal_config("GDAL_CACHEMAX", max(_block_cache_claims, default=_block_cache_before_claims))
