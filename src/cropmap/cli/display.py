"""Progress bars and printed results."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from cropmap.errors import counted, listing
from cropmap.report.wording import describe_grid, hectares, percent
from cropmap.scene.bands import is_radar
from cropmap.tiles import runner
from cropmap.workflows.inspect import Inspection
from cropmap.workflows.methods import MethodInfo
from cropmap.workflows.results import (
    AssessResult,
    ChipResult,
    PredictResult,
    RunResult,
    SampleResult,
    ScenesResult,
    SearchResult,
    SegmentResult,
    SelectResult,
    StackResult,
    StudyResult,
    TrainResult,
)

_MOST_BANDS_LISTED = 24
_MOST_SCENES_LISTED = 6


@contextmanager
def progress_bars(quiet: bool) -> Iterator[runner.Progress]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console, transient=True, disable=quiet or not console.is_terminal) as bars:

        def show(stage: str, done: float, total: float) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)

        # Rich prints whatever goes to stderr above its bars.
        messages, log = logging.StreamHandler(sys.stderr), logging.getLogger("cropmap")
        log.setLevel(logging.ERROR if quiet else logging.INFO)
        log.addHandler(messages)
        try:
            yield show
        finally:
            log.removeHandler(messages)


def show(result: RunResult | StackResult | SearchResult | SampleResult | Inspection) -> None:
    if isinstance(result, Inspection):
        _show_inspection(result)
    elif isinstance(result, StackResult):
        bands = f"{counted(len(result.bands), 'band')}: {listing(result.bands, 40)}"
        _print(bands, *(f"- {note}" for note in result.notes), "", f"Wrote {result.path}: {describe_grid(result.grid)}")
    elif isinstance(result, SearchResult):
        rows = ([i.path.stem, i.day, "" if i.cloud_cover is None else f"{i.cloud_cover:.0f}%"] for i in result.items)
        _print_table(["Item", "Date", "Cloud"], rows)
        _print(
            f"Saved {counted(len(result.items), 'item')}. Give {result.folder} as the image, with the same --boundary."
        )
    elif isinstance(result, SampleResult):
        _print_table(
            ["Mapped as", "Share", "Points"], ([s.name, percent(s.share), f"{s.points:,}"] for s in result.strata)
        )
        _print(
            f"Fill in the class of each point in {result.path}, then give that file to `cropmap assess` as --labels."
        )
    else:
        _show_run(result)


def _show_run(result: RunResult) -> None:
    columns: dict[str, list[str]] = {}
    if isinstance(result, PredictResult | AssessResult):
        areas, total = result.areas, sum(area.size for area in result.areas)
        columns["Class"] = [area.name for area in areas]
        if areas[0].hectares is None:
            columns["Pixels"] = [f"{area.pixels:,}" for area in areas]
        else:
            columns["Hectares"] = [hectares(area.size, total) for area in areas]
        columns["Share"] = [percent(area.size / total) for area in areas]
        if estimates := [area.estimate for area in areas if area.estimate]:
            columns["Estimated, 95%"] = [
                f"{hectares(e.value, total)} +/- {hectares(e.margin, total)}" for e in estimates
            ]
    if isinstance(result, ScenesResult):
        columns["Class"] = [area.name for area in next(iter(result.areas.values()))]
        for name, own in list(result.areas.items())[:_MOST_SCENES_LISTED]:
            columns[f"{name}, {'px' if own[0].hectares is None else 'ha'}"] = [
                hectares(area.size, sum(a.size for a in own)) for area in own
            ]
    if isinstance(result, ChipResult):
        columns["Class"], columns["Chips"] = list(result.counts), [f"{count:,}" for count in result.counts.values()]
    if isinstance(result, SegmentResult):
        columns["Scale"] = [f"{level.scale:g}" for level in result.levels]
        columns["Objects"] = [f"{level.objects:,}" for level in result.levels]
        columns["Mean size, pixels"] = [f"{level.mean_size:,.0f}" for level in result.levels]
    lines = []
    if isinstance(result, SelectResult):
        columns["Selector"] = [found.name for found in result.selectors]
        columns["Features"] = [str(found.count) for found in result.selectors]
        columns["Kappa"] = [f"{found.kappa:.3f}" for found in result.selectors]
        lines += [f"Kept: {', '.join(result.selectors[0].features)}", f"Classify with --method {result.recipe}"]
    if isinstance(result, StudyResult):
        variants = result.variants
        columns["Variant"], columns["Split"] = [own.name for own in variants], [own.split for own in variants]
        for title, figure in (("Macro F1", "macro_f1"), ("Overall", "overall_accuracy"), ("Kappa", "kappa")):
            columns[title] = [f"{own.mean(figure):.3f}" for own in variants]
        columns["Verdict"] = [own.verdict for own in variants]
        lines += [f"{name} did not run: {why}" for name, why in result.failures.items()]
        lines += [f"To use {result.best}:", result.command]
    if isinstance(result, TrainResult | AssessResult | ChipResult | ScenesResult) and (accuracy := result.accuracy):
        by_name = {entry.name: entry for entry in accuracy.classes}
        classes = [by_name[name] for name in columns.setdefault("Class", list(by_name))]
        columns["User's"] = [percent(entry.users_accuracy) for entry in classes]
        columns["Producer's"] = [percent(entry.producers_accuracy) for entry in classes]
        if accuracy.overall_accuracy is not None:
            ends = accuracy.intervals.get("overall_accuracy")
            lines.append(
                f"Overall accuracy {percent(accuracy.overall_accuracy)}"
                + (f" ({percent(ends[0])} to {percent(ends[1])})" if ends else "")
                + f", balanced {percent(accuracy.balanced_accuracy)}, macro F1 {accuracy.macro_f1:.2f}"
                + ("" if accuracy.kappa is None else f", kappa {accuracy.kappa:.2f}")
            )
        lines += filter(None, [accuracy.validation.description, accuracy.validation.caution])
    _print_table(list(columns), zip(*columns.values(), strict=True))
    _print(*lines, *(f"- {note}" for note in result.notes), "", f"Open {result.report}")


def _show_inspection(inspection: Inspection) -> None:
    _print(describe_grid(inspection.grid), inspection.grid.describe_extent())
    area, days = inspection.valid_hectares, inspection.dates
    _print(f"{inspection.valid_share:.0%} has data" + ("" if area is None else f": {hectares(area, area)} ha"))
    _print(f"{counted(len(days), 'date')}: {listing(days, 12)}" if days else "No dates")
    rows = [
        [
            band.name,
            f"{listing(band.files, 1)}, band {band.position}" if band.files else "filled in from other periods",
            f"{band.dark:.4g} to {band.bright:.4g}",
            ("reflectance" if band.is_reflectance else "decibels" if is_radar(band.name) else "plain values")
            + (f" (x {band.scale:.6g} {band.offset:+g})" if (band.scale, band.offset) != (1, 0) else ""),
        ]
        for band in inspection.bands
    ]
    if len(rows) > _MOST_BANDS_LISTED:
        rows[10:-10] = [[f"({len(rows) - 20} more)", "", "", ""]]
    _print_table(["Band", "From", "Usual range", "Read as"], rows, numeric=False)
    _print(f"Indices: {', '.join(inspection.indices) or 'none'}")
    if inspection.classes:
        counts = ([c.name, f"{c.fields:,}", f"{c.pixels:,}", f"{c.dropped_fields:,}"] for c in inspection.classes)
        _print_table(["Class", "Usable labels", "Pixels", "Dropped labels"], counts)
        _print(f"The default method would try {listing(inspection.members, 99)}.")
    _print(*(f"- {note}" for note in inspection.notes))
    if inspection.picture:
        _print("", f"Open {inspection.picture}")


def show_methods(methods: Sequence[MethodInfo]) -> None:
    for title, of_studies in (("Method", False), ("Study", True)):
        rows = ([own.name, own.description] for own in methods if own.is_study == of_studies)
        _print_table([title, "What it is"], rows, numeric=False)


def _console() -> Console:
    # Class and file names are the user's text, never Rich's markup.
    return Console(markup=False, highlight=False, emoji=False)


def _print(*lines: str) -> None:
    _console().print("\n".join(lines), soft_wrap=True)


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool = True) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if numeric and index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    _console().print(table)
