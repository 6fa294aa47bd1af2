"""Where chips lie on a sheet."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cropmap.arrays import Array

# Bounds the memory of one batch of chips.
_VALUES_AT_ONCE = 2**21
# A batch is a multiple of this many chips.
_FEWEST_CHIPS_AT_ONCE = 8
_MOST_CHIPS_AT_ONCE = 64


@dataclass(frozen=True)
class Layout:
    """Square chips below each other. Their middles are among the pixels of a model that classifies every `step`th."""

    side: int
    step: int
    view: int
    """No chip lies this near to the middle of another."""
    gap: int = 2
    """The fewest empty rows between two chips."""

    @classmethod
    def tiling(cls, side: int) -> Self:
        """Chips that touch each other, as when an ordinary scene is cut up."""
        return cls(side=side, step=1, view=0, gap=0)

    @property
    def margin(self) -> int:
        """The empty rows above the first chip, and the empty columns to the left of all."""
        return -(self.side // 2) % self.step

    @property
    def pitch(self) -> int:
        """The rows from the top of one chip to the top of the next."""
        rows = self.margin + max(self.side, self.side // 2 + self.view) + self.gap
        return rows + -rows % self.step

    def middles(self, numbers: Array) -> tuple[Array, Array]:
        """The row and the column of the middle pixel of each of these chips."""
        middle = self.margin + self.side // 2
        return numbers * self.pitch + middle, np.full(len(numbers), middle)

    def batch_rows(self, layers: int) -> int:
        """How many rows of the sheet to work on at once."""
        chips = _VALUES_AT_ONCE // (layers * self.pitch**2)
        chips -= chips % _FEWEST_CHIPS_AT_ONCE
        return self.pitch * min(max(chips, _FEWEST_CHIPS_AT_ONCE), _MOST_CHIPS_AT_ONCE)
