"""The typed schema of every setting, with its limits. `conf/` chooses among the values."""

from dqn.settings.agent import (
    AgentSettings,
    AugmentationSettings,
    EpsilonSettings,
    OptimizerSettings,
    TargetSettings,
)
from dqn.settings.buffer import BufferSettings
from dqn.settings.commands import DoctorSettings, EvaluateSettings, PlaySettings
from dqn.settings.env import Crop, EnvSettings, Preprocessing
from dqn.settings.fields import Section, Workers, differences, flatten
from dqn.settings.network import NetworkSettings
from dqn.settings.report import ReportSettings
from dqn.settings.run import Settings
from dqn.settings.runner import GuardSettings, MetricsSettings

__all__ = [
    "AgentSettings",
    "AugmentationSettings",
    "BufferSettings",
    "Crop",
    "DoctorSettings",
    "EnvSettings",
    "EpsilonSettings",
    "EvaluateSettings",
    "GuardSettings",
    "MetricsSettings",
    "NetworkSettings",
    "OptimizerSettings",
    "PlaySettings",
    "Preprocessing",
    "ReportSettings",
    "Section",
    "Settings",
    "TargetSettings",
    "Workers",
    "differences",
    "flatten",
]
