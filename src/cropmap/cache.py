"""A store for results that are dear to compute, which forgets the least recently used when it is full."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Cache:
    """Safe to share between threads. It travels to a cluster empty, and keeps no arrays there."""

    def __init__(self, limit: int = 0) -> None:
        self.limit = limit
        """The most bytes that `put` keeps."""
        self._sized: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._lasting: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()

    def get(self, key: Hashable) -> Any:
        """What was `put` under this key; None if nothing was, or if it has been forgotten."""
        with self._lock:
            if key not in self._sized:
                return None
            self._sized.move_to_end(key)
            return self._sized[key][0]

    def put(self, key: Hashable, value: object, size: int) -> None:
        """Keep a value of `size` bytes for as long as there is room."""
        with self._lock:
            if size > self.limit or key in self._sized:
                return
            self._sized[key] = value, size
            self._bytes += size
            while self._bytes > self.limit:
                _, (_, forgotten_size) = self._sized.popitem(last=False)
                self._bytes -= forgotten_size

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The result of `make`, which is called the first time only. It is kept whatever the limit."""
        if key not in self._lasting:
            # Outside the lock, because `make` may use the cache too.
            self._lasting.setdefault(key, make())
        return self._lasting[key]

    def clear(self) -> None:
        with self._lock:
            self._sized.clear()
            self._lasting.clear()
            self._bytes = 0
