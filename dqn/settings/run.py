"""A training run as a whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator

from dqn.settings.agent import AgentSettings
from dqn.settings.buffer import BufferSettings
from dqn.settings.commands import DEVICES, TRUST
from dqn.settings.conditions import switched_on
from dqn.settings.data import DataSettings, GivenData
from dqn.settings.env import EnvSettings, Preprocessing
from dqn.settings.fields import (
    Device,
    Section,
    Seed,
    differences,
)
from dqn.settings.keys import COMMAND, FIXED, FREE, LABEL, LEARNING
from dqn.settings.parts import CallbackSettings, DiagnosticsSettings, PartName
from dqn.settings.runner import CheckpointSettings, GuardSettings, MetricsSettings, RunnerSettings


def _one_folder(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or not name.isprintable() or len(name.encode()) > 200:
        raise ValueError("should be a single folder name of up to 200 bytes (run_dir takes a path)")
    return name


def _without_nulls(entries: Any) -> Any:
    if not isinstance(entries, dict):
        return entries
    return {name: entry for name, entry in entries.items() if entry is not None}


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
