"""Reads tables as spreadsheets save them: labels with their places, and the user's legend."""

import csv
import io
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from PIL import ImageColor

from cropmap.addresses import is_path
from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.labels.legend import LARGEST_VALUE, class_name, hex_colour
from cropmap.labels.options import LegendSource
from cropmap.labels.vectors import MAX_SHAPES, Shapes
from cropmap.scene.bands import words_of
from cropmap.scene.grid import Grid

# The words that head the columns of the two axes.
_DEGREES = {"lon", "long", "lng", "longitude"}, {"lat", "latitude"}
_PLANE = {"x", "easting", "east"}, {"y", "northing", "north"}
# As QGIS, GeoPandas, PostGIS and Earth Engine head a column of shapes.
_SHAPE_TITLES = ("wkt", "wkt_geom", "geometry", "geom", "the_geom", ".geo")
# Spreadsheets often start with a title and notes.
_MOST_ROWS_ABOVE_THE_HEADER = 30
# With a point or a comma as the decimal mark.
_PLAIN_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]{1,2})?", re.IGNORECASE)
_WGS84 = "EPSG:4326"
SKIP = "skip"


@dataclass(frozen=True)
class Table:
    """The cells of a text table, by the titles of their columns."""

    name: str
    columns: dict[str, Array]
    lines: Sequence[int]
    """Each row's line in the file."""

    def titled(self, words: Collection[str]) -> str | None:
        """The column whose title has one of these words. A title that is only that word comes first."""
        titles = [title for title in self.columns if _is_titled(title, words)]
        titles = [title for title in titles if title.casefold() in words] or titles
        if len(titles) > 1:
            raise CropmapError(f"The columns {listing(titles)} of {self.name} could mean the same. Rename all but one.")
        return titles[0] if titles else None

    def numbers(self, title: str) -> Array:
        """A column as numbers, with NaN for an empty cell."""
        numbers = np.full(len(self.lines), np.nan)
        for row, cell in enumerate(self.columns[title]):
            cell = cell.replace("\u2212", "-")
            if _PLAIN_NUMBER.fullmatch(cell):
                numbers[row] = float(cell.replace(",", "."))
            elif cell:
                raise CropmapError(
                    f"Line {self.lines[row]} of {self.name} has '{cell[:40]}' as its {title}: not a plain number."
                )
        return numbers

    def geometries(self, title: str) -> Array:
        """A column of WKT or GeoJSON as shapes, with None for an empty cell."""
        cells = self.columns[title]
        is_json = np.array([cell.startswith("{") for cell in cells])
        geometries = np.full(len(cells), None)
        geometries[is_json] = shapely.from_geojson(cells[is_json], on_invalid="ignore")
        geometries[~is_json] = shapely.from_wkt(cells[~is_json], on_invalid="ignore")
        is_broken = shapely.is_missing(geometries) & (cells != "")
        if is_broken.any():
            row = int(is_broken.argmax())
            raise CropmapError(
                f"Line {self.lines[row]} of {self.name} has '{cells[row][:40]}' as its {title}: not a whole shape in "
                "WKT or GeoJSON. A spreadsheet cuts long cells short, so export the labels again as a GeoPackage."
            )
        return shapely.force_2d(geometries)


def read_table(path: Path, encoding: str | None, is_header: Callable[[list[str]], bool], needed: str) -> Table:
    """Read the rows below the first that passes `is_header`. `needed` describes that row, for the error."""
    try:
        text = path.read_text(encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise CropmapError(
            f"{path.name} is not {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or give `encoding=`."
        ) from error
    # A polygon's cell can be far longer than the module allows by default.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    try:
        for delimiter in ";\t,":
            rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for cells in rows:
                header = [title.strip() for title in cells]
                if is_header(header):
                    filled_rows = [(rows.line_num, row) for row in rows if "".join(row).strip()]
                    return _table(path.name, header, dict(filled_rows))
                if rows.line_num > _MOST_ROWS_ABOVE_THE_HEADER:
                    break
    except csv.Error as error:
        raise CropmapError(f"{path.name} cannot be read as a table: {error}.") from error
    raise CropmapError(f"{path.name} has no row of headings with {needed}.")


def _table(name: str, header: list[str], rows_by_line: dict[int, list[str]]) -> Table:
    folded_titles = [title.casefold() for title in header]
    repeated = {title for title in header if title and folded_titles.count(title.casefold()) > 1}
    if repeated:
        raise CropmapError(
            f"{name} has several columns called {listing(sorted(repeated))}. Rename or remove all but one."
        )
    # Tables that were pasted together repeat their headings.
    rows_by_line = {line: row for line, row in rows_by_line.items() if [cell.strip() for cell in row] != header}
    if not 0 < len(rows_by_line) <= MAX_SHAPES:
        raise CropmapError(f"{name} must have between 1 and {MAX_SHAPES:,} rows below its headings.")

    cells = np.full((len(rows_by_line), len(header)), "", object)
    for position, (line, row) in enumerate(rows_by_line.items()):
        has_extra_cells = "".join(row[len(header) :]).strip()
        swallowed_rows = any("\n" in cell and cell.count(",") + cell.count(";") > 3 for cell in row)
        if has_extra_cells or swallowed_rows:
            raise CropmapError(
                f"Line {line} of {name} does not fit its {len(header)} headings. Is a quote left open, or is a comma "
                "both the decimal mark and the separator?"
            )
        cells[position, : len(row)] = [cell.strip() for cell in row[: len(header)]]
    columns = {title: cells[:, position] for position, title in enumerate(header) if title}
    return Table(name, columns, list(rows_by_line))


def _is_titled(title: str, words: Collection[str]) -> bool:
    """Whether a short title has one of the words, as in Lon, longitude (deg), POINT_X or x_coord."""
    title_words = words_of(title)
    return len(title_words) <= 3 and not set(title_words).isdisjoint(words)


def read_label_table(path: Path, encoding: str | None, grid: Grid) -> Shapes:
    """Points from columns of coordinates, or where there are none, shapes from a column of those."""
    needed = "a class and either longitude and latitude, x and y, or a geometry"
    table = read_table(path, encoding, _is_header_of_labels, needed)
    if _has_coordinates(list(table.columns)):
        return _points(table, grid)
    shape_title = next(title for title in table.columns if title.casefold() in _SHAPE_TITLES)
    columns = {title: cells for title, cells in table.columns.items() if title != shape_title}
    shapes = Shapes(table.name, table.geometries(shape_title), columns, _WGS84, types=dict.fromkeys(columns, "object"))
    return _in_degrees_or_the_images_system(shapes, grid)


def _in_degrees_or_the_images_system(as_degrees: Shapes, grid: Grid) -> Shapes:
    """WGS 84 if that puts the shapes on the image."""
    is_on_the_globe = grid.crs and pyproj.CRS(grid.crs).geodetic_crs
    if is_on_the_globe and shapely.intersects(as_degrees.in_pixels(grid), grid.outline).any():
        return as_degrees
    return replace(as_degrees, crs=grid.crs)


def _points(table: Table, grid: Grid) -> Shapes:
    degree_titles = [title for title in map(table.titled, _DEGREES) if title]
    plane_titles = [title for title in map(table.titled, _PLANE) if title]
    has_degrees = len(degree_titles) == 2
    x, y = map(table.numbers, degree_titles if has_degrees else plane_titles)
    points = np.where(np.isnan(x) | np.isnan(y), np.array(None), shapely.points(x, y))
    columns = {title: cells for title, cells in table.columns.items() if title not in (*degree_titles, *plane_titles)}

    as_degrees = Shapes(table.name, points, columns, crs=_WGS84, types=dict.fromkeys(columns, "object"))
    if has_degrees:
        if not grid.crs:
            raise CropmapError(f"{table.name} has longitude and latitude, but the image is not georeferenced.")
        return as_degrees
    return _in_degrees_or_the_images_system(as_degrees, grid)


def _is_header_of_labels(titles: list[str]) -> bool:
    """Whether the row has columns that place a label, and at least one more."""
    if _has_coordinates(titles):
        return len(titles) > 2
    return len(titles) > 1 and any(title.casefold() in _SHAPE_TITLES for title in titles)


def _has_coordinates(titles: list[str]) -> bool:
    """Whether each axis has a column of its own."""
    for x_words, y_words in (_DEGREES, _PLANE):
        x_titles = {title for title in titles if _is_titled(title, x_words)}
        y_titles = {title for title in titles if _is_titled(title, y_words)}
        if x_titles - y_titles and y_titles - x_titles:
            return True
    return False


@dataclass(frozen=True)
class Renaming:
    """The user's legend. Its keys are folded to lower case."""

    names: dict[str, str]
    """The new names, by the old ones."""
    colours: dict[str, str]
    """By the new names."""
    numbers: dict[str, int]
    """Raster values, by the new names."""

    def of(self, name: str) -> str:
        """A class's new name, which is empty for a class to leave out."""
        new_name = self.names.get(name.casefold())
        if new_name is None:
            return name
        return "" if new_name.casefold() == SKIP else new_name


def read_legend(source: LegendSource, encoding: str | None = None) -> Renaming:
    """Read a table with the columns class, name, colour and value, or a dictionary of new names."""
    if isinstance(source, Mapping):
        return _legend_from_dictionary(source)
    if is_path(source):
        return _legend_from_file(Path(source), encoding)
    raise CropmapError(f"`legend=` takes the path of a table or a dictionary, not {type(source).__name__}.")


def _legend_from_dictionary(entries: Mapping[object, object]) -> Renaming:
    renaming = Renaming(names={}, colours={}, numbers={})
    for old_name, meaning in entries.items():
        try:
            if not _is_class_name(old_name):
                raise ValueError("a class must be a text or a number")
            new_name, colour = _name_and_colour(meaning)
            _add_class(renaming, class_name(old_name), new_name, colour)
        except ValueError as error:
            raise CropmapError(f"The entry {old_name!r}: {meaning!r} of `legend=` cannot be used: {error}.") from error
    return renaming


def _name_and_colour(meaning: object) -> tuple[str, str]:
    match meaning:
        case None:
            return SKIP, ""
        case [name, str() as colour] if _is_class_name(name):
            return class_name(name), colour.strip()
        case str() as colour if re.fullmatch("#[0-9a-fA-F]{6}", colour):
            return "", colour
        case name if _is_class_name(name):
            return class_name(name), ""
    raise ValueError('give a new name, a colour, a pair such as ("maize", "#f2c230"), or None to skip the class')


def _is_class_name(value: object) -> bool:
    return isinstance(value, str | int | float | np.number) and bool(class_name(value))


def _legend_from_file(path: Path, encoding: str | None) -> Renaming:
    if not path.is_file():
        raise CropmapError(f"The file {path} does not exist. Check its name and folder.")
    table = read_table(path, encoding, _is_header_of_legend, needed="class, and name, colour or value")
    columns = {title.casefold().replace("color", "colour"): cells for title, cells in table.columns.items()}
    renaming = Renaming(names={}, colours={}, numbers={})
    for row, line in enumerate(table.lines):
        cells = {title: class_name(column[row]) for title, column in columns.items()}
        try:
            _add_class(
                renaming,
                old_name=cells["class"],
                new_name=cells.get("name", ""),
                colour=cells.get("colour", ""),
                value=cells.get("value", ""),
            )
        except ValueError as error:
            raise CropmapError(f"Line {line} of {path.name} cannot be used: {error}.") from error
    if len(set(renaming.numbers.values())) < len(renaming.numbers):
        raise CropmapError(f"{path.name} gives one value to several classes. To merge them, give them the same name.")
    return renaming


def _is_header_of_legend(titles: list[str]) -> bool:
    folded = {title.casefold() for title in titles}
    return "class" in folded and bool(folded & {"name", "colour", "color", "value"})


def _add_class(renaming: Renaming, old_name: str, new_name: str, colour: str, value: str = "") -> None:
    """Add one row of a legend, in which an empty text changes nothing. Raises ValueError for a bad row."""
    if colour:
        colour = _parsed_colour(colour)
    if not old_name or (value and not (value.isdecimal() and 1 <= int(value) <= LARGEST_VALUE)):
        raise ValueError(f"it needs a class, and a value must be a whole number from 1 to {LARGEST_VALUE}")
    new_name = new_name or old_name
    _record(renaming.names, old_name, new_name)
    if colour:
        _record(renaming.colours, new_name, colour)
    if value:
        _record(renaming.numbers, new_name, int(value))


def _record(by_name: dict[str, Any], name: str, value: object) -> None:
    if name.casefold() != SKIP and by_name.setdefault(name.casefold(), value) != value:
        raise ValueError(f"an earlier one says otherwise about '{name}'")


def _parsed_colour(text: str) -> str:
    """From a colour's name, or its hexadecimal digits with or without the #, to #rrggbb."""
    if re.fullmatch(r"[0-9a-fA-F]{6}", text):
        text = f"#{text}"
    return hex_colour(ImageColor.getrgb(text)[:3])
