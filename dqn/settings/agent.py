"""The algorithm, and the buffer that it learns from."""

from typing import Annotated, Any, Literal

from pydantic import Field

from dqn.settings.fields import (
    Count,
    Float,
    Fraction,
    Int,
    Positive,
    PositiveFloat,
    Section,
    Shape,
    built_in_or_plugin,
    is_plugin,
)
from dqn.settings.network import NetworkSettings


class BufferSettings(Section):
    sampling: Literal["uniform", "prioritized", "rollout"] = "uniform"
    capacity: Annotated[Int, Field(ge=1, le=10**8)] = 1_000_000
    compress: bool = True
    prefetch: bool = False
    priority_exponent: Fraction = 0.5
    importance_start: Fraction = 0.4
    importance_end: Fraction = 1.0
    importance_steps: Count = 10_000_000
    rollout_steps: Annotated[Int, Field(ge=1, le=10_000)] = 32
    trace_lambda: Fraction = 0.65


class MunchausenSettings(Section):
    temperature: PositiveFloat = 0.03
    alpha: Fraction = 0.9
    lowest: Annotated[Float, Field(le=0)] = -1.0
    online_bonus: bool = False


class TargetSettings(Section):
    rule: Annotated[str, built_in_or_plugin("max", "double", "munchausen")] = "max"
    options: dict[str, Any] = {}
    munchausen: MunchausenSettings = MunchausenSettings()
    period_steps: Positive = 8_000
    tau: Annotated[Float, Field(gt=0, le=1)] = 1.0


class EpsilonSettings(Section):
    start: Fraction = 1.0
    end: Fraction = 0.01
    decay_steps: Count = 250_000
    schedule: Shape = "linear"
    off_step: Count | None = None
    with_noise: bool = False


class OptimizerSettings(Section):
    name: Literal["adam", "adamw", "radam", "rmsprop"] = "adam"
    learning_rate: PositiveFloat = 6.25e-5
    final_learning_rate_fraction: Fraction = 1.0
    decay_steps: Count = 0
    schedule: Shape = "linear"
    ramp_updates: Count = 0
    eps: PositiveFloat = 1.5e-4
    weight_decay: Annotated[Float, Field(ge=0)] = 0.01
    max_gradient_norm: PositiveFloat | None = None


class AugmentationSettings(Section):
    shift_pixels: Annotated[Int, Field(ge=0, le=64)] = 0
    intensity: Annotated[Float, Field(ge=0, lt=0.5)] = 0.0


class Weighted(Section):
    weight: Float = 1.0
    final_weight: Float | None = None
    decay_steps: Count = 0
    schedule: Shape = "linear"


class LifePenalty(Weighted):
    weight: Float = 0.0

    @property
    def is_on(self) -> bool:
        return bool(self.weight or self.final_weight)


class Shaping(Weighted):
    potential: str | None = None
    options: dict[str, Any] = {}


class OwnTerm(Weighted):
    function: str
    kind: Literal["penalty", "bonus", "signed"] = "penalty"
    options: dict[str, Any] = {}


class RewardSettings(Section):
    life_penalty: LifePenalty = LifePenalty()
    shaping: Shaping = Shaping()
    custom: dict[str, OwnTerm] = {}

    @property
    def plugins(self) -> list[str]:
        potential = [self.shaping.potential] if self.shaping.potential else []
        return potential + [term.function for term in self.custom.values()]


class AgentSettings(Section):
    network: NetworkSettings = NetworkSettings()
    target: TargetSettings = TargetSettings()
    epsilon: EpsilonSettings = EpsilonSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    rewards: RewardSettings = RewardSettings()
    loss: Literal["huber", "mse", "half_mse"] = "huber"
    gamma: Fraction = 0.99
    n_step: Annotated[Int, Field(ge=1, le=255)] = 1
    batch_size: Annotated[Int, Field(ge=1, le=65_536)] = 32
    steps_per_update: Annotated[Float, Field(ge=0.001)] = 4.0
    life_loss_terminal: bool = False
    policy_average_updates: Positive = 1
    precision: Literal["float32", "bfloat16"] = "float32"

    @property
    def plugins(self) -> list[str]:
        rule = [self.target.rule] if is_plugin(self.target.rule) else []
        return self.network.plugins + rule + self.rewards.plugins
