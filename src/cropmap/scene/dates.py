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
    if landsat := _OLD_LANDSAT.match(name):
        year, day_of_year = landsat.groups()
        return date(int(year), 1, 1) + timedelta(int(day_of_year) - 1)
    for year, _, month, day in _DATE.findall(name):
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    if only_month := _MONTH.search(name):
        year, month = only_month.groups()
        return date(int(year), int(month), 15)
    return None


@dataclass(frozen=True)
class DateRange:
    first: date
    last: date

    @classmethod
    def parse(cls, text: str) -> "DateRange":
        """Both ends count. Each is a day, a month or a year, or is left open."""
        ends = [end.strip(" .") for end in text.split("/")]
        with suppress(ValueError):
            first = _span(ends[0])[0] if ends[0] else date.min
            last = _span(ends[-1])[1] if ends[-1] else date.max
            if len(ends) <= 2 and first <= last:
                return cls(first, last)
        raise CropmapError(
            f'`dates="{text}"` is not a range from an earlier to a later date, like 2026-04-01/2026-10-31.'
        )

    def __contains__(self, day: date) -> bool:
        return self.first <= day <= self.last


def month_of(day: date) -> tuple[date, date]:
    """The first and the last day of this day's month."""
    _, length = calendar.monthrange(day.year, day.month)
    return day.replace(day=1), day.replace(day=length)


def _span(text: str) -> tuple[date, date]:
    """The first and the last day of a year, a month or a day."""
    typed = _TYPED.fullmatch(text)
    if not typed:
        raise ValueError(text)
    year, month, day = typed.groups()
    first = date(int(year), int(month or 1), int(day or 1))
    if day:
        return first, first
    if month:
        return month_of(first)
    return first, first.replace(month=12, day=31)
