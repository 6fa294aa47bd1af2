"""Area per class, and the table that holds it."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.scene.grid import Grid, Window


@dataclass(frozen=True)
class ClassArea:
    value: int
    name: str
    pixels: int
    hectares: float | None
    """None without georeferencing."""


def tally(grid: Grid, tile: Window, valid: Array, classes: Array, count: int) -> Array:
    """Pixels and square metres of each class, given the classes of a tile's valid pixels."""
    ground = np.bincount(classes, grid.pixel_areas(tile)[valid], count) if grid.crs else np.zeros(count)
    return np.array([np.bincount(classes, minlength=count), ground])


def write_areas(areas: Sequence[ClassArea], path: Path) -> None:
    # Excel reads UTF-8 only when it starts with a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(["value", "class", "pixels", "hectares"])
        for area in areas:
            hectares = "" if area.hectares is None else np.format_float_positional(area.hectares, 8, trim="-")
            table.writerow([area.value, as_spreadsheet_text(area.name), area.pixels, hectares])


def as_spreadsheet_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name such as =1+1 as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+", text) else text
