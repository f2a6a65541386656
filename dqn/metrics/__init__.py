"""This folder holds the collectors that record statistics, with Dopamine's interface and files."""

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
