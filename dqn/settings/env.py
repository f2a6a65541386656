"""The game and its protocol."""

from typing import Annotated, Any, Literal

from pydantic import Field

from dqn.settings.fields import Count, Float, Int, Positive, Section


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
