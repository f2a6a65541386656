"""The game and its protocol."""

from typing import Annotated, Any, Literal

from pydantic import Field

from dqn.settings.conditions import ATARI, IMAGES, STACKED
from dqn.settings.fields import Count, Float, Int, Positive, Section
from dqn.settings.games import find_game
from dqn.settings.keys import FIXED, Condition

SKIPPING = Condition(lambda now: now.section.frame_skip > 1, "preprocessing.frame_skip is 1")
AGENT_IGNORES_LIVES = Condition(
    lambda now: not now.settings.agent.life_loss_terminal,
    "agent.life_loss_terminal=true makes a lost life terminal anyway",
)


class EnvSettings(Section):
    id: Annotated[
        str,
        FIXED(
            "An Atari game, or any Gymnasium id with discrete actions. module:Name-v0 imports "
            "your module first.",
            elsewhere="env_id game game_name",
        ),
    ] = "pong"
    kwargs: Annotated[
        dict[str, Any], FIXED("Arguments for gymnasium.make, as in +env.kwargs.is_slippery=false.")
    ] = {}

    @property
    def rom(self) -> str | None:
        """The ALE's id for this game, or None if this is no Atari game."""
        return find_game(self.id)

    @property
    def is_atari(self) -> bool:
        return self.rom is not None


class Crop(Section):
    top: Annotated[Count, FIXED("The first row of the screen that is kept.", "pixels")] = 0
    bottom: Annotated[
        Positive | None, FIXED("The first row that is cut; null keeps the rest.", "pixels")
    ] = None
    left: Annotated[Count, FIXED("The first column that is kept.", "pixels")] = 0
    right: Annotated[
        Positive | None, FIXED("The first column that is cut; null keeps the rest.", "pixels")
    ] = None


class Preprocessing(Section):
    frame_skip: Annotated[
        Int,
        Field(ge=1, le=60),
        FIXED("How long each action is held, whichever id named the game.", "frames", ATARI),
    ] = 4
    max_pool: Annotated[
        bool, FIXED("Take the maximum of a step's last two screens.", "", ATARI, SKIPPING)
    ] = True
    grayscale: Annotated[
        bool, FIXED("Keep only the luminance. With false, a frame has three channels.", "", IMAGES)
    ] = True
    crop: Annotated[Crop, IMAGES] = Crop()
    size: Annotated[
        Int,
        Field(ge=1, le=512),
        FIXED("The side of a resized frame. Multiples of 4 are quickest.", "pixels", IMAGES),
    ] = 84
    interpolation: Annotated[
        Literal["area", "bilinear", "nearest", "cubic"],
        FIXED("How a screen is resized: area, bilinear, nearest or cubic.", "", IMAGES),
    ] = "area"
    frame_stack: Annotated[
        Int,
        Field(ge=1, le=32),
        FIXED("How many of the latest steps an observation shows.", "steps", IMAGES),
    ] = 4
    stack_padding: Annotated[
        Literal["repeat", "zeros"],
        FIXED("What precedes an episode's first frame: repeat or zeros.", "", IMAGES, STACKED),
    ] = "repeat"
    noop_min_frames: Annotated[
        Count, FIXED("The fewest no-ops at the start of an episode.", "frames", ATARI)
    ] = 0
    noop_max_frames: Annotated[
        Int,
        Field(ge=0, le=10_000),
        FIXED("The most no-ops at the start of an episode.", "frames", ATARI, elsewhere="noop_max"),
    ] = 0
    fire_on_life_start: Annotated[
        bool, FIXED("In training, press FIRE at the start and after each lost life.", "", ATARI)
    ] = False
    sticky_probability: Annotated[
        Float,
        Field(ge=0, lt=1),
        FIXED(
            "The chance, in each frame, that the emulator repeats the last action.",
            "probability",
            ATARI,
            elsewhere="sticky_actions repeat_action_probability",
        ),
    ] = 0.25
    full_action_set: Annotated[
        bool, FIXED("Offer all 18 actions, and not only those that the game uses.", "", ATARI)
    ] = False
    max_episode_frames: Annotated[
        Int,
        Field(ge=1, lt=2**31),
        FIXED("Truncate an episode here. Outside Atari, this counts steps.", "frames"),
    ] = 108_000
    life_loss_terminal: Annotated[
        bool,
        FIXED(
            "Cut the bootstrap at a lost life. The episode and the frame stack go on.",
            "",
            ATARI,
            AGENT_IGNORES_LIVES,
            elsewhere="terminal_on_life_loss episodic_life",
        ),
    ] = False
    clip_rewards: Annotated[
        bool, FIXED("Learn from each reward's sign. Off outside Atari. Scores are always raw.")
    ] = True
