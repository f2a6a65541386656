"""What a run says about itself."""

import shlex
import sys
from pathlib import Path

from dqn.envs.catalog import find_game
from dqn.envs.protocol import describe_protocol
from dqn.runner import Runner
from dqn.settings import Settings
from dqn.terminal import duration
from dqn.training.build import Resources
from dqn.types import EnvSpec

# At tens of milliseconds each, this many updates of the Nature network take a CPU hours.
SLOW_UPDATES = 200_000


def banner(settings: Settings, spec: EnvSpec, resources: Resources, rows: dict[str, str]) -> str:
    agent, runner, protocol = settings.agent, settings.runner, settings.preprocessing
    minutes = runner.max_minutes
    learning = [
        f"{agent.network.encoder if spec.is_image else 'mlp'} network",
        f"{settings.buffer.sampling} replay of {settings.buffer.capacity:,}",
        "clipped rewards" if protocol.clip_rewards else "raw rewards",
    ]
    rules = describe_protocol(settings.env, protocol)
    if find_game(settings.env.id):
        rules = f"{settings.choices.get('preprocessing', 'custom')}: {rules}"
        terminal = protocol.life_loss_terminal or agent.life_loss_terminal
        learning.append(f"a lost life is {'' if terminal else 'not '}terminal")
    rows = {
        "Game": f"{settings.env.id}, {spec.num_actions} actions, observations "
        f"{spec.observation_shape} {spec.dtype}, seed {settings.seed}",
        "Protocol": rules,
        "Agent": f"{settings.choices.get('agent', 'custom')}: {', '.join(learning)}",
        "Budget": f"{runner.total_steps:,} steps" + (f" or {minutes:g} minutes" if minutes else ""),
        "Machine": f"{resources.device} (threads: {resources.threads}, envs: {runner.num_envs}, "
        f"env workers: {resources.workers})",
    } | rows
    lines = [f"{label:<9}{text}" for label, text in rows.items()]
    heavy = spec.is_image and agent.network.encoder == "nature"
    long = runner.total_steps / agent.steps_per_update > SLOW_UPDATES and (minutes or 120) >= 120
    if resources.device.type == "cpu" and heavy and long:
        lines.append("This run will take many hours on a CPU. agent=fast learns in minutes.")
    return "\n".join(lines)


def tensorboard_command(folder: Path) -> str:
    beside_python = Path(sys.executable).with_name("tensorboard")
    program = str(beside_python) if beside_python.exists() else "tensorboard"
    return shlex.join([program, "--logdir", str(folder)])


def status(runner: Runner, seconds_allowed: float, evaluating: bool) -> tuple[float, str, str]:
    """The share done, a headline and details."""
    progress, total = runner.progress, runner.settings.runner.total_steps
    speed = progress.steps_per_second
    left = min(seconds_allowed, (total - progress.steps) / speed if speed else float("inf"))
    headline = f"{progress.steps:,}/{total:,} steps"
    if left < float("inf"):
        headline += f", {duration(left)} left"
    if evaluating or runner.warming_up:
        headline += " (evaluating)" if evaluating else " (warming up)"
    score = runner.reporter.recent_score
    details = [
        "no game finished yet" if score is None else f"recent score {score:.1f}",
        f"epsilon {runner.epsilon:.3f}",
        f"{speed or progress.steps / runner.watch.seconds:,.0f} steps/s",
    ]
    minutes = runner.settings.runner.max_minutes
    time_used = 1 - seconds_allowed / (60 * minutes) if minutes else 0
    return max(progress.steps / total, time_used), headline, " | ".join(details)
