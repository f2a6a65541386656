"""Collectors and their dispatcher, with the interface and file layout of Dopamine's metrics."""

from dqn.metrics.collector import Collector, RunInfo
from dqn.metrics.collector_dispatcher import (
    AVAILABLE_COLLECTORS,
    CollectorDispatcher,
    add_collector,
)
from dqn.metrics.statistics_instance import StatisticsInstance

__all__ = [
    "AVAILABLE_COLLECTORS",
    "Collector",
    "CollectorDispatcher",
    "RunInfo",
    "StatisticsInstance",
    "add_collector",
]
