"""The one way to resume: what a run has finished is kept on disk until the whole run has succeeded."""

import hashlib
import io
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors.numpy

from cropmap.arrays import Array
from cropmap.errors import CropmapError

_HEADER = struct.Struct("<QI")
_STAGES = "stage-*"
_STAMP = "inputs"

TileResults = Iterator[dict[str, Array]]


class Journal:
    """A folder of records: a network's progress, a study's runs, finished scenes, and the tiles of each stage.

    A record's key must hold everything that decides its content, so that only the very same job finds it again.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.follows_tiles = False
        self.reused_tiles = 0
        self.outlasts_success = False
        """Set by a run that leaves something to mend, after which its records will save time."""
        self._stage = 0

    def keep(self, key: str, record: bytes) -> None:
        path = self._path(key)
        self.folder.mkdir(parents=True, exist_ok=True)
        # Renamed once it is whole, so that an interruption leaves the earlier record.
        unfinished = path.with_suffix(".part")
        with unfinished.open("wb") as file:
            _write_record(file, record)
        unfinished.replace(path)

    def recall(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError), self._path(key).open("rb") as file:
            return next(_whole_records(file), None)
        return None

    def follow_tiles(self, inputs: str, overwrite: bool) -> None:
        """Keep the tiles of the stages from here on. `overwrite` drops those that were made from other `inputs`."""
        stamp = self.folder / _STAMP
        if not (stamp.exists() and stamp.read_bytes() == inputs.encode()):
            if not overwrite and any(self.folder.glob(_STAGES)):
                raise CropmapError(
                    f"{self.folder.parent} holds an interrupted run, but its images, model or options have changed "
                    "since, so it cannot be resumed. Restore them, or give `overwrite=True` to start afresh."
                )
            self.drop_tiles()
            self.folder.mkdir(exist_ok=True)
            stamp.write_bytes(inputs.encode())
        self.follows_tiles = True

    def drop_tiles(self) -> None:
        for path in (*self.folder.glob(_STAGES), self.folder / _STAMP):
            path.unlink(missing_ok=True)

    def resume_tiles(self, from_on: Callable[[int], TileResults]) -> TileResults:
        """The results that were kept, and then those of `from_on` the first tile that was not."""
        # The same command runs the same stages in the same order, so they are known by their number.
        self._stage += 1
        with (self.folder / f"stage-{self._stage}").open("a+b") as file:
            kept_tiles = 0
            kept_bytes = 0
            for record in _whole_records(file):
                kept_tiles += 1
                kept_bytes = file.tell()
                self.reused_tiles += 1
                yield safetensors.numpy.load(record)
            file.truncate(kept_bytes)
            with closing(from_on(kept_tiles)) as results:  # type: ignore[type-var]
                for arrays in results:
                    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
                    _write_record(file, safetensors.numpy.save(contiguous))
                    yield arrays

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.record"


def _write_record(file: BinaryIO, record: bytes) -> None:
    file.writelines([_HEADER.pack(len(record), zlib.crc32(record)), record])
    file.flush()


def _whole_records(file: BinaryIO) -> Iterator[bytes]:
    """Up to the first damaged one: a killed process leaves half a record, and a power cut may leave zeros."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    while file.tell() + _HEADER.size <= size:
        length, checksum = _HEADER.unpack(file.read(_HEADER.size))
        if not 0 < length <= size - file.tell():
            return
        record = file.read(length)
        if zlib.crc32(record) != checksum:
            return
        yield record
