"""Reads tables as spreadsheets save them: points with their classes, and the user's legend."""

import csv
import io
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from PIL import ImageColor

from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.labels.legend import class_name
from cropmap.labels.vectors import MAX_SHAPES, Shapes
from cropmap.scene.bands import words_of
from cropmap.scene.grid import Grid

_DEGREES = {"lon", "long", "lng", "longitude"}, {"lat", "latitude"}
_PLANE = {"x", "easting", "east"}, {"y", "northing", "north"}
_MOST_ROWS_ABOVE_THE_HEADER = 30
_WGS84 = "EPSG:4326"
SKIP = "skip"


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, Array]
    lines: Sequence[int]

    def titled(self, words: Collection[str]) -> str | None:
        titles = [title for title in self.columns if _is_titled(title, words)]
        titles = [title for title in titles if title.casefold() in words] or titles
        if len(titles) > 1:
            raise CropmapError(f"The columns {listing(titles)} of {self.name} could mean the same. Rename all but one.")
        return titles[0] if titles else None

    def numbers(self, title: str) -> Array:
        """NaN for an empty cell."""
        numbers = np.full(len(self.lines), np.nan)
        for row, cell in enumerate(self.columns[title]):
            if re.fullmatch(
                r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]{1,2})?",
                cell := cell.replace("\u2212", "-"),
                re.IGNORECASE,
            ):
                numbers[row] = float(cell.replace(",", "."))
            elif cell:
                raise CropmapError(
                    f"Line {self.lines[row]} of {self.name} has '{cell[:40]}' as its {title}: not a plain number."
                )
        return numbers


def read_table(path: Path, encoding: str | None, is_header: Callable[[list[str]], bool], needed: str) -> Table:
    try:
        text = path.read_text(encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise CropmapError(
            f"{path.name} is not {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or give --encoding."
        ) from error
    try:
        for delimiter in ";\t,":
            rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for header in rows:
                if is_header(header := [title.strip() for title in header]):
                    return _table(path.name, header, [(rows.line_num, row) for row in rows if "".join(row).strip()])
                if rows.line_num > _MOST_ROWS_ABOVE_THE_HEADER:
                    break
    except csv.Error as error:
        raise CropmapError(f"{path.name} cannot be read as a table: {error}.") from error
    raise CropmapError(f"{path.name} has no row of headings with {needed}.")


def _table(name: str, header: list[str], rows: list[tuple[int, list[str]]]) -> Table:
    titles = [title for title in header if title]
    if repeated := {title for title in titles if [own.casefold() for own in titles].count(title.casefold()) > 1}:
        raise CropmapError(
            f"{name} has several columns called {listing(sorted(repeated))}. Rename or remove all but one."
        )
    rows = [(line, row) for line, row in rows if [cell.strip() for cell in row] != header]
    if not 0 < len(rows) <= MAX_SHAPES:
        raise CropmapError(f"{name} must have between 1 and {MAX_SHAPES:,} rows below its headings.")
    for line, row in rows:
        if "".join(row[len(header) :]).strip() or any(
            "\n" in cell and cell.count(",") + cell.count(";") > 3 for cell in row
        ):
            raise CropmapError(
                f"Line {line} of {name} does not fit its {len(header)} headings. Is a quote left open, or is a comma "
                "both the decimal mark and the separator?"
            )
    cells = np.array([[cell.strip() for cell in (row + [""] * len(header))[: len(header)]] for _, row in rows], object)
    return Table(name, {title: cells[:, n] for n, title in enumerate(header) if title}, [line for line, _ in rows])


def _is_titled(title: str, words: Collection[str]) -> bool:
    """As in Lon, longitude (deg), POINT_X or x_coord."""
    return len(own := words_of(title)) <= 3 and not set(own).isdisjoint(words)


def read_points(path: Path, encoding: str | None, grid: Grid) -> Shapes:
    """Longitude and latitude are WGS 84. So are x and y if that puts them on the image; else they are the image's."""

    def is_header(titles: list[str]) -> bool:
        places = [
            [{n for n, title in enumerate(titles) if _is_titled(title, axis)} for axis in pair]
            for pair in (_DEGREES, _PLANE)
        ]
        return len(titles) > 2 and any(x - y and y - x for x, y in places)

    table = read_table(path, encoding, is_header, "longitude and latitude, or x and y, and a class")
    in_degrees, on_plane = ([title for axis in pair if (title := table.titled(axis))] for pair in (_DEGREES, _PLANE))
    x, y = map(table.numbers, in_degrees if len(in_degrees) == 2 else on_plane)
    points = np.where(np.isnan(x) | np.isnan(y), np.array(None), shapely.points(x, y))
    columns = {title: cells for title, cells in table.columns.items() if title not in (*in_degrees, *on_plane)}
    as_degrees = Shapes(path.name, points, columns, _WGS84, types=dict.fromkeys(columns, "object"))
    if len(in_degrees) == 2 and not grid.crs:
        raise CropmapError(f"{path.name} has longitude and latitude, but the image is not georeferenced.")
    if len(in_degrees) == 2 or (grid.crs and shapely.intersects(as_degrees.in_pixels(grid), grid.outline).any()):
        return as_degrees
    return replace(as_degrees, crs=grid.crs)


@dataclass(frozen=True)
class Renaming:
    """The user's legend. Its keys are folded to lower case."""

    names: dict[str, str]
    colours: dict[str, str]
    numbers: dict[str, int]

    def of(self, name: str) -> str:
        """Empty for a class to leave out."""
        new = self.names.get(name.casefold(), name)
        return "" if new.casefold() == SKIP and name.casefold() in self.names else new


def read_legend(path: Path, encoding: str | None) -> Renaming:
    if not path.is_file():
        raise CropmapError(f"The file {path} does not exist. Check its name and folder.")

    def is_header(titles: list[str]) -> bool:
        folded = {title.casefold() for title in titles}
        return "class" in folded and bool(folded & {"name", "colour", "color", "value"})

    table = read_table(path, encoding, is_header, "class, and name, colour or value")
    columns = {title.casefold().replace("color", "colour"): cells for title, cells in table.columns.items()}
    found: tuple[dict[str, str], dict[str, str], dict[str, str]] = {}, {}, {}
    for row, line in enumerate(table.lines):
        old, new, colour, value = (
            class_name(columns[key][row]) if key in columns else "" for key in ("class", "name", "colour", "value")
        )
        try:
            colour = (
                colour
                and "#"
                + bytes(ImageColor.getrgb("#" * bool(re.fullmatch(r"[0-9a-fA-F]{6}", colour)) + colour)[:3]).hex()
            )
            value = re.sub(r"[.,]0+$", "", value)
            if not old or (value and not (value.isdecimal() and 1 <= int(value) <= 65535)):
                raise ValueError("it needs a class, and a value must be a whole number from 1 to 65535")
            for known, key, given in zip(
                found, (old, new or old, new or old), (new or old, colour, value), strict=True
            ):
                if given and key.casefold() != SKIP and known.setdefault(key.casefold(), given) != given:
                    raise ValueError(f"an earlier line says otherwise about '{key}'")
        except ValueError as error:
            raise CropmapError(f"Line {line} of {path.name} cannot be used: {error}.") from error
    numbers = {name: int(value) for name, value in found[2].items()}
    if len(set(numbers.values())) < len(numbers):
        raise CropmapError(f"{path.name} gives one value to several classes. To merge them, give them the same name.")
    return Renaming(found[0], found[1], numbers)
