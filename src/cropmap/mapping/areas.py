"""Area per class, and the table that holds it."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.scene.grid import Grid, Window
from cropmap.validation.areas import Estimate

AREA_HEADINGS = ("value", "class", "pixels", "hectares")


@dataclass(frozen=True)
class ClassArea:
    value: int | None
    name: str
    pixels: int
    hectares: float | None
    """None without georeferencing."""
    estimate: Estimate | None = None
    """Of the true area, from a random sample."""

    @property
    def size(self) -> float:
        return self.pixels if self.hectares is None else self.hectares


def tally(grid: Grid, tile: Window, valid: Array, classes: Array, count: int) -> Array:
    """Pixels and square metres of each class, given the classes of a tile's valid pixels."""
    ground = np.bincount(classes, grid.pixel_areas(tile)[valid], count) if grid.crs else np.zeros(count)
    return np.array([np.bincount(classes, minlength=count), ground])


def write_areas(areas: Sequence[ClassArea], path: Path) -> None:
    unit = "pixels" if areas[0].hectares is None else "hectares"
    estimates = [f"{what}_{unit}" for what in ("estimated", "margin", "low", "high") if areas[0].estimate]
    write_table(path, [*AREA_HEADINGS, *estimates], area_rows(areas))


def area_rows(areas: Sequence[ClassArea]) -> Iterator[list[object]]:
    total = sum(area.size for area in areas)
    for area in areas:
        own = area.estimate
        amounts = [area.hectares, *((own.value, own.margin, *own.within(0, total)) if own else ())]
        figures = ["" if amount is None else np.format_float_positional(amount, 8, trim="-") for amount in amounts]
        yield [area.value, as_spreadsheet_text(area.name), area.pixels, *figures]


def write_table(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Excel reads UTF-8 only when it starts with a byte order mark.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(itertools.chain([headings], rows))


def as_spreadsheet_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name such as =1+1 as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+", text) else text
