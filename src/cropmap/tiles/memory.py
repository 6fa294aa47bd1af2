"""Keeps a run within its memory: by using fewer workers, and by stopping where even one needs more."""

import re
import sys

import psutil

from cropmap.errors import CropmapError

_MB = 2**20
_SMALLEST = 1000 * _MB
# Measured: the libraries and caches, PyTorch, and one worker's tile with its features.
_BASE, _NETWORKS, _WORKER = 650 * _MB, 550 * _MB, 300 * _MB
_UNITS = {"m": _MB, "g": 2**30, "t": 2**40}


class MemoryLimit:
    def __init__(self, limit: float | str | None) -> None:
        """In gigabytes, or a text such as "1500MB". Without one, only the number of workers fits the machine."""
        self.bytes = None if limit is None else _parsed(limit)
        self._process = psutil.Process()
        # What a calling program holds already is not the run's.
        self._before = max(self._process.memory_info().rss - _BASE - _networks(), 0)

    @property
    def workers(self) -> int:
        room = self.bytes or 0.8 * psutil.virtual_memory().total
        return max(int((room - _BASE - _networks()) // _WORKER), 1)

    def check(self) -> None:
        if self.bytes and (used := self._process.memory_info().rss - self._before) > self.bytes:
            raise CropmapError(
                f"This run needs more than the {self.bytes // _MB:,} MB of --memory: it reached {used // _MB:,} MB. "
                "Allow more, or choose a lighter method such as forest."
            )


def _networks() -> int:
    return _NETWORKS * ("torch" in sys.modules)


def _parsed(limit: float | str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([mgt])(?:i?b)?)?", str(limit).strip().casefold())
    if not found or (size := float(found[1]) * _UNITS[found[2] or "g"]) < _SMALLEST:
        raise CropmapError(f"--memory takes a size of at least 1GB, such as 4GB or 1500MB, not '{limit}'.")
    return int(size)
