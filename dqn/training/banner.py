"""What a run says about itself."""

import os
import re
import shutil
import sys
from pathlib import Path

from dqn.agent.held_out import AGREEMENT, LOSS
from dqn.data.loading import survey
from dqn.envs.protocol import describe_part, describe_protocol
from dqn.evaluation.tally import shown
from dqn.networks.encoders import encoder_name
from dqn.settings import Settings
from dqn.settings.fields import is_plugin
from dqn.support.terminal import WIDTH, duration, folded_command
from dqn.training.build import Resources
from dqn.training.evaluation import closing_episodes
from dqn.training.loop import Runner
from dqn.types import EnvSpec

# At tens of milliseconds each, this many updates of the Nature network take a CPU hours.
SLOW_UPDATES = 200_000
LABEL_WIDTH = 9


def banner(
    settings: Settings,
    spec: EnvSpec,
    resources: Resources,
    rows: dict[str, str],
    folder: Path | None = None,
) -> str:
    agent, runner, protocol = settings.agent, settings.runner, settings.preprocessing
    minutes = runner.max_minutes
    learning = _parts(settings, spec)
    rules = describe_protocol(settings.env, protocol)
    if settings.env.is_atari:
        rules = f"{settings.choices.get('preprocessing', 'custom')}: {rules}"
        learning.append(f"a lost life is {'' if settings.life_loss_terminal else 'not '}terminal")
    budget = f"{runner.total_steps:,} {step_name(settings)}"
    budget += f" or {minutes:g} minutes" if minutes else ""
    if settings.demonstrations:
        budget += f", after {settings.data.pretrain_updates:,} updates on the demonstrations"
    elif not settings.dataset and 0 < runner.warmup_steps < runner.total_steps:
        budget += f", of which the first {runner.warmup_steps:,} have no updates"
    goal, game = runner.stop_at_score, "no env" if settings.env.is_stand_in else settings.env.id
    envs = (
        "" if settings.dataset else f", envs: {runner.num_envs}, env workers: {resources.workers}"
    )
    rows = {
        "Game": f"{game}, {spec.num_actions} actions, seed {settings.seed}",
        **({"Data": _describe_data(settings)} if settings.data_name else {}),
        "Input": describe_inputs(settings, spec),
        **({} if settings.env.is_stand_in else {"Protocol": rules}),
        "Agent": f"{settings.choices.get('agent', 'custom')}: {', '.join(learning)}",
        "Budget": budget,
        **({} if goal is None else {"Goal": f"it stops once an evaluation reaches {goal:g}"}),
        "Machine": f"{resources.device} (threads: {resources.threads}{envs})",
    } | rows
    lines = [_row(label, text) for label, text in rows.items()]
    if folder:
        fits = LABEL_WIDTH + len(str(folder)) <= WIDTH or not folder.is_relative_to(Path.cwd())
        lines.append(f"{'Folder':<{LABEL_WIDTH}}{folder if fits else os.path.relpath(folder)}")
        if "tensorboard" in settings.metrics.collectors:
            lines.append(f"{'Watch':<{LABEL_WIDTH}}{tensorboard_command(folder)}")
    heavy = spec.is_image and agent.network.has_large_encoder
    updates = runner.total_steps / (1 if settings.dataset else agent.steps_per_update)
    long = updates > SLOW_UPDATES and (minutes or 120) >= 120
    if resources.device.type == "cpu" and heavy and long:
        lines.append("This run will take many hours on a CPU. agent=sprint learns in minutes.")
    return "\n".join(lines)


def step_name(settings: Settings) -> str:
    return "updates" if settings.dataset else "steps"


def _describe_data(settings: Settings) -> str:
    found, name = survey(settings), "a table" if settings.given_data else settings.data_name
    return (
        f"{name}, {found.steps:,} steps in {found.episodes:,} episodes, "
        f"with a mean score of {shown(found.mean_score)}"
        + f", and {len(found.held_out):,} of them held out"
        * bool(found.held_out)
    )


def speed_row(runner: Runner, resources: Resources) -> str:
    """How the agent acts and learns, and where batches are assembled, with any reason why."""
    buffer, tf32 = runner.settings.buffer, runner.settings.runner.tf32
    items, on_cuda = [runner.learner.backend.describe()], resources.device.type == "cuda"
    if runner.learner.source.is_on_device:
        items.append("the replay is on the device")
    elif on_cuda:
        wanted = buffer.storage == "auto" and runner.settings.runner.fused
        wanted = wanted and not (
            runner.settings.agent.network.memory or runner.settings.mixes_on_host
        )
        why = "as it is prefetched" if buffer.prefetch else "as the GPU lacks room for it"
        why = "as the device's differs" if resources.device_replay else why
        items.append("the replay is on the host" + f" ({why})" * wanted)
    if on_cuda:
        items.append({True: "TF32", False: "no TF32", "convolutions": "TF32 in convolutions"}[tf32])
    return _row("Speed", ", ".join(items))


def _row(label: str, text: str) -> str:
    """Wrapped after commas, so that no item of a list is split."""
    lines = [f"{label:<{LABEL_WIDTH - 1}}"]
    for item in re.split(r"(?<=[a-z)\d],) (?![^(]*\))", text):
        if len(lines[-1]) >= LABEL_WIDTH and len(lines[-1]) + len(item) >= WIDTH:
            lines.append(" " * (LABEL_WIDTH - 1))
        lines[-1] += f" {item}"
    return "\n".join(lines)


def _parts(settings: Settings, spec: EnvSpec) -> list[str]:
    """The algorithm in words, without what plain DQN lacks too."""
    agent, network, held = settings.agent, settings.agent.network, settings.transitions_held
    encoder = " and ".join(dict.fromkeys(encoder_name(part, network) for part in spec.seen_parts))
    rollout = settings.learns_from_rollouts
    parts = {
        f"{encoder} network": True,
        f"{network.memory} memory on sequences of {agent.unroll.steps}": network.memory,
        f"{network.head} head": network.head != "scalar",
        "regularised dueling" if network.dueling_penalty else "dueling": network.dueling,
        "noisy": network.noisy,
        f"{agent.target.rule} target": agent.target.rule != "max",
        f"{agent.n_step}-step returns": agent.n_step > 1,
        f"Q(lambda) on rollouts of {held:,}": rollout,
        f"{settings.buffer.sampling} replay of {held:,}": not rollout,
        **{f"{name} loss": term.is_on for name, term in agent.loss_terms.items()},
        f"{agent.exploration.rule} exploration": agent.exploration.rule != "epsilon_greedy",
        agent.optimizer.name: is_plugin(agent.optimizer.name),
        "annealed horizon": agent.horizon.is_annealed,
        "resets": agent.reset.period_updates,
        "ReDo": agent.redo.period_updates,
        **{f"{name} callback": True for name in settings.callbacks},
        "augmentation": agent.augmentation.shift_pixels or agent.augmentation.intensity,
        "clipped rewards" if settings.preprocessing.clip_rewards else "raw rewards": True,
        "scaled values": network.scale_values,
        "reward terms": agent.rewards.life_penalty.is_on or agent.rewards.plugins,
    }
    return [part for part, present in parts.items() if present]


def tensorboard_command(folder: Path) -> str:
    program = shutil.which("tensorboard", path=Path(sys.executable).parent) or "tensorboard"
    words, here = [program, "--logdir", str(folder)], Path.cwd()
    if LABEL_WIDTH + len(str(folder)) > WIDTH and folder.is_relative_to(here):
        # It is pasted into another terminal, which may be in another folder.
        words = ["cd", str(here), "&&", program, "--logdir", os.path.relpath(folder)]
    return folded_command(words, LABEL_WIDTH)


def status(runner: Runner, seconds_allowed: float, evaluating: bool) -> tuple[float, str, str]:
    """The share done, a headline and details."""
    progress, total = runner.progress, runner.settings.runner.total_steps
    speed, unit = progress.steps_per_second, step_name(runner.settings)
    if runner.learner.source.is_pretraining:
        done, due = runner.agent.updates, runner.settings.data.pretrain_updates
        return done / due, f"{done:,}/{due:,} updates", "learning from the demonstrations alone"
    left = seconds_allowed
    if speed:
        pause_per_step = runner.watch.spent_on("evaluation", "saving") / progress.steps
        left = min(left, (total - progress.steps) * (1 / speed + pause_per_step))
        if progress.steps < total:  # the closing evaluation plays two policies, and does not learn
            length = runner.reporter.episode_steps
            left += closing_episodes(runner.settings, total, length, False) * length / speed
    headline = f"{progress.steps:,}/{total:,} {unit}"
    if left < float("inf"):
        may_stop_sooner = runner.settings.runner.stop_at_score is not None
        headline += f", {'at most ' * may_stop_sooner}{duration(left)} left"
    if evaluating or runner.warming_up:
        headline += " (evaluating)" if evaluating else " (warming up)"
    score = runner.reporter.recent_score
    details = [
        "no episode finished yet" if score is None else f"recent score {shown(score)}",
        f"epsilon {runner.epsilon:.3f}",
        f"{speed or progress.steps / runner.watch.seconds:,.0f} {unit}/s",
    ]
    if runner.settings.dataset:
        details[:2] = [_describe_offline(runner)]
    if evaluating and runner.evaluation.tally:
        details[1:] = [f"played {runner.evaluation.tally}"]
    minutes = runner.settings.runner.max_minutes
    time_used = 1 - seconds_allowed / (60 * minutes) if minutes else 0
    return max(progress.steps / total, time_used), headline, " | ".join(details)


def _describe_offline(runner: Runner) -> str:
    if (score := runner.reporter.eval_score) is not None:
        return f"last evaluation {shown(score)}"
    if held_out := runner.reporter.held_out:
        return f"held-out loss {held_out[LOSS]:.3g}, agreement {held_out[AGREEMENT]:.0%}"
    return "not measured yet"


def describe_inputs(settings: Settings, spec: EnvSpec) -> str:
    """What was recognised in the observations, and the encoder that each part gets."""
    network = settings.agent.network
    parts = [
        f"{describe_part(spec, part)} as {part.dtype} into {encoder_name(part, network)}"
        for part in spec.seen_parts
    ]
    return ", ".join(parts + ["a mask of legal actions"] * spec.is_masked)
