"""The settings that a tuner may vary, each laid out along one axis from -1 to 1."""

import math
import re
from dataclasses import dataclass
from typing import Any

_NUMBER = r"([-+]?[\d.]+(?:e[-+]?\d+)?)"
_RANGE = re.compile(rf"{_NUMBER} to {_NUMBER}( log)?", re.IGNORECASE)


@dataclass(frozen=True)
class Dimension:
    key: str
    choices: tuple[str, ...] = ()
    ends: tuple[float, float] = (0, 1)
    logarithmic: bool = False

    @classmethod
    def parse(cls, text: str) -> "Dimension":
        key, _, values = (" ".join(part.split()) for part in text.partition(":"))
        if key and "|" in values:
            return cls(key, tuple(choice.strip() for choice in values.split("|")))
        if key and (found := _RANGE.fullmatch(values)):
            low, high = float(found[1]), float(found[2])
            if low < high < math.inf and low > (0 if found[3] else -math.inf):
                return cls(key, (), (low, high), bool(found[3]))
        raise ValueError(f"'{text}' is not like 'dropout: 0 to 0.5', 'c: 0.1 to 100 log' or 'optimiser: adam | sgd'")

    def value_at(self, position: float, whole: bool) -> Any:
        share = (position + 1) / 2
        if self.choices:
            return self.choices[min(int(share * len(self.choices)), len(self.choices) - 1)]
        low, high = self.ends
        value = low * (high / low) ** share if self.logarithmic else low + share * (high - low)
        return round(value) if whole else min(max(float(f"{value:.3g}"), low), high)

    def position_of(self, value: Any) -> float:
        """The nearest position; the middle for a value that is not among the choices."""
        if self.choices:
            spelled = [choice.casefold() for choice in self.choices]
            text = f"{value:g}" if isinstance(value, float) else str(value).casefold()
            return (2 * spelled.index(text) + 1) / len(spelled) - 1 if text in spelled else 0.0
        low, high = self.ends
        value = min(max(value, low), high)
        return 2 * (math.log(value / low, high / low) if self.logarithmic else (value - low) / (high - low)) - 1
