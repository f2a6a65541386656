"""Reward terms: what learning sees on top of the game's reward."""

from typing import Annotated, Any, Literal

from dqn.settings.conditions import ATARI, DECAYING
from dqn.settings.fields import Count, Float, Section, Shape
from dqn.settings.keys import LEARNING


class Weighted(Section):
    weight: Annotated[Float, LEARNING("Multiplies the term.", "factor")] = 1.0
    final_weight: Annotated[
        Float | None, LEARNING("Where the weight ends; null keeps it constant.", "factor")
    ] = None
    decay_steps: Annotated[Count, LEARNING("When it gets there.", "steps")] = 0
    schedule: Annotated[
        Shape, LEARNING("How it gets there: linear, cosine or exponential.", "", DECAYING)
    ] = "linear"

    @property
    def is_on(self) -> bool:
        return bool(self.weight or self.final_weight)


class LifePenalty(Weighted):
    weight: Annotated[Float, LEARNING("What a lost life costs.", "reward")] = 0.0


class Shaping(Weighted):
    potential: Annotated[
        str | None, LEARNING("Your function from observations to potentials, as module.name.")
    ] = None
    options: Annotated[dict[str, Any], LEARNING("Arguments for that function.")] = {}


class CustomTerm(Weighted):
    function: Annotated[str, LEARNING("Your function or class, as module.name.")]
    kind: Annotated[
        Literal["penalty", "bonus", "signed"], LEARNING("The sign that it must have.")
    ] = "penalty"
    options: Annotated[dict[str, Any], LEARNING("Arguments for it.")] = {}


class RewardSettings(Section):
    life_penalty: Annotated[LifePenalty, ATARI] = LifePenalty()
    shaping: Shaping = Shaping()
    custom: Annotated[
        dict[str, CustomTerm],
        LEARNING("Your own terms, as NAME: {function, kind, options, weight, ...}."),
    ] = {}

    @property
    def plugins(self) -> list[str]:
        potential = [self.shaping.potential] if self.shaping.potential else []
        return potential + [term.function for term in self.custom.values()]
