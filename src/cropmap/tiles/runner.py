"""Runs a stage, a pure function over many items, on all cores with few results in flight."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from cropmap.errors import CropmapError

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[str, float, float], None]
"""Called with a stage's name, the work done and its total."""


class Runner:
    def __init__(self, workers: int | None = None, progress: Progress | None = None) -> None:
        if workers is not None and workers < 1:
            raise CropmapError(f"--workers must be 1 or more, not {workers}.")
        self.workers = workers or _usable_cores()
        self._progress = progress
        self._stopping = threading.Event()

    def report(self, stage: str, done: float, total: float) -> None:
        """Show progress. A long job calls this often, which is also how it learns of Ctrl-C or a failure elsewhere."""
        if self._stopping.is_set():
            raise CancelledError
        if self._progress and stage:
            self._progress(stage, done, total)

    def map(
        self, stage: str, function: Callable[[Item], Result], items: Sequence[Item], ahead: int = 0
    ) -> Iterator[Result]:
        """Results in the order of the items. `ahead` lets more of them wait behind a slow one."""
        self.report(stage, 0, len(items))
        pending: deque[Future[Result]] = deque()
        # One BLAS thread for each worker: more would fight for the cores and change the order of sums.
        with threadpool_limits(1), ThreadPoolExecutor(self.workers) as pool:
            try:
                for done in range(len(items)):
                    while len(pending) < min(max(2 * self.workers, ahead), len(items) - done):
                        pending.append(pool.submit(function, items[done + len(pending)]))
                    result = pending[0].result()
                    pending.popleft()
                    self.report(stage, done + 1, len(items))
                    yield result
            finally:
                if pending:
                    self._stopping.set()
                    pool.shutdown(cancel_futures=True)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
