"""The typed schema of every setting, with its limits. `conf/` chooses among the values.

A stored config that lacks a key gets the default from here, and a run's identity is made of its
departures from these defaults. So a default never changes: a new choice goes into `conf/`.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _one_folder(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or not name.isprintable() or len(name.encode()) > 200:
        raise ValueError("should be a single folder name of up to 200 bytes (run_dir takes a path)")
    return name


def _known_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name.lower()):
        raise ValueError("should be auto, cpu, cuda, cuda:N or mps")
    return name.lower()


Int = Annotated[int, BeforeValidator(_refuse_bool)]
Float = Annotated[float, BeforeValidator(_refuse_bool)]
Count = Annotated[Int, Field(ge=0, le=10**12)]
Positive = Annotated[Int, Field(ge=1, le=10**12)]
Fraction = Annotated[Float, Field(ge=0, le=1)]
PositiveFloat = Annotated[Float, Field(gt=0)]
Seed = Annotated[Int, Field(ge=0, lt=2**63)]
Device = Annotated[str, AfterValidator(_known_device)]
Episodes = Annotated[Int, Field(ge=0, le=100_000)]
Workers = Annotated[Int, Field(ge=0, le=1024)] | Literal["auto"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class EnvSettings(Section):
    id: str = "pong"  # an ALE ROM id, or a Gymnasium id
    kwargs: dict[str, Any] = {}  # for gymnasium.make


class Crop(Section):
    """Screen rows top to bottom - 1 and columns left to right - 1; null is the screen's edge."""

    top: Count = 0
    bottom: Positive | None = None
    left: Count = 0
    right: Positive | None = None


class Preprocessing(Section):
    frame_skip: Annotated[Int, Field(ge=1, le=60)] = 4
    max_pool: bool = True
    grayscale: bool = True
    crop: Crop = Crop()
    size: Annotated[Int, Field(ge=1, le=512)] = 84
    interpolation: Literal["area", "bilinear", "nearest", "cubic"] = "area"
    frame_stack: Annotated[Int, Field(ge=1, le=32)] = 4
    stack_padding: Literal["repeat", "zeros"] = "repeat"
    noop_min_frames: Count = 0
    noop_max_frames: Annotated[Int, Field(ge=0, le=10_000)] = 0
    fire_on_life_start: bool = False
    sticky_probability: Annotated[Float, Field(ge=0, lt=1)] = 0.25
    full_action_set: bool = False
    max_episode_frames: Annotated[Int, Field(ge=1, lt=2**31)] = 108_000
    life_loss_terminal: bool = False
    clip_rewards: bool = True


class BufferSettings(Section):
    sampling: Literal["uniform", "prioritized"] = "uniform"
    capacity: Annotated[Int, Field(ge=1, le=10**8)] = 1_000_000
    compress: bool = True
    prefetch: bool = False
    priority_exponent: Fraction = 0.5
    importance_start: Fraction = 0.4
    importance_end: Fraction = 1.0
    importance_steps: Count = 10_000_000


class NetworkSettings(Section):
    encoder: Literal["nature", "small", "mlp"] = "nature"
    hidden_units: Annotated[Int, Field(ge=1, le=16_384)] = 512
    layer_norm: bool = False
    dueling: bool = False
    normalize_input: bool = False
    still_gain: Fraction = 1.0


class TargetSettings(Section):
    rule: Literal["max", "double"] = "max"
    period_steps: Positive = 8_000
    tau: Annotated[Float, Field(gt=0, le=1)] = 1.0


class EpsilonSettings(Section):
    start: Fraction = 1.0
    end: Fraction = 0.01
    decay_steps: Count = 250_000


class OptimizerSettings(Section):
    learning_rate: PositiveFloat = 6.25e-5
    final_learning_rate_fraction: Fraction = 1.0
    decay_steps: Count = 0
    eps: PositiveFloat = 1.5e-4
    max_gradient_norm: PositiveFloat | None = None


class AgentSettings(Section):
    network: NetworkSettings = NetworkSettings()
    target: TargetSettings = TargetSettings()
    epsilon: EpsilonSettings = EpsilonSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    loss: Literal["huber", "mse"] = "huber"
    gamma: Fraction = 0.99
    n_step: Annotated[Int, Field(ge=1, le=255)] = 1
    batch_size: Annotated[Int, Field(ge=1, le=65_536)] = 32
    steps_per_update: Annotated[Float, Field(ge=0.001)] = 4.0
    life_loss_terminal: bool = False
    policy_average_updates: Positive = 1
    precision: Literal["float32", "bfloat16"] = "float32"


class RunnerSettings(Section):
    total_steps: Positive = 10_000_000
    warmup_steps: Count = 20_000
    iteration_steps: Positive = 60_000
    num_envs: Annotated[Int, Field(ge=1, le=1024)] = 4
    max_minutes: PositiveFloat | None = None
    eval_episodes: Episodes = 2
    eval_epsilon: Fraction = 0.001
    workers: Workers = "auto"
    threads: Annotated[Int, Field(ge=1, le=1024)] | Literal["auto"] = "auto"
    compile: bool = False


class MetricsSettings(Section):
    collectors: tuple[str, ...] = ("console", "pickle", "tensorboard")
    frequent_allowlist: tuple[str, ...] = ("tensorboard",)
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
    env: EnvSettings = EnvSettings()
    preprocessing: Preprocessing = Preprocessing()
    buffer: BufferSettings = BufferSettings()
    agent: AgentSettings = AgentSettings()
    runner: RunnerSettings = RunnerSettings()
    metrics: MetricsSettings = MetricsSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    guards: GuardSettings = GuardSettings()
    choices: dict[str, str] = {}  # the option taken in each config group; a label only


class EvaluateSettings(Section):
    """One evaluation of a stored policy."""

    checkpoint: str | None = None
    episodes: Annotated[Episodes, Field(ge=1)] = 30
    seed: Seed = 0
    epsilon: Fraction = 0.001
    fire_on_life_start: bool = False
    output: str | None = None
    device: Device = "auto"
    workers: Workers = "auto"
    trust: bool = False


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as {dotted.key: value}."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def differences(before: Section, after: Section) -> dict[str, tuple[Any, Any]]:
    """{dotted.key: (before, after)} for each setting that differs."""
    old, new = (flatten(section.model_dump(mode="json")) for section in (before, after))
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
