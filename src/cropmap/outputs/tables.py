"""The CSV tables and accuracy.json."""

import csv
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cropmap.errors import respelling
from cropmap.model.areas import ClassArea
from cropmap.validation.metrics import Accuracy

AREA_HEADINGS = ("value", "class", "pixels", "hectares")


def write_table(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Excel reads UTF-8 only when it starts with a byte order mark.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(itertools.chain([headings], rows))


def as_spreadsheet_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name such as =1+1 as a formula."""
    is_formula = text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+", text)
    return f"'{text}" if is_formula else text


def write_areas(path: Path, areas: Sequence[ClassArea]) -> None:
    headings = list(AREA_HEADINGS)
    if areas[0].estimate:
        unit = "pixels" if areas[0].hectares is None else "hectares"
        headings += [f"{figure}_{unit}" for figure in ("estimated", "margin", "low", "high")]
    write_table(path, headings, area_rows(areas))


def area_rows(areas: Sequence[ClassArea]) -> list[list[object]]:
    total = sum(area.size for area in areas)
    rows: list[list[object]] = []
    for area in areas:
        amounts = [area.hectares]
        if area.estimate:
            amounts += [area.estimate.value, area.estimate.margin, *area.estimate.within(0, total)]
        figures = ["" if amount is None else np.format_float_positional(amount, 8, trim="-") for amount in amounts]
        rows.append([area.value, as_spreadsheet_text(area.name), area.pixels, *figures])
    return rows


def write_accuracy(path: Path, accuracy: Accuracy) -> None:
    description = respelling.get()(accuracy.validation.description)
    validation = accuracy.validation.model_copy(update={"description": description})
    path.write_text(accuracy.model_copy(update={"validation": validation}).model_dump_json(indent=1), "utf-8")
