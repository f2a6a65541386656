"""The commands that read stored runs."""

from typing import Annotated, Literal

from pydantic import Field

from dqn.settings.fields import Device, Episodes, Float, Fraction, Positive, Section, Seed, Workers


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
    video: bool = False
    gif: bool = False
    panel: bool = False
    video_episodes: Annotated[Episodes, Field(ge=1)] = 1
    gif_seconds: Annotated[Float, Field(gt=0, le=120)] = 20.0


class StatusSettings(Section):
    runs: str | tuple[str, ...] | None = "outputs"


class ReportSettings(Section):
    runs: str | tuple[str, ...] | None = None
    output: str | None = None
    scores: Literal["auto", "eval", "train"] = "auto"


class InspectSettings(Section):
    """Besides the keys of training."""

    checkpoint: str | None = None
    output: str | None = None
    steps: Positive | None = None


class ExportSettings(Section):
    checkpoint: str | None = None
    output: str | None = None
    trust: bool = False
