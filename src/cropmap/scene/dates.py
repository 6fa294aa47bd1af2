"""Dates in file names, and the range that a user asks for."""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

from cropmap.errors import CropmapError

_DATE = re.compile(r"(?<!\d)((?:19[7-9]|20\d)\d)([-_.]?)(\d\d)\2(\d\d)(?:\d{6})?(?!\d)")
_MONTH = re.compile(r"(?<!\d)(20\d\d)[-_](0[1-9]|1[0-2])(?![-_.]?\d)")
_OLD_LANDSAT = re.compile(r"L[CEOTM]\d{7}(\d{4})(\d{3})[A-Z]{3}")
_TYPED = re.compile(r"(\d{4})(?:-?(\d\d?)(?:-?(\d\d?))?)?")


def date_in(name: str) -> date | None:
    """The first date in a name: a product's is that of sensing, and later ones are of processing."""
    if found := _OLD_LANDSAT.match(name):
        return date(int(found[1]), 1, 1) + timedelta(int(found[2]) - 1)
    for year, _, month, day in _DATE.findall(name):
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    month = _MONTH.search(name)
    return date(int(month[1]), int(month[2]), 15) if month else None


@dataclass(frozen=True)
class DateRange:
    first: date
    last: date

    @classmethod
    def parse(cls, text: str) -> "DateRange":
        """Both ends count. Each is a day, a month or a year, or is left open."""
        ends = [end.strip(" .") for end in text.split("/")]
        with suppress(ValueError):
            parsed = cls(_span(ends[0])[0] if ends[0] else date.min, _span(ends[-1])[1] if ends[-1] else date.max)
            if len(ends) <= 2 and parsed.first <= parsed.last:
                return parsed
        raise CropmapError(
            f"--dates {text} is not a range from an earlier to a later date, like 2026-04-01/2026-10-31."
        )

    def __contains__(self, day: date) -> bool:
        return self.first <= day <= self.last


def month_of(day: date) -> tuple[date, date]:
    return day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1])


def _span(text: str) -> tuple[date, date]:
    if not (found := _TYPED.fullmatch(text)):
        raise ValueError(text)
    year, month, day = found.groups()
    first = date(int(year), int(month or 1), int(day or 1))
    return (first, first) if day else month_of(first) if month else (first, first.replace(month=12, day=31))
