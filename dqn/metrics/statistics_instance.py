"""A statistic is one named value at one step."""

from dataclasses import dataclass
from typing import Any


@dataclass
class StatisticsInstance:
    name: str
    value: Any
    step: int
    type: str = "scalar"
