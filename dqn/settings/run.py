"""A training run as a whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field

from dqn.settings.agent import AgentSettings
from dqn.settings.buffer import BufferSettings
from dqn.settings.commands import DEVICES, TRUST
from dqn.settings.conditions import ONLINE, switched_on
from dqn.settings.data import DataSettings, GivenData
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
    differences,
)
from dqn.settings.keys import COMMAND, FIXED, FREE, LABEL, LEARNING, Condition
from dqn.settings.parts import CallbackSettings, DiagnosticsSettings, PartName


def _one_folder(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or not name.isprintable() or len(name.encode()) > 200:
        raise ValueError("should be a single folder name of up to 200 bytes (run_dir takes a path)")
    return name


def _without_nulls(entries: Any) -> Any:
    if not isinstance(entries, dict):
        return entries
    return {name: entry for name, entry in entries.items() if entry is not None}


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


class Command(NamedTuple):
    overrides: tuple[str, ...]
    config_dir: str | None


@dataclass(frozen=True)
class _Origin:
    """Equal settings are equal however they were spelt."""

    given: frozenset[str] | None = field(default=None, compare=False)
    command: Command | None = field(default=None, compare=False)
    composed: str = field(default="", compare=False)  # the settings that the command gave, as JSON


class Settings(Section):
    """One training run."""

    seed: Annotated[
        Seed, FIXED("With the thread count, it fixes the weights on a CPU.", "number")
    ] = 0
    device: Annotated[Device, FREE(DEVICES, elsewhere="cuda gpu")] = "auto"
    name: Annotated[
        Annotated[str, AfterValidator(_one_folder)] | None,
        LABEL(
            "The experiment's folder under outputs/; null for a timestamp.", elsewhere="exp_name"
        ),
    ] = None
    run_dir: Annotated[
        str | None,
        COMMAND(
            "This run's folder, in place of one under outputs/NAME.",
            elsewhere="base_dir logdir log_dir",
        ),
    ] = None
    resume: Annotated[str | None, COMMAND("A run folder to go on with.")] = None
    warm_start: Annotated[
        str | None,
        FIXED(
            "A run folder, policy file, pretrained:GAME or hf://OWNER/NAME to take weights from."
        ),
    ] = None
    warm_start_optimizer: Annotated[
        bool,
        FIXED("Also take the optimiser's state, if there is one.", "", switched_on("warm_start")),
    ] = True
    dataset: Annotated[
        str | None,
        LEARNING("A Minari data set, by its id or its folder, to learn from without playing."),
    ] = None
    demonstrations: Annotated[
        str | None, LEARNING("A Minari data set to learn from first, and then beside its own play.")
    ] = None
    dry_run: Annotated[
        bool, COMMAND("Check the settings, estimate memory, disk and time, and write nothing.")
    ] = False
    trust: Annotated[bool, COMMAND(TRUST)] = False
    objective: Annotated[
        Literal["eval_score", "best_score", "train_score"],
        FREE("What a search maximises: eval_score, best_score or train_score."),
    ] = "eval_score"
    env: EnvSettings = EnvSettings()
    preprocessing: Preprocessing = Preprocessing()
    data: DataSettings = DataSettings()
    buffer: BufferSettings = BufferSettings()
    agent: AgentSettings = AgentSettings()
    runner: RunnerSettings = RunnerSettings()
    metrics: MetricsSettings = MetricsSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    guards: GuardSettings = GuardSettings()
    diagnostics: DiagnosticsSettings = DiagnosticsSettings()
    callbacks: Annotated[
        dict[PartName, CallbackSettings],
        BeforeValidator(_without_nulls),
        LEARNING(
            "Your callbacks, as NAME: module.Name or NAME: {part, options}; null removes one."
        ),
    ] = {}
    objects: Annotated[
        dict[str, str],
        LEARNING("A checksum of each env or part that Python gave. dqn.api fills it in."),
    ] = {}
    choices: Annotated[dict[str, str], LABEL("The option taken in each config group.")] = {}

    _origin: _Origin = _Origin()
    _data: GivenData = GivenData()

    @property
    def data_name(self) -> str | None:
        return self.dataset or self.demonstrations

    @property
    def given_data(self) -> Any:
        """The data set, if Python gave that in place of an id."""
        return self._data.dataset

    def with_given_data(self, dataset: Any) -> Self:
        copy = self.model_copy()
        copy._data = GivenData(dataset)
        return copy

    @property
    def given_keys(self) -> frozenset[str]:
        """The keys that the user set, and not a packaged config file."""
        given = self._origin.given
        return frozenset(differences(Settings(), self)) if given is None else given

    def with_given_keys(self, keys: Iterable[str]) -> Self:
        copy = self.model_copy()
        copy._origin = replace(self._origin, given=frozenset(keys))
        return copy

    @property
    def command(self) -> Command | None:
        """What these settings were composed from, unless they were loaded or edited."""
        return self._origin.command if self._origin.composed == self.model_dump_json() else None

    def with_command(self, command: Command) -> Self:
        copy = self.model_copy()
        copy._origin = replace(self._origin, command=command, composed=self.model_dump_json())
        return copy

    @property
    def plugins(self) -> list[str]:
        """The import paths of the user's parts that learning depends on."""
        callbacks = [entry.part for entry in self.callbacks.values()]
        return [*self.agent.plugins, *self.buffer.plugins, *callbacks]

    @property
    def learns_from_rollouts(self) -> bool:
        """Such an agent has neither a replay nor a target network."""
        return self.buffer.sampling == "rollout"

    @property
    def mixes_on_host(self) -> bool:
        """Whether its batches are of a kind that only the host assembles."""
        return bool(self.demonstrations or (self.dataset and self.learns_from_rollouts))

    @property
    def transitions_held(self) -> int:
        """The size of the ring."""
        if self.learns_from_rollouts and not self.dataset:
            return self.buffer.rollout_steps * self.runner.num_envs
        return self.buffer.capacity

    @property
    def transitions_stored(self) -> int:
        """The most that the ring comes to hold."""
        held = self.transitions_held
        return held if self.dataset else min(held, self.runner.total_steps)

    @property
    def life_loss_terminal(self) -> bool:
        return self.preprocessing.life_loss_terminal or self.agent.life_loss_terminal
