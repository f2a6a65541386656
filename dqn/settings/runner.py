"""The runner, and what watches over it: metrics, checkpoints and guards."""

from typing import Annotated, Any, Literal

from pydantic import Field

from dqn.settings.conditions import ONLINE, switched_on
from dqn.settings.fields import (
    Count,
    Episodes,
    Float,
    Fraction,
    Int,
    Positive,
    PositiveFloat,
    Section,
    Workers,
)
from dqn.settings.keys import FIXED, FREE, LEARNING, Condition

EVALUATED = switched_on("eval_episodes")
IN_TENSORBOARD = Condition(
    lambda now: "tensorboard" in now.settings.metrics.collectors,
    "metrics.collectors lacks tensorboard",
)
RUN_EVALUATES = Condition(
    lambda now: now.settings.runner.eval_episodes, "runner.eval_episodes is 0"
)
MAY_BE_CUDA = Condition(
    lambda now: now.settings.device not in ("cpu", "mps"), "device is not a CUDA device"
)
LENIENT = Condition(lambda now: not now.section.strict, "guards.strict stops at the first event")


class RunnerSettings(Section):
    total_steps: Annotated[
        Positive,
        FREE(
            "The budget, summed over all envs. On Atari a step is four frames. With dataset=, a "
            "step is one update.",
            "steps",
            elsewhere="steps timesteps total_timesteps n_timesteps num_steps max_steps frames "
            "updates total_updates",
        ),
    ] = 10_000_000
    warmup_steps: Annotated[
        Count,
        LEARNING(
            "Random play before the first update.",
            "steps",
            ONLINE,
            elsewhere="learning_starts min_replay_history warmup",
        ),
    ] = 20_000
    must_learn: Annotated[bool, FREE("Refuse a budget that ends within the warm-up.")] = False
    iteration_steps: Annotated[
        Positive,
        FREE(
            "The length of an iteration, which ends with an evaluation and a checkpoint.",
            "steps",
            elsewhere="eval_freq training_steps",
        ),
    ] = 60_000
    num_envs: Annotated[
        Int,
        Field(ge=1, le=1024),
        FIXED(
            "How many play side by side. It changes no period.", "envs", ONLINE, elsewhere="n_envs"
        ),
    ] = 4
    max_minutes: Annotated[
        PositiveFloat | None,
        FREE(
            "A time limit for each command, set-up included. The closing evaluation follows it.",
            "minutes",
        ),
    ] = None
    stop_at_score: Annotated[
        Float | None,
        FREE("Finish once an evaluation, and then fresh episodes, reach this.", "score", EVALUATED),
    ] = None
    eval_episodes: Annotated[
        Episodes,
        FREE("The size of each evaluation; 0 for none.", "episodes", elsewhere="n_eval_episodes"),
    ] = 2
    final_eval_episodes: Annotated[
        Episodes | Literal["auto"],
        FREE(
            "The size of the closing evaluation; 0 for none. auto is 30 where they take little "
            "time, and none if eval_episodes is 0.",
            "episodes",
        ),
    ] = "auto"
    eval_epsilon: Annotated[
        Fraction,
        FREE(
            "The chance of a random action in evaluations.",
            "probability",
            Condition(lambda now: now.section.scores_final_policy, "eval_episodes is off"),
            elsewhere="epsilon_eval",
        ),
    ] = 0.001
    eval_clip_seconds: Annotated[
        Float,
        Field(ge=0, le=120),
        FREE("Film this much of each evaluation.", "seconds", EVALUATED, IN_TENSORBOARD),
    ] = 0.0
    workers: Annotated[
        Workers, FREE("What steps the envs; 0 for the trainer itself, or auto.", "processes")
    ] = "auto"
    threads: Annotated[
        Annotated[Int, Field(ge=1, le=1024)] | Literal["auto"],
        FREE("The learner's share of the CPU, or auto. It changes rounding.", "threads"),
    ] = "auto"
    fused: Annotated[
        bool,
        FREE(
            "Use a fast backend where it agrees with the plain code; false runs exactly that code. "
            "It changes rounding."
        ),
    ] = True
    compile: Annotated[bool, FREE("Compile the update with torch.compile; meant for CUDA.")] = False
    graphs: Annotated[
        bool | Literal["auto"],
        FREE(
            "Record updates and acting once, and replay them as CUDA graphs; auto does so unless "
            "runner.fused is off.",
            "",
            MAY_BE_CUDA,
        ),
    ] = "auto"
    tf32: Annotated[
        bool | Literal["convolutions"],
        FREE(
            "Let CUDA round the factors of products to 10 bits: true, false, or convolutions for "
            "those alone.",
            "",
            MAY_BE_CUDA,
        ),
    ] = "convolutions"
    deterministic: Annotated[
        bool,
        FREE(
            "Use only CUDA's deterministic kernels, which are slower, so that a run repeats and "
            "resumes exactly on the same GPU.",
            "",
            MAY_BE_CUDA,
        ),
    ] = False

    @property
    def scores_final_policy(self) -> bool:
        return bool(self.eval_episodes) or self.final_eval_episodes not in (0, "auto")


class MetricsSettings(Section):
    collectors: Annotated[
        tuple[str, ...],
        FREE("Where metrics go: console, pickle, tensorboard, wandb, mlflow, dopamine_logs."),
    ] = ("console", "pickle", "tensorboard")
    frequent_allowlist: Annotated[
        tuple[str, ...], FREE("The collectors that get the frequent metrics; [] means all.")
    ] = ("tensorboard", "wandb", "mlflow")
    frequent_period_steps: Annotated[
        Positive, FREE("How often those are written.", "steps", elsewhere="log_interval")
    ] = 500
    custom: Annotated[
        dict[str, dict[str, Any]], FREE("Your own collectors, as NAME: {_target_: module.Class}.")
    ] = {}


class CheckpointSettings(Section):
    period_minutes: Annotated[
        PositiveFloat, FREE("How often to save, besides at each iteration's end.", "minutes")
    ] = 10.0
    keep: Annotated[
        Int,
        Field(ge=2, le=1000),
        FREE("How many stay on disk. The older ones are fallbacks.", "checkpoints"),
    ] = 2
    keep_replay: Annotated[bool, FREE("Keep the replay on disk when the run finishes.")] = True
    snapshots: Annotated[
        bool, FREE("Keep the policy of each evaluation in snapshots/.", "", RUN_EVALUATES)
    ] = False


class GuardSettings(Section):
    strict: Annotated[bool, FREE("Stop at the first non-finite value.")] = False
    max_events: Annotated[
        Int,
        Field(ge=1, le=100_000),
        FREE("How many non-finite values within the window stop the run.", "events", LENIENT),
    ] = 20
    window_steps: Annotated[Positive, FREE("That window's length.", "steps", LENIENT)] = 10_000
