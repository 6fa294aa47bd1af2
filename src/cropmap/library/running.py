"""From the options that say where and how to run, to a Runner."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cropmap.options import Options
from cropmap.tiles.cluster import Cluster, connected
from cropmap.tiles.memory import MemoryLimit
from cropmap.tiles.runner import Progress, Runner


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    workers: int | None = None
    memory: float | str | None = None
    progress: Progress | None = None
    device: str | None = None
    scheduler: Any = None

    def runner(self, cluster: Cluster | None = None) -> Runner:
        return Runner(self.workers, self.progress, MemoryLimit(self.memory), cluster, self.device)

    @contextmanager
    def running(self) -> Iterator[Runner]:
        """A runner that is connected to the scheduler, if there is one."""
        with connected(self.scheduler) as cluster:
            yield self.runner(cluster)
