"""The settings that a tuner may vary, each laid out along one axis from -1 to 1."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cropmap.recipes.learners import Learner
from cropmap.settings import Settings

_NUMBER = r"[-+]?[\d.]+(?:e[-+]?\d+)?"
_RANGE = re.compile(rf"(?P<low>{_NUMBER}) to (?P<high>{_NUMBER})(?P<log> log)?", re.IGNORECASE)


@dataclass(frozen=True)
class Dimension:
    """One setting to vary, with either its choices or the ends of its range."""

    key: str
    choices: tuple[str, ...] = ()
    ends: tuple[float, float] = (0, 1)
    logarithmic: bool = False

    @classmethod
    def parse(cls, text: str) -> "Dimension":
        key, _, values = text.partition(":")
        key = " ".join(key.split())
        values = " ".join(values.split())
        if key and "|" in values:
            return cls(key, choices=tuple(choice.strip() for choice in values.split("|")))
        match = _RANGE.fullmatch(values)
        if key and match:
            low = float(match["low"])
            high = float(match["high"])
            logarithmic = bool(match["log"])
            floor = 0 if logarithmic else -math.inf
            if floor < low < high < math.inf:
                return cls(key, ends=(low, high), logarithmic=logarithmic)
        raise ValueError(f"'{text}' is not like 'dropout: 0 to 0.5', 'c: 0.1 to 100 log' or 'optimiser: adam | sgd'")

    def value_at(self, position: float, whole: bool) -> Any:
        """The choice at a position, or the number there: a whole one, or one with three significant digits."""
        share = (position + 1) / 2
        if self.choices:
            index = min(int(share * len(self.choices)), len(self.choices) - 1)
            return self.choices[index]
        low, high = self.ends
        value = low * (high / low) ** share if self.logarithmic else low + share * (high - low)
        if whole:
            return round(value)
        rounded = float(f"{value:.3g}")
        return min(max(rounded, low), high)

    def position_of(self, value: Any) -> float:
        """The position nearest to a value. A value that is not among the choices gets the middle."""
        if self.choices:
            choices = [choice.casefold() for choice in self.choices]
            text = f"{value:g}" if isinstance(value, float) else str(value).casefold()
            if text not in choices:
                return 0.0
            return (2 * choices.index(text) + 1) / len(choices) - 1
        low, high = self.ends
        value = min(max(value, low), high)
        share = math.log(value / low, high / low) if self.logarithmic else (value - low) / (high - low)
        return 2 * share - 1


def learner_at(learner: Learner, dimensions: Sequence[Dimension], point: Sequence[float]) -> Learner:
    """The learner with the settings at a point, which has one position for each dimension."""
    changes = {}
    for dimension, position in zip(dimensions, point, strict=True):
        changes[dimension.key] = dimension.value_at(position, whole=_is_whole(learner, dimension.key))
    return learner.changed(changes)


def _is_whole(learner: Learner, key: str) -> bool:
    # This raises ValueError if there is no such setting.
    learner.value_of(key)
    table, _, name = key.rpartition(".")
    holder: Settings = learner.value_of(table) if table else learner
    return type(holder).model_fields[name].annotation is int
