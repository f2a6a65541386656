"""The commands that read stored runs."""

from typing import Annotated

from pydantic import Field

from dqn.settings.fields import Device, Episodes, Fraction, Section, Seed, Workers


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
