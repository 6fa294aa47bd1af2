"""Keeps each finished tile's arrays on disk, so that an interrupted run need not compute them again."""

import io
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import safetensors.numpy

from cropmap.arrays import Array

_HEADER = struct.Struct("<QI")


class Journal:
    """The same command runs the same stages in the same order, so they are known by their number."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._stages = folder, 0
        self.reused = 0

    def resume(self, from_on: Callable[[int], Iterator[dict[str, Array]]]) -> Iterator[dict[str, Array]]:
        """The results that were kept, and then those of `from_on` the first tile that was not."""
        self._stages += 1
        with (self._folder / f"stage-{self._stages}").open("a+b") as file:
            size, whole, count = file.seek(0, io.SEEK_END), file.seek(0), 0
            while whole + _HEADER.size <= size:
                length, checksum = _HEADER.unpack(file.read(_HEADER.size))
                # A killed process leaves half a record, and a power cut may leave zeros.
                if not 0 < length <= size - file.tell() or zlib.crc32(record := file.read(length)) != checksum:
                    break
                whole, count, self.reused = file.tell(), count + 1, self.reused + 1
                yield safetensors.numpy.load(record)
            file.truncate(whole)
            with closing(from_on(count)) as results:  # type: ignore[type-var]
                for arrays in results:
                    record = safetensors.numpy.save({name: np.ascontiguousarray(own) for name, own in arrays.items()})
                    file.writelines([_HEADER.pack(len(record), zlib.crc32(record)), record])
                    file.flush()
                    yield arrays
