"""Runs a stage, a pure function over many items, on all cores or a cluster, with few results in flight."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.tiles.cluster import Cluster
from cropmap.tiles.journal import Journal
from cropmap.tiles.memory import MemoryLimit

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[str, float, float], None]
"""Called with a stage's name, the work done and its total."""


class Runner:
    def __init__(
        self,
        workers: int | None = None,
        progress: Progress | None = None,
        memory: MemoryLimit | None = None,
        cluster: Cluster | None = None,
    ) -> None:
        if workers is not None and workers < 1:
            raise CropmapError(f"--workers must be 1 or more, not {workers}.")
        self._wanted, self._memory, self.cluster = workers or _usable_cores(), memory or MemoryLimit(None), cluster
        self._progress, self._stopping = progress, threading.Event()
        self.journal: Journal | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """On a cluster, a job's own runner is a plain one."""
        return Runner, (self._wanted,)

    @property
    def workers(self) -> int:
        return min(self._wanted, self._memory.workers)

    @property
    def slots(self) -> int:
        """How many items `anywhere` works on at once."""
        return self.cluster.threads if self.cluster else self.workers

    def for_one_job(self) -> "Runner":
        """For work inside one item of this runner: on one core, silent, and stopping when this one does."""
        return Runner(1, lambda *_: self.report("", 0, 0), self._memory)

    def here(self) -> "Runner":
        """For a stage that only this process can run."""
        return Runner(self._wanted, self._progress, self._memory)

    def report(self, stage: str, done: float, total: float) -> None:
        """Show progress. A long job calls this often, which is also how it learns of Ctrl-C or a failure elsewhere."""
        if self._stopping.is_set():
            raise CancelledError
        self._memory.check()
        if self._progress and stage:
            self._progress(stage, done, total)

    def map(
        self, stage: str, function: Callable[[Item], Result], items: Sequence[Item], ahead: int = 0
    ) -> Iterator[Result]:
        """In this process, in the order of the items. `ahead` lets more results wait behind a slow one."""
        return self._counted(stage, self._on_threads(function, items, ahead), len(items))

    def anywhere(self, stage: str, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """On the cluster if there is one, for items of very different lengths whose results are small."""
        return self._counted(stage, self._spread(function, items, len(items)), len(items))

    def over_tiles(
        self, stage: str, function: Callable[[Item], dict[str, Array]], tiles: Sequence[Item]
    ) -> Iterator[dict[str, Array]]:
        """On the cluster if there is one, and from where an interrupted run stopped if there is a journal."""

        def from_on(first: int) -> Iterator[dict[str, Array]]:
            return self._spread(function, tiles[first:], 0)

        results = self.journal.resume_tiles(from_on) if self.journal and self.journal.follows_tiles else from_on(0)
        return self._counted(stage, results, len(tiles))

    def _counted(self, stage: str, results: Iterator[Result], total: int) -> Iterator[Result]:
        self.report(stage, 0, total)
        with closing(results):  # type: ignore[type-var]
            for done, result in enumerate(results, 1):
                self.report(stage, done, total)
                yield result

    def _spread(self, function: Callable[[Item], Result], items: Sequence[Item], ahead: int) -> Iterator[Result]:
        return self.cluster.map(function, items, ahead) if self.cluster else self._on_threads(function, items, ahead)

    def _on_threads(self, function: Callable[[Item], Result], items: Sequence[Item], ahead: int) -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        workers = self.workers
        # One BLAS thread for each worker: more would fight for the cores and change the order of sums.
        with threadpool_limits(1), ThreadPoolExecutor(workers) as pool:
            try:
                for done in range(len(items)):
                    while len(pending) < min(max(2 * workers, ahead), len(items) - done):
                        pending.append(pool.submit(function, items[done + len(pending)]))
                    result = pending[0].result()
                    pending.popleft()
                    yield result
            finally:
                if pending:
                    self._stopping.set()
                    pool.shutdown(cancel_futures=True)
                    self._stopping.clear()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
