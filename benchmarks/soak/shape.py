"""The size of a run. At scale 1 it is that of Prime Agent's longest."""

import math
from dataclasses import dataclass

AT_ONCE = 7
SPEED = 5400
"""Simulated seconds in a real one."""
DAY = 86_400

_FEWEST_WAVES = 7
"""Or a short run would have too few moments of rest to compare."""


@dataclass(frozen=True)
class Shape:
    scale: float

    @property
    def days(self) -> float:
        return 7 * self.scale

    @property
    def tokens(self) -> int:
        return round(23_400_000 * self.scale)

    @property
    def children(self) -> int:
        return max(round(633 * self.scale), _FEWEST_WAVES * AT_ONCE)

    @property
    def waves(self) -> int:
        return math.ceil(self.children / AT_ONCE)

    def times(self, in_a_week: float) -> int:
        return math.ceil(in_a_week * self.scale)
