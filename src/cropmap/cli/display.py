"""Prints each command's result."""

from collections.abc import Iterable, Sequence
from functools import singledispatch

from rich import box
from rich.console import Console
from rich.table import Table

from cropmap.cli.spelling import with_flags
from cropmap.errors import counted, listing
from cropmap.library import results
from cropmap.model.areas import ClassArea
from cropmap.scene.bands import is_radar
from cropmap.scene.display import describe_grid
from cropmap.validation.metrics import Accuracy
from cropmap.validation.wording import hectares, percent

# Of more bands than this, only so many at each end are listed.
_MOST_BANDS_LISTED = 24
_BANDS_AT_EACH_END = 10
_MOST_SCENES_LISTED = 6

Columns = dict[str, list[str]]


@singledispatch
def show(result: object) -> None:
    raise NotImplementedError(type(result))


@show.register
def _show_training(result: results.TrainResult) -> None:
    _show_run(result, {}, accuracy=result.accuracy)


@show.register
def _show_map(result: results.PredictResult) -> None:
    _show_run(result, _area_columns(result.areas))


@show.register
def _show_tested_map(result: results.ClassifyResult | results.AssessResult) -> None:
    _show_run(result, _area_columns(result.areas), accuracy=result.accuracy)


@show.register
def _show_scenes(result: results.ScenesResult) -> None:
    columns = {}
    for name, areas in list(result.areas.items())[:_MOST_SCENES_LISTED]:
        unit = "px" if areas[0].hectares is None else "ha"
        total = sum(area.size for area in areas)
        columns["Class"] = [area.name for area in areas]
        columns[f"{name}, {unit}"] = [hectares(area.size, total) for area in areas]
    _show_run(result, columns, accuracy=result.accuracy)


@show.register
def _show_chips(result: results.ChipResult) -> None:
    columns = {"Class": list(result.counts), "Chips": [f"{count:,}" for count in result.counts.values()]}
    _show_run(result, columns, accuracy=result.accuracy)


@show.register
def _show_segments(result: results.SegmentResult) -> None:
    columns = {
        "Scale": [f"{level.scale:g}" for level in result.levels],
        "Objects": [f"{level.objects:,}" for level in result.levels],
        "Mean size, pixels": [f"{level.mean_size:,.0f}" for level in result.levels],
    }
    _show_run(result, columns)


@show.register
def _show_selection(result: results.SelectResult) -> None:
    columns = {
        "Selector": [selector.name for selector in result.selectors],
        "Features": [str(selector.count) for selector in result.selectors],
        "Kappa": [f"{selector.kappa:.3f}" for selector in result.selectors],
    }
    lines = [f"Kept: {', '.join(result.selectors[0].features)}", f"Classify with --method {result.recipe}"]
    _show_run(result, columns, lines)


@show.register
def _show_study(result: results.StudyResult) -> None:
    variants = result.variants
    columns = {"Variant": [variant.name for variant in variants], "Split": [str(variant.split) for variant in variants]}
    for title, figure in (("Macro F1", "macro_f1"), ("Overall", "overall_accuracy"), ("Kappa", "kappa")):
        columns[title] = [f"{variant.mean(figure):.3f}" for variant in variants]
    columns["Verdict"] = [variant.verdict for variant in variants]
    failures = [f"{name} did not run: {reason}" for name, reason in result.failures.items()]
    _show_run(result, columns, [*failures, f"To use {result.best}:", result.command])


@show.register
def _show_stack(result: results.StackResult) -> None:
    _print(f"{counted(len(result.bands), 'band')}: {listing(result.bands, 40)}")
    _print(*_bullets(result.notes), "", f"Wrote {result.path}: {describe_grid(result.grid)}")


@show.register
def _show_search(result: results.SearchResult) -> None:
    rows = [
        [item.path.stem, item.day, "" if item.cloud_cover is None else f"{item.cloud_cover:.0f}%"]
        for item in result.items
    ]
    _print_table(["Item", "Date", "Cloud"], rows)
    _print(f"Saved {counted(len(result.items), 'item')}. Give {result.folder} as the image, with the same --boundary.")


@show.register
def _show_sample(result: results.SampleResult) -> None:
    rows = [[stratum.name, percent(stratum.share), f"{stratum.points:,}"] for stratum in result.strata]
    _print_table(["Mapped as", "Share", "Points"], rows)
    _print(f"Fill in the class of each point in {result.path}, then give that file to `cropmap assess` as --labels.")


@show.register
def _show_inspection(inspection: results.Inspection) -> None:
    _print(describe_grid(inspection.grid), inspection.grid.describe_extent())
    area = inspection.valid_hectares
    days = inspection.dates
    _print(f"{inspection.valid_share:.0%} has data" + ("" if area is None else f": {hectares(area, area)} ha"))
    _print(f"{counted(len(days), 'date')}: {listing(days, 12)}" if days else "No dates")
    rows = [_band_row(band) for band in inspection.bands]
    if len(rows) > _MOST_BANDS_LISTED:
        left_out = len(rows) - 2 * _BANDS_AT_EACH_END
        rows[_BANDS_AT_EACH_END:-_BANDS_AT_EACH_END] = [[f"({left_out} more)", "", "", ""]]
    _print_table(["Band", "From", "Usual range", "Read as"], rows, numeric=False)
    _print(f"Indices: {', '.join(inspection.indices) or 'none'}")
    if inspection.classes:
        rows = [
            [count.name, f"{count.fields:,}", f"{count.pixels:,}", f"{count.dropped_fields:,}"]
            for count in inspection.classes
        ]
        _print_table(["Class", "Usable labels", "Pixels", "Dropped labels"], rows)
        _print(f"The default method would try {listing(inspection.members, 99)}.")
    _print(*_bullets(inspection.notes))
    if inspection.picture:
        _print("", f"Open {inspection.picture}")


def show_methods(methods: Sequence[results.MethodInfo]) -> None:
    for title, of_studies in (("Method", False), ("Study", True)):
        rows = [[method.name, method.description] for method in methods if method.is_study == of_studies]
        _print_table([title, "What it is"], rows, numeric=False)


def _show_run(
    result: results.RunResult, columns: Columns, lines: Sequence[str] = (), accuracy: Accuracy | None = None
) -> None:
    if accuracy:
        by_name = {measured.name: measured for measured in accuracy.classes}
        names = columns.setdefault("Class", list(by_name))
        columns["User's"] = [percent(by_name[name].users_accuracy) for name in names]
        columns["Producer's"] = [percent(by_name[name].producers_accuracy) for name in names]
        sentences = _headline(accuracy), accuracy.validation.description, accuracy.validation.caution
        lines = [*lines, *filter(None, sentences)]
    _print_table(list(columns), zip(*columns.values(), strict=True))
    _print(*lines, *_bullets(result.notes), "", f"Open {result.report}")


def _area_columns(areas: Sequence[ClassArea]) -> Columns:
    total = sum(area.size for area in areas)
    columns = {"Class": [area.name for area in areas]}
    if areas[0].hectares is None:
        columns["Pixels"] = [f"{area.pixels:,}" for area in areas]
    else:
        columns["Hectares"] = [hectares(area.size, total) for area in areas]
    columns["Share"] = [percent(area.size / total) for area in areas]
    estimates = [area.estimate for area in areas if area.estimate]
    if estimates:
        columns["Estimated, 95%"] = [
            f"{hectares(estimate.value, total)} +/- {hectares(estimate.margin, total)}" for estimate in estimates
        ]
    return columns


def _headline(accuracy: Accuracy) -> str:
    if accuracy.overall_accuracy is None:
        return ""
    line = f"Overall accuracy {percent(accuracy.overall_accuracy)}"
    if interval := accuracy.intervals.get("overall_accuracy"):
        line += f" ({percent(interval[0])} to {percent(interval[1])})"
    line += f", balanced {percent(accuracy.balanced_accuracy)}, macro F1 {accuracy.macro_f1:.2f}"
    if accuracy.kappa is not None:
        line += f", kappa {accuracy.kappa:.2f}"
    return line


def _band_row(band: results.BandInfo) -> list[str]:
    source = f"{listing(band.files, 1)}, band {band.position}" if band.files else "filled in from other periods"
    read_as = "decibels" if is_radar(band.name) else "plain values"
    if band.is_reflectance:
        read_as = "reflectance"
    if (band.scale, band.offset) != (1, 0):
        read_as += f" (x {band.scale:.6g} {band.offset:+g})"
    return [band.name, source, f"{band.dark:.4g} to {band.bright:.4g}", read_as]


def _bullets(notes: Iterable[str]) -> list[str]:
    return [f"- {note}" for note in notes]


def _console() -> Console:
    # Class and file names are the user's text, never Rich's markup.
    return Console(markup=False, highlight=False, emoji=False)


def _print(*lines: str) -> None:
    _console().print(with_flags("\n".join(lines)), soft_wrap=True)


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool = True) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if numeric and index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    _console().print(table)
