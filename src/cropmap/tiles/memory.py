"""Keeps a run within its memory: by using fewer workers, and by stopping where even one needs more."""

import re
import sys

import psutil

from cropmap.errors import CropmapError

_MB = 2**20
# Just over what the libraries and one worker need.
_SMALLEST = 1000 * _MB
# Measured for the libraries and caches.
_BASE = 650 * _MB
# Measured for PyTorch.
_NETWORKS = 550 * _MB
# Measured for one worker's tile with its features.
_WORKER = 300 * _MB
_UNITS = {"m": _MB, "g": 2**30, "t": 2**40}


class MemoryLimit:
    def __init__(self, limit: float | str | None) -> None:
        """`limit` is in gigabytes, or a text such as "1500MB". Without one, the workers are fitted to the machine."""
        self.bytes = None if limit is None else _parsed(limit)
        self._process = psutil.Process()
        # What a calling program holds already is not the run's.
        self._held_before = max(self._process.memory_info().rss - _BASE - _held_by_torch(), 0)

    @property
    def workers(self) -> int:
        room = self.bytes or 0.8 * psutil.virtual_memory().total
        return max(int((room - _BASE - _held_by_torch()) // _WORKER), 1)

    def check(self) -> None:
        """Stop the run if it has outgrown its limit."""
        if not self.bytes:
            return
        used = self._process.memory_info().rss - self._held_before
        if used > self.bytes:
            raise CropmapError(
                f"This run needs more than the {self.bytes // _MB:,} MB of `memory=`: it reached {used // _MB:,} MB. "
                "Allow more, or choose a lighter method such as forest."
            )


def _held_by_torch() -> int:
    return _NETWORKS if "torch" in sys.modules else 0


def _parsed(limit: float | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([mgt])(?:i?b)?)?", str(limit).strip().casefold())
    if match:
        number, unit = match.groups()
        size = float(number) * _UNITS[unit or "g"]
        if size >= _SMALLEST:
            return int(size)
    raise CropmapError(f"`memory=` takes a size of at least 1GB, such as 4GB or 1500MB, not '{limit}'.")
