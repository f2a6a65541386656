"""The commands other than `dqn train`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dqn.settings.conditions import switched_on
from dqn.settings.fields import (
    Device,
    Episodes,
    Float,
    Fraction,
    Int,
    Positive,
    Section,
    Seed,
    Workers,
)
from dqn.settings.keys import COMMAND, Condition
from dqn.settings.report import RUNS, ReportSettings

DEVICES = "auto, cpu, cuda, cuda:N or mps. auto takes a GPU if there is one."
TRUST = "Let a stored run import the code of yours that it names."
POLICY = "A run folder, for its latest policy, a policy file, pretrained:GAME or hf://OWNER/NAME."
ONLY_SINGLE_KEYS = (
    "the policy brings its own. Override single keys, as in "
    "preprocessing.sticky_probability=0 or env.mode=1"
)
Speed = Annotated[Float, Field(ge=0.01, le=100)]
FILMING = Condition(lambda now: now.section.video or now.section.gif, "video and gif are off")


def _single_keys(overrides: Any) -> Any:
    if not isinstance(overrides, dict):
        raise ValueError(ONLY_SINGLE_KEYS)
    return overrides


Overrides = Annotated[dict[str, Any], BeforeValidator(_single_keys)]


class EvaluateSettings(Section):
    """One evaluation of a stored policy, or of each under a folder."""

    checkpoint: Annotated[
        str | None,
        COMMAND(
            "A policy file, pretrained:GAME, hf://OWNER/NAME, or a folder with runs at any depth.",
            elsewhere="model run runs",
        ),
    ] = None
    policy: Annotated[
        Literal["latest", "best", "snapshots"],
        COMMAND("Which of a run's policies: latest, best, or snapshots for a curve."),
    ] = "latest"
    episodes: Annotated[
        Episodes,
        Field(ge=1),
        COMMAND("How much is played.", "episodes", elsewhere="n_eval_episodes eval_episodes"),
    ] = 30
    seed: Annotated[Seed, COMMAND("Each episode follows from it and its number.", "number")] = 0
    epsilon: Annotated[Fraction, COMMAND("The chance of a random action.", "probability")] = 0.001
    fire_on_life_start: Annotated[
        bool, COMMAND("Press FIRE for the policy. This is recorded with the score.")
    ] = False
    preprocessing: Annotated[
        Overrides,
        COMMAND(
            "Overrides of the policy's protocol, as in preprocessing.sticky_probability=0.",
            elsewhere="sticky_probability noop_min_frames noop_max_frames max_episode_frames",
        ),
    ] = {}
    env: Annotated[
        Overrides,
        COMMAND("Another variant of the game, as env.mode=N and env.difficulty=N."),
    ] = {}
    jobs: Annotated[
        Annotated[Int, Field(ge=1, le=1024)] | Literal["auto"],
        COMMAND("How many policies are scored at once, or auto for one a core.", "processes"),
    ] = "auto"
    again: Annotated[bool, COMMAND("Under a folder, also play what is already scored.")] = False
    output: Annotated[
        str | None, COMMAND("The folder for the scores and films; null for the policy's folder.")
    ] = None
    device: Annotated[Device, COMMAND(DEVICES)] = "auto"
    workers: Annotated[
        Workers, COMMAND("What steps the envs, or auto. It changes no score.", "processes")
    ] = "auto"
    trust: Annotated[bool, COMMAND(TRUST)] = False
    video: Annotated[
        bool, COMMAND("Write game-N.mp4, with every frame. It needs the video extra.")
    ] = False
    gif: Annotated[bool, COMMAND("Write an episode's start as game-N.gif.")] = False
    panel: Annotated[bool, COMMAND("Show the agent's input and Q-values in the film.")] = False
    video_episodes: Annotated[
        Episodes, Field(ge=1), COMMAND("How many are filmed, from the first.", "episodes", FILMING)
    ] = 1
    gif_seconds: Annotated[
        Float, Field(gt=0, le=120), COMMAND("The length of a GIF.", "seconds", switched_on("gif"))
    ] = 20.0


class PlaySettings(Section):
    """A policy that plays live in a browser."""

    checkpoint: Annotated[
        str | None,
        COMMAND(f"{POLICY} With none, it is pretrained:breakout.", elsewhere="model run policy"),
    ] = None
    game: Annotated[
        str | None,
        COMMAND(
            "An env to play without a policy: a game, a preset or an id. env=NAME sets it too."
        ),
    ] = None
    record: Annotated[
        str | None,
        COMMAND("A new Minari data set's id, for the steps that you play.", elsewhere="dataset"),
    ] = None
    port: Annotated[
        Int,
        Field(ge=0, le=65535),
        COMMAND("The page's, on loopback; 0 for any free one.", "number"),
    ] = 8765
    follow: Annotated[bool, COMMAND("Take the newest weights of a run that is training.")] = True
    paused: Annotated[bool, COMMAND("Wait at the first step.")] = False
    speed: Annotated[Speed, COMMAND("The pace, where 1 is the game's own.", "factor")] = 1.0
    seed: Annotated[Seed, COMMAND("The episodes are dqn evaluate's with this seed.", "number")] = 0
    epsilon: Annotated[Fraction, COMMAND("The chance of a random action.", "probability")] = 0.001
    fire_on_life_start: Annotated[bool, COMMAND("Press FIRE for the policy.")] = False
    device: Annotated[Device, COMMAND(DEVICES)] = "cpu"
    trust: Annotated[bool, COMMAND(TRUST)] = False


class RecordSettings(Section):
    """A policy's play, as a Minari data set."""

    checkpoint: Annotated[str | None, COMMAND(POLICY, elsewhere="model run policy")] = None
    dataset: Annotated[
        str | None, COMMAND("The new data set's id, such as cartpole/mine-v0.", elsewhere="output")
    ] = None
    steps: Annotated[
        Positive | None, COMMAND("How much is played. The last episode is cut there.", "steps")
    ] = None
    episodes: Annotated[
        Positive | None, COMMAND("The same. With both, the first ends it.", "episodes")
    ] = None
    epsilon: Annotated[Fraction, COMMAND("The chance of a random action.", "probability")] = 0.001
    seed: Annotated[Seed, COMMAND("The whole recording follows from it.", "number")] = 0
    device: Annotated[Device, COMMAND(DEVICES)] = "cpu"
    trust: Annotated[bool, COMMAND(TRUST)] = False


class StatusSettings(Section):
    runs: Annotated[str | tuple[str, ...] | None, COMMAND(RUNS)] = "outputs"


class InspectSettings(Section):
    """Besides the keys of training."""

    checkpoint: Annotated[
        str | None, COMMAND("A run whose settings, saved replay and policy are inspected.")
    ] = None
    output: Annotated[
        str | None,
        COMMAND("The page's folder; null for outputs/inspect/GAME, or inspect/ in the run."),
    ] = None
    steps: Annotated[
        Positive | None,
        COMMAND("How much is played; null for 1,000 in each env, from 4,000 to 16,000.", "steps"),
    ] = None


class ExportSettings(Section):
    checkpoint: Annotated[str | None, COMMAND(POLICY)] = None
    output: Annotated[
        str | None,
        COMMAND("An .onnx or .pt2 file, or a card's folder; null for ONNX beside the policy."),
    ] = None
    card: Annotated[
        bool, COMMAND("Write a folder for the Hugging Face Hub. It needs the video extra.")
    ] = False
    episodes: Annotated[
        Episodes,
        Field(ge=1),
        COMMAND(
            "How much is played for the card's score.",
            "episodes",
            switched_on("card"),
            elsewhere="n_eval_episodes eval_episodes",
        ),
    ] = 30
    trust: Annotated[bool, COMMAND(TRUST)] = False


class DoctorSettings(Section):
    device: Annotated[Device, COMMAND(DEVICES)] = "auto"
    timed_agent: Annotated[
        str, COMMAND("The agent that the options are timed with. agent=NAME sets it too.")
    ] = "dqn"
    seconds: Annotated[
        Float, Field(ge=0, le=10), COMMAND("How long each option is timed; 0 for none.", "seconds")
    ] = 1.5


COMMAND_SCHEMAS: dict[str, type[Section]] = {
    "evaluate": EvaluateSettings,
    "play": PlaySettings,
    "record": RecordSettings,
    "status": StatusSettings,
    "report": ReportSettings,
    "inspect": InspectSettings,
    "export": ExportSettings,
    "doctor": DoctorSettings,
}
