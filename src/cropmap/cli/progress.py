"""Progress bars, and the log of durations and resumptions."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

Progress = Callable[[str, float, float], None]


@contextmanager
def progress_bars(quiet: bool) -> Iterator[Progress | None]:
    """Bars are for a terminal only."""
    with ExitStack() as stack:
        progress = stack.enter_context(_bars()) if sys.stderr.isatty() and not quiet else None
        # Made after the bars, which then print whatever goes to stderr above themselves.
        handler = logging.StreamHandler(sys.stderr)
        log = logging.getLogger("cropmap")
        log.setLevel(logging.ERROR if quiet else logging.INFO)
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        yield progress


@contextmanager
def _bars() -> Iterator[Progress]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bars:

        def show(stage: str, done: float, total: float) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)

        yield show
