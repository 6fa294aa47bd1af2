"""The periods into which dated images are composited, and how another year's images are matched to them."""

import itertools
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

from pydantic import BaseModel, Field

from cropmap.errors import CropmapError, listing
from cropmap.scene.dates import month_of

COMPOSITES = ("median", "monthly", "dates")
MAX_PERIODS = 120
_MOST_SEPARATE_DATES = 6
# How far from a training date another year's image may be to stand in for it.
_REACH = timedelta(20)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Period(BaseModel, frozen=True):
    name: str
    """Empty where a band has only this one."""
    first: date
    last: date
    centre: date

    def holds(self, day: date) -> bool:
        return self.first <= day <= self.last


class Season(BaseModel):
    composite: str
    periods: dict[str, tuple[Period, ...]] = Field(min_length=1)
    """For each band that has dates."""

    @classmethod
    def plan(cls, dates: Mapping[str, Sequence[date]], composite: str | None) -> "Season":
        """By default a few dates stay apart, and more are composited by month."""
        composite = composite or (
            "dates" if max(len(set(own)) for own in dates.values()) <= _MOST_SEPARATE_DATES else "monthly"
        )
        start = min(map(min, dates.values()))
        periods = {band: _periods(sorted(set(own)), composite, start) for band, own in dates.items()}
        if (most := max(map(len, periods.values()))) > MAX_PERIODS:
            raise CropmapError(
                f"The images give {most} periods; the limit is {MAX_PERIODS}. Choose a season with --dates."
            )
        return cls(composite=composite, periods=periods)

    @property
    def named_periods(self) -> list[Period]:
        by_name = {period.name: period for own in self.periods.values() for period in own if period.name}
        return sorted(by_name.values(), key=lambda period: period.centre)

    def moved_to(self, dates: Mapping[str, Sequence[date]]) -> "Season":
        """The same periods in the year of these dates, which must cover them."""
        wanted = {band: own for band, own in self.periods.items() if band in dates}
        if not wanted:
            return self
        days = sorted({day for band in wanted for day in dates[band]})
        start = min(own[0].first for own in wanted.values())
        options = [
            {band: tuple(_moved(period, years) for period in own) for band, own in wanted.items()}
            for years in range(days[0].year - start.year - 2, days[-1].year - start.year + 2)
        ]
        covered = [
            option for option in options if not any(_uncovered(own, dates[band]) for band, own in option.items())
        ]
        if len(covered) > 1:
            raise CropmapError(
                f"The images, from {days[0]} to {days[-1]}, cover several seasons. Choose one with --dates."
            )
        if not covered:
            gaps = (
                [(band, p) for band, own in option.items() for p in _uncovered(own, dates[band])] for option in options
            )
            band, period = min(gaps, key=len)[0]
            raise CropmapError(
                f"The model needs {band} from between {period.first:%d %B} and {period.last:%d %B}, but the images are "
                f"of {listing(sorted(set(dates[band])), 12)}. Add images of that time, or train on these dates."
            )
        return Season(composite=self.composite, periods=covered[0])


def _periods(days: list[date], composite: str, start: date) -> tuple[Period, ...]:
    def name(day: date, text: str) -> str:
        year = (12 * (day.year - start.year) + day.month - start.month) // 12
        return _MONTHS[day.month - 1] + text + (f"-y{year + 1}" if year else "")

    periods = []
    if composite == "monthly":
        first, last = month_of(days[0])
        while first <= days[-1]:
            periods.append(Period(name=name(first, ""), first=first, last=last, centre=first.replace(day=15)))
            first, last = month_of(last + timedelta(1))
    elif composite == "dates":
        halfway = [early + (late - early) // 2 for early, late in itertools.pairwise(days)]
        for day, after, until in zip(days, [date.min, *halfway], [*halfway, date.max], strict=True):
            first, last = max(day - _REACH, after + timedelta(1)), min(day + _REACH, until)
            periods.append(Period(name=name(day, f"{day.day:02}"), first=first, last=last, centre=day))
    if len(periods) > 1:
        return tuple(periods)
    return (
        Period(name="", first=days[0] - _REACH, last=days[-1] + _REACH, centre=days[0] + (days[-1] - days[0]) // 2),
    )


def _moved(period: Period, years: int) -> Period:
    def move(day: date) -> date:
        first, last = month_of(date(day.year + years, day.month, 1))
        return last if day == month_of(day)[1] else first.replace(day=min(day.day, last.day))

    return Period(name=period.name, first=move(period.first), last=move(period.last), centre=move(period.centre))


def _uncovered(periods: Sequence[Period], days: Sequence[date]) -> list[Period]:
    """A period between two others can be filled in, but not the first or the last, nor half of them."""
    if len(periods) == 1:
        # A median stands for its whole span, so both ends of a long one need images.
        whole, third = periods[0], max((periods[0].last - periods[0].first) // 3, 2 * _REACH)
        periods = [
            whole.model_copy(update=end) for end in ({"last": whole.first + third}, {"first": whole.last - third})
        ]
    empty = [period for period in periods if not any(map(period.holds, days))]
    return [period for period in empty if period in (periods[0], periods[-1]) or 2 * len(empty) > len(periods)]
