"""Keeps the import paths of earlier releases working."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# A package stands for its modules too.
MOVED_MODULES = {
    "dqn.analysis.runs": "dqn.runs.discovery",
    "dqn.archive": "dqn.runs.archive",
    "dqn.audit": "dqn.training.audit",
    "dqn.checkpoint": "dqn.runs.checkpoint",
    "dqn.devices": "dqn.support.devices",
    "dqn.episodes": "dqn.runs.episodes",
    "dqn.export": "dqn.evaluation.export",
    "dqn.extras": "dqn.support.extras",
    "dqn.files": "dqn.support.files",
    "dqn.guards": "dqn.agent.guards",
    "dqn.hardware": "dqn.support.hardware",
    "dqn.identity": "dqn.settings.identity",
    "dqn.imports": "dqn.support.plugins",
    "dqn.learner": "dqn.agent.learner",
    "dqn.locks": "dqn.support.locks",
    "dqn.metrics.episode_log": "dqn.runs.episode_log",
    "dqn.networks.onednn": "dqn.networks.cpu.onednn",
    "dqn.networks.patches": "dqn.networks.cpu.patches",
    "dqn.pages": "dqn.support.pages",
    "dqn.plotting": "dqn.support.plotting",
    "dqn.plugins": "dqn.runs.trust",
    "dqn.policy": "dqn.runs.policy",
    "dqn.progress": "dqn.support.progress",
    "dqn.reporter": "dqn.training.reporter",
    "dqn.rewards": "dqn.agent.rewards",
    "dqn.run_folder": "dqn.runs.folder",
    "dqn.runner": "dqn.training.loop",
    "dqn.scores": "dqn.envs.human_scores",
    "dqn.scoring": "dqn.evaluation.command",
    "dqn.signals": "dqn.support.signals",
    "dqn.terminal": "dqn.support.terminal",
    "dqn.training.folder": "dqn.runs.location",
    "dqn.training.resume": "dqn.runs.resume",
    "dqn.validation": "dqn.settings.validation",
    "dqn.video": "dqn.evaluation.video",
}
# For each module, by its present name, this maps the names that it once had to their new homes.
MOVED_NAMES: dict[str, dict[str, str]] = {
    "dqn.agent.update": {"screen": "dqn.agent.update.check_finite"},
    "dqn.config.groups": {"own_hydra": "dqn.config.groups.isolated_hydra"},
    "dqn.envs.catalog": {
        name: f"dqn.settings.games.{name}"
        for name in ("find_game", "single_player_games", "squash")
    },
    "dqn.envs.game": {"Outcome": "dqn.envs.game.GameStep"},
    "dqn.envs.human_scores": {"mean_interval": "dqn.evaluation.command.mean_interval"},
    "dqn.runs.discovery": {"Run": "dqn.runs.discovery.StoredRun"},
    "dqn.settings.agent": {
        "BufferSettings": "dqn.settings.buffer.BufferSettings",
        "LifePenalty": "dqn.settings.rewards.LifePenalty",
        "OwnTerm": "dqn.settings.rewards.CustomTerm",
        "Shaping": "dqn.settings.rewards.Shaping",
        "Weighted": "dqn.settings.rewards.Weighted",
    },
    "dqn.support.files": {"own_file": "dqn.support.files.refuse_symlink"},
    "dqn.support.locks": {name: f"dqn.runs.lock.{name}" for name in ("is_locked", "run_lock")},
    "dqn.training.checks": {"checked_spec": "dqn.training.checks.check_settings"},
    "dqn.training.estimate": {"Estimate": "dqn.training.estimate.Footprint"},
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for old, new in MOVED_MODULES.items():
            if name == old or name.startswith(f"{old}."):
                return ModuleSpec(name, _Alias(new + name.removeprefix(old)))
        if name in MOVED_NAMES and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _WithOldNames(name, spec.origin)
            return spec
        return None


class _Alias(Loader):
    """Gives the very same module, so that patches and `isinstance` work across both paths."""

    def __init__(self, name: str) -> None:
        self._name = name

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._name)


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        def find_old_name(name: str) -> object:
            if name not in MOVED_NAMES[self.name]:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            home, _, attribute = MOVED_NAMES[self.name][name].rpartition(".")
            return getattr(importlib.import_module(home), attribute)

        super().exec_module(module)
        vars(module)["__getattr__"] = find_old_name
