"""The periods into which dated images are composited, and how another year's images are matched to them."""

import itertools
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

from pydantic import BaseModel, Field

from cropmap.errors import CropmapError, listing
from cropmap.scene.dates import month_of

COMPOSITES = ("median", "monthly", "dates")
MAX_PERIODS = 120
# With more dates than this, the default is a median for each month.
_MOST_SEPARATE_DATES = 6
# How far from a training date another year's image may be to stand in for it.
_REACH = timedelta(20)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Period(BaseModel, frozen=True):
    """A span of days whose images become one value."""

    name: str
    """Empty where a band has only this one."""
    first: date
    last: date
    centre: date

    def holds(self, day: date) -> bool:
        return self.first <= day <= self.last


class Season(BaseModel):
    """How the dates of a scene are grouped."""

    composite: str
    periods: dict[str, tuple[Period, ...]] = Field(min_length=1)
    """For each band that has dates."""

    @classmethod
    def plan(cls, dates: Mapping[str, Sequence[date]], composite: str | None) -> "Season":
        """By default a few dates stay apart, and more are composited by month."""
        if not composite:
            most_dates = max(len(set(days)) for days in dates.values())
            composite = "dates" if most_dates <= _MOST_SEPARATE_DATES else "monthly"
        start = min(min(days) for days in dates.values())
        periods = {band: _periods(sorted(set(days)), composite, start) for band, days in dates.items()}
        most_periods = max(map(len, periods.values()))
        if most_periods > MAX_PERIODS:
            raise CropmapError(
                f"The images give {most_periods} periods; the limit is {MAX_PERIODS}. Choose a season with `dates=`."
            )
        return cls(composite=composite, periods=periods)

    @property
    def named_periods(self) -> list[Period]:
        by_name = {period.name: period for periods in self.periods.values() for period in periods if period.name}
        return sorted(by_name.values(), key=lambda period: period.centre)

    def moved_to(self, dates: Mapping[str, Sequence[date]]) -> "Season":
        """The same periods in the year of these dates, which must cover them."""
        wanted = {band: periods for band, periods in self.periods.items() if band in dates}
        if not wanted:
            return self
        days = sorted({day for band in wanted for day in dates[band]})
        start = min(periods[0].first for periods in wanted.values())
        covered = []
        gaps_by_year = []
        for years in range(days[0].year - start.year - 2, days[-1].year - start.year + 2):
            moved = {band: tuple(_moved(period, years) for period in periods) for band, periods in wanted.items()}
            gaps = [(band, period) for band in moved for period in _uncovered(moved[band], dates[band])]
            gaps_by_year.append(gaps)
            if not gaps:
                covered.append(moved)
        if len(covered) > 1:
            raise CropmapError(
                f"The images, from {days[0]} to {days[-1]}, cover several seasons. Choose one with `dates=`."
            )
        if not covered:
            band, period = min(gaps_by_year, key=len)[0]
            raise CropmapError(
                f"The model needs {band} from between {period.first:%d %B} and {period.last:%d %B}, but the images are "
                f"of {listing(sorted(set(dates[band])), 12)}. Add images of that time, or train on these dates."
            )
        return Season(composite=self.composite, periods=covered[0])


def _periods(days: list[date], composite: str, start: date) -> tuple[Period, ...]:
    periods = []
    if composite == "monthly":
        periods = _months(days, start)
    elif composite == "dates":
        periods = _separate_dates(days, start)
    if len(periods) > 1:
        return tuple(periods)
    first, last = days[0], days[-1]
    whole = Period(name="", first=first - _REACH, last=last + _REACH, centre=_halfway(first, last))
    return (whole,)


def _months(days: list[date], start: date) -> list[Period]:
    periods = []
    first, last = month_of(days[0])
    while first <= days[-1]:
        name = _MONTHS[first.month - 1] + _year_suffix(first, start)
        periods.append(Period(name=name, first=first, last=last, centre=first.replace(day=15)))
        first, last = month_of(last + timedelta(1))
    return periods


def _separate_dates(days: list[date], start: date) -> list[Period]:
    """Each day's period reaches at most halfway to its neighbours."""
    divides = [date.min, *itertools.starmap(_halfway, itertools.pairwise(days)), date.max]
    periods = []
    for day, (divide_before, divide_after) in zip(days, itertools.pairwise(divides), strict=True):
        name = f"{_MONTHS[day.month - 1]}{day.day:02}{_year_suffix(day, start)}"
        first = max(day - _REACH, divide_before + timedelta(1))
        last = min(day + _REACH, divide_after)
        periods.append(Period(name=name, first=first, last=last, centre=day))
    return periods


def _year_suffix(day: date, start: date) -> str:
    """Empty in a season's first twelve months, then -y2 and so on."""
    months = 12 * (day.year - start.year) + day.month - start.month
    years = months // 12
    return f"-y{years + 1}" if years else ""


def _halfway(early: date, late: date) -> date:
    return early + (late - early) // 2


def _moved(period: Period, years: int) -> Period:
    def move(day: date) -> date:
        """A month's last day stays its last, leap year or not."""
        first, last = month_of(date(day.year + years, day.month, 1))
        ends_its_month = day == month_of(day)[1]
        return last if ends_its_month else first.replace(day=min(day.day, last.day))

    return Period(name=period.name, first=move(period.first), last=move(period.last), centre=move(period.centre))


def _uncovered(periods: Sequence[Period], days: Sequence[date]) -> list[Period]:
    """A period between two others can be filled in, but not the first or the last, nor half of them."""
    if len(periods) == 1:
        # A median stands for its whole span, so both ends of a long one need images.
        whole = periods[0]
        third = max((whole.last - whole.first) // 3, 2 * _REACH)
        beginning = whole.model_copy(update={"last": whole.first + third})
        end = whole.model_copy(update={"first": whole.last - third})
        periods = [beginning, end]
    empty = [period for period in periods if not any(map(period.holds, days))]
    if 2 * len(empty) > len(periods):
        return empty
    return [period for period in empty if period in (periods[0], periods[-1])]
