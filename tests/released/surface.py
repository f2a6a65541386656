"""What a program written against a release can rely on, described as plain data."""

import csv
import dataclasses
import importlib
import inspect
import json
import pkgutil
import signal
from enum import Enum
from pathlib import Path

import onnx
import yaml
from dqn.identity import identity
from pydantic import BaseModel

import dqn as package
from dqn import settings as schemas
from dqn.config.groups import CONF_DIR
from dqn.config.load import load_settings
from dqn.settings import Settings, differences, flatten

from running import CARTPOLE, dqn, scalars, signal_at, toy

# Public, besides each `__all__`, because the docs name them or a public function hands them out.
DOCUMENTED = {
    "dqn.agent.transfer": ["DeviceBatch"],
    "dqn.archive": ["read_archive"],
    "dqn.audit.stages": ["Stages"],
    "dqn.errors": ["DqnError", "ConfigError", "DamagedFileError", "EnvError"],
    "dqn.metrics.console_collector": ["ConsoleCollector"],
    "dqn.metrics.pickle_collector": ["PickleCollector"],
    "dqn.metrics.tensorboard_collector": ["TensorboardCollector"],
    "dqn.rewards": ["Transitions"],
    "dqn.types": ["Batch", "EnvSpec", "Episode", "VectorStep"],
}
SCHEMAS = [f"{name}Settings" for name in ("", "Evaluate", "Export", "Inspect", "Report", "Status")]


def describe_code():
    """Each module's functions and classes, and the signatures and members of the public ones."""
    names, signatures = {}, {}
    for found in pkgutil.walk_packages(package.__path__, "dqn."):
        if found.name != "dqn.__main__":
            module = importlib.import_module(found.name)
            public = [*getattr(module, "__all__", []), *DOCUMENTED.get(found.name, [])]
            defined = [
                name
                for name, value in vars(module).items()
                if callable(value) and getattr(value, "__module__", None) == found.name
            ]
            names[found.name] = sorted(n for n in {*public, *defined} if not n.startswith("_"))
            for name in public:
                signatures |= describe_object(f"{found.name}:{name}", getattr(module, name))
    return {"names": names, "signatures": signatures}


def describe_object(path, value):
    if not inspect.isclass(value):
        return {path: parameters(value) if inspect.isfunction(value) else None}
    has_own_call = not issubclass(value, BaseModel | Enum | Exception)
    described = {path: parameters(value) if has_own_call else None}
    ours = [base for base in value.__mro__ if base.__module__.startswith("dqn.")]
    for name in {name for base in ours for name in vars(base) if not name.startswith("_")}:
        if name != "model_config":
            member = getattr(value, name, None)
            described[f"{path}.{name}"] = parameters(member) if inspect.isroutine(member) else None
    if dataclasses.is_dataclass(value):
        described |= {f"{path}.{field.name}": None for field in dataclasses.fields(value)}
    return dict(sorted(described.items()))


def parameters(function):
    """[name, kind, default] for each, where a required one has the default None."""
    return [
        [one.name, one.kind.name, None if one.default is one.empty else repr(one.default)]
        for one in inspect.signature(function).parameters.values()
    ]


def describe_configs():
    defaults = {
        f"{name}:{key}": value
        for name in SCHEMAS
        for key, value in flatten(getattr(schemas, name)().model_dump(mode="json")).items()
    }
    options = [
        f"{path.parent.name}={path.stem}"
        for group in ("agent", "buffer", "env", "experiment", "preprocessing")
        for path in sorted(CONF_DIR.glob(f"{group}/*.yaml"))
    ]
    files = sorted(str(path.relative_to(CONF_DIR)) for path in CONF_DIR.glob("*/*.yaml"))
    return {
        "defaults": defaults,
        "recipes": {option: recipe(option) for option in options},
        "options": {"files": [name for name in files if not name.startswith("tuning")]},
    }


def recipe(option):
    """What an option sets, and the identity by which its runs are found."""
    # The release changed the algorithm of the default agent on CartPole, which was a fault.
    settings = load_settings([option, *["agent=double"] * (option == "env=cartpole")])
    changed = differences(Settings(), settings)
    chosen = {key: new for key, (_, new) in changed.items() if not key.startswith("choices")}
    return {"identity": identity(settings)} | chosen


def describe_outputs():
    """Runs each command in the working folder, and lists its exit code and what it wrote."""
    eventful = toy("Toy", fault="reward_nan", every=97)
    eventful += ["agent.rewards.life_penalty.weight=1", "run_dir=run"]
    eventful += ["metrics.collectors=[console,pickle,tensorboard,dopamine_logs]"]
    codes = {}

    def command(name, *arguments):
        code = dqn(*arguments)
        codes[name] = 1 if isinstance(code, str) else code

    for number in (signal.SIGINT, signal.SIGTERM):
        with signal_at(50 + number, number):
            command(f"train, stopped by {number.name}", "train", *eventful, "trust=true")
    command("train", "train", *eventful, "trust=true")
    command("evaluate", "evaluate", "checkpoint=run", "episodes=2", "trust=true")
    command("export", "export", "checkpoint=run", "trust=true")
    command("inspect", "inspect", "env=cartpole", "steps=200", "output=look")
    command("status", "status", "runs=run")
    command("report", "report", "runs=run", "output=report")
    command("sweep", "train", "-m", *CARTPOLE, "runner.total_steps=110", "name=a", "seed=0,1")
    command("a failed run", "train", *toy("Toy", fault="raise", every=20))
    command("an unknown key", "train", "runner.step=1")
    command("an unknown command", "learn")
    for name in ("evaluate", "export", "report"):
        command(f"{name} of nothing", name)

    fields = {"config.yaml": list(flatten(yaml.safe_load(Path("run/config.yaml").read_text())))}
    for path in Path("run").glob("*.json"):
        fields[path.name] = list(flatten(json.loads(path.read_text())))
    restart = json.loads(Path("run/summary.json").read_text())["provenance"]["restarts"][0]
    fields["a restart"] = list(flatten(restart))
    fields["policy.onnx"] = [entry.key for entry in onnx.load("run/policy.onnx").metadata_props]
    fields["metrics"] = list(scalars("run"))
    for folder in ("run", "report", "look"):
        fields[f"{folder}/"] = [path.name for path in Path(folder).iterdir()]
    tables = [Path("run/episodes.csv"), *sorted(Path("report").glob("*.csv"))]
    return {
        "exit_codes": codes,
        "fields": {name: sorted(found) for name, found in sorted(fields.items())},
        "columns": {
            p.name: next(csv.reader(p.read_text("utf-8-sig").splitlines())) for p in tables
        },
    }
