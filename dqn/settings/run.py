"""A training run as a whole."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from dqn.settings.agent import AgentSettings, BufferSettings
from dqn.settings.env import EnvSettings, Preprocessing
from dqn.settings.fields import (
    Count,
    Device,
    Episodes,
    Float,
    Fraction,
    Int,
    Positive,
    PositiveFloat,
    Section,
    Seed,
    Workers,
)


def _one_folder(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or not name.isprintable() or len(name.encode()) > 200:
        raise ValueError("should be a single folder name of up to 200 bytes (run_dir takes a path)")
    return name


class RunnerSettings(Section):
    total_steps: Positive = 10_000_000
    warmup_steps: Count = 20_000
    must_learn: bool = False
    iteration_steps: Positive = 60_000
    num_envs: Annotated[Int, Field(ge=1, le=1024)] = 4
    max_minutes: PositiveFloat | None = None
    eval_episodes: Episodes = 2
    eval_epsilon: Fraction = 0.001
    eval_clip_seconds: Annotated[Float, Field(ge=0, le=120)] = 0.0
    workers: Workers = "auto"
    threads: Annotated[Int, Field(ge=1, le=1024)] | Literal["auto"] = "auto"
    compile: bool = False


class MetricsSettings(Section):
    collectors: tuple[str, ...] = ("console", "pickle", "tensorboard")
    frequent_allowlist: tuple[str, ...] = ("tensorboard", "wandb", "mlflow")
    frequent_period_steps: Positive = 500
    custom: dict[str, dict[str, Any]] = {}


class CheckpointSettings(Section):
    period_minutes: PositiveFloat = 10.0
    keep: Annotated[Int, Field(ge=2, le=1000)] = 2
    keep_replay: bool = True


class GuardSettings(Section):
    strict: bool = False
    max_events: Annotated[Int, Field(ge=1, le=100_000)] = 20
    window_steps: Positive = 10_000


class Settings(Section):
    """One training run."""

    seed: Seed = 0
    device: Device = "auto"
    name: Annotated[str, AfterValidator(_one_folder)] | None = None
    run_dir: str | None = None
    resume: str | None = None
    warm_start: str | None = None
    warm_start_optimizer: bool = True
    dry_run: bool = False
    trust: bool = False
    objective: Literal["eval_score", "best_score", "train_score"] = "eval_score"
    env: EnvSettings = EnvSettings()
    preprocessing: Preprocessing = Preprocessing()
    buffer: BufferSettings = BufferSettings()
    agent: AgentSettings = AgentSettings()
    runner: RunnerSettings = RunnerSettings()
    metrics: MetricsSettings = MetricsSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    guards: GuardSettings = GuardSettings()
    choices: dict[str, str] = {}  # the option taken in each config group; a label only

    @property
    def transitions_held(self) -> int:
        """The size of the ring."""
        if self.buffer.sampling == "rollout":
            return self.buffer.rollout_steps * self.runner.num_envs
        return self.buffer.capacity

    @property
    def life_loss_terminal(self) -> bool:
        return self.preprocessing.life_loss_terminal or self.agent.life_loss_terminal
