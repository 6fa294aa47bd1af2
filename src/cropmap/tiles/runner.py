"""Runs a stage, a pure function over many items, on all cores or a cluster, with few results in flight."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.scene.environment import quiet_about_georeferencing
from cropmap.tiles.cluster import Cluster
from cropmap.tiles.journal import Journal
from cropmap.tiles.memory import MemoryLimit

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[str, float, float], None]
"""Called with a stage's name, the work done and its total."""


class Runner:
    """Where and how work runs. Nothing in it may change a result."""

    def __init__(
        self,
        workers: int | None = None,
        progress: Progress | None = None,
        memory: MemoryLimit | None = None,
        cluster: Cluster | None = None,
        device: str | None = None,
    ) -> None:
        if workers is not None and workers < 1:
            raise CropmapError(f"`workers=` must be 1 or more, not {workers}.")
        self.memory = memory or MemoryLimit(None)
        self.cluster = cluster
        self.device = device or "auto"
        self.journal: Journal | None = None
        """While a run writes a folder: what lets it resume."""
        self.shared_folder: Path | None = None
        """While a run writes a folder: a place for files that a cluster's workers must reach."""
        # PyTorch aborts when two threads use Apple's GPU.
        self._wanted_workers = 1 if device == "mps" else workers or _usable_cores()
        self._progress = progress
        self._stopping = threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        """On a cluster, a job's own runner is a plain one."""
        return Runner, (self._wanted_workers, None, None, None, self.device)

    @property
    def workers(self) -> int:
        return min(self._wanted_workers, self.memory.workers)

    @property
    def slots(self) -> int:
        """How many items `anywhere` works on at once."""
        return self.cluster.threads if self.cluster else self.workers

    def for_one_job(self) -> "Runner":
        """For work inside one item of this runner: on one core, silent, and stopping when this one does."""
        runner = Runner(1, lambda *_: self.report("", 0, 0), self.memory, device=self.device)
        runner.journal = self.journal
        return runner

    def here(self) -> "Runner":
        """For a stage that only this process can run."""
        return Runner(self._wanted_workers, self._progress, self.memory, device=self.device)

    def report(self, stage: str, done: float, total: float) -> None:
        """Show progress. A long job calls this often, which is also how it learns of Ctrl-C or a failure elsewhere."""
        if self._stopping.is_set():
            raise CancelledError
        self.memory.check()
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
        most_pending = max(2 * workers, ahead)
        # One BLAS thread for each worker: more would fight for the cores and change the order of sums.
        one_blas_thread = _thread_pools(len(sys.modules)).limit(limits=1)
        # rasterio silences its own warning in a way that fails between threads.
        with one_blas_thread, quiet_about_georeferencing(), ThreadPoolExecutor(workers) as pool:
            try:
                for done in range(len(items)):
                    while len(pending) < min(most_pending, len(items) - done):
                        pending.append(pool.submit(function, items[done + len(pending)]))
                    result = pending[0].result()
                    pending.popleft()
                    yield result
            finally:
                if pending:
                    self._stopping.set()
                    pool.shutdown(cancel_futures=True)
                    self._stopping.clear()


@lru_cache(1)
def _thread_pools(imported_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
