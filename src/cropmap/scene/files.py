"""What a scene holds until it is closed."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cropmap.errors import CropmapError
from cropmap.scene.environment import claim_block_cache, release_block_cache
from cropmap.scene.raster import CLOSED, Raster


class OpenFiles:
    """The rasters and the temporary folder that the scenes of one opening share.

    They are given up by `close`, or else when the last of those scenes is garbage collected.
    """

    def __init__(self, rasters: Sequence[Raster] = (), block_cache: int | None = None) -> None:
        self.closed = False
        self._rasters = rasters
        self._folder: Path | None = None
        self._lock = threading.Lock()
        self._clean_ups: list[Callable[[], object]] = []
        if block_cache is not None:
            claim_block_cache(block_cache)
            self._clean_ups.append(weakref.finalize(self, release_block_cache, block_cache))

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker makes a folder of its own, and never removes this one."""
        return OpenFiles, (self._rasters,), {"closed": self.closed}

    @property
    def scratch(self) -> Path:
        with self._lock:
            self.require_open()
            if self._folder is None:
                self._folder = Path(tempfile.mkdtemp(prefix="cropmap-"))
                self._clean_ups.append(weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True))
            return self._folder

    def require_open(self) -> None:
        if self.closed:
            raise CropmapError(CLOSED)

    def close(self) -> None:
        with self._lock:
            self.closed = True
        for raster in self._rasters:
            raster.close()
        for clean_up in self._clean_ups:
            clean_up()
