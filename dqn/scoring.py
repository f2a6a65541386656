"""Scoring a stored policy: the table on the screen, and `evaluation.json`."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from dqn.devices import choose_device
from dqn.envs import describe_env
from dqn.envs.protocol import describe_protocol
from dqn.errors import ConfigError, DqnError
from dqn.evaluation import Evaluator, mean_score
from dqn.files import user_path, write_json
from dqn.plugins import allow_local_imports, require_trust
from dqn.policy import Policy, find_policy
from dqn.scores import human_normalized, mean_interval
from dqn.settings import EvaluateSettings
from dqn.terminal import StatusLine, say
from dqn.types import Episode, VectorStep

EVALUATION_VERSION = 1


def evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Play the games, print the table, write `evaluation.json`, and return its content."""
    if settings.checkpoint is None:
        raise ConfigError("Say what to evaluate: checkpoint=RUN_FOLDER or checkpoint=POLICY_FILE.")
    path = find_policy(settings.checkpoint, "checkpoint")
    policy, device = Policy.load(path), choose_device(settings.device)
    require_trust(settings.trust, path, policy.env, agent=policy.network)
    allow_local_imports(policy.env)
    spec = describe_env(policy.env, policy.preprocessing)
    if spec != policy.spec:
        raise DqnError(
            f"{path} was trained on {policy.spec}, but {policy.env.id} here is {spec}. "
            "Install the version of the env that it was trained with."
        )
    output = user_path(settings.output) if settings.output else path.parent
    output.mkdir(parents=True, exist_ok=True)
    evaluator = Evaluator(
        policy.env,
        policy.preprocessing,
        spec,
        settings.epsilon,
        settings.fire_on_life_start,
        settings.workers,
    )
    say(f"Policy   {path} ({policy.env.id}, step {policy.steps:,})")
    rules = describe_protocol(policy.env, evaluator.protocol)
    say(f"Protocol {rules}, epsilon {settings.epsilon:g}")

    finished = faults = 0

    def on_step(step: VectorStep) -> None:
        nonlocal finished, faults
        finished += len(step.episodes)
        faults += int(step.bad_reward.sum() + step.bad_observation.sum())
        if line.due:
            line.show(
                finished / settings.episodes, f"{finished}/{settings.episodes} games", "playing"
            )

    with StatusLine() as line:
        games = evaluator.play(policy.build().to(device), settings.episodes, settings.seed, on_step)

    scores, mean = [game.score for game in games], mean_score(games)
    result = {
        "format_version": EVALUATION_VERSION,
        "game": policy.env.id,
        "policy": str(path),
        "policy_steps": policy.steps,
        "seed": settings.seed,
        "scores": scores,
        "lengths": [game.length for game in games],
        "mean": mean,
        "mean_interval": mean_interval(scores),
        "human_normalized": human_normalized(policy.env.id, mean),
        "capped_episodes": sum(game.truncated for game in games),
        "distinct_episodes": len({game.digest for game in games}),
        "non_finite_values": faults,
        "protocol": evaluator.protocol.model_dump(mode="json") | {"epsilon": settings.epsilon},
    }
    _print(games, result)
    write_json(output / "evaluation.json", result)
    say(f"Wrote {output / 'evaluation.json'}")
    return result


def _print(games: list[Episode], result: dict[str, Any]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("Game", "Score", "Steps", "Capped"):
        table.add_column(heading, justify="right")
    for number, game in enumerate(games, 1):
        table.add_row(
            str(number), f"{game.score:,.10g}", f"{game.length:,}", "yes" * game.truncated
        )
    Console().print(table)

    interval, normalized = result["mean_interval"], result["human_normalized"]
    spread = f" (95% interval {interval[0]:,.2f} to {interval[1]:,.2f})" if interval else ""
    say(f"Mean score        {result['mean']:,.2f}{spread}")
    share = "no human score for this game" if normalized is None else f"{normalized:.1%}"
    say(f"Human-normalised  {share}")
    say(f"Capped games      {result['capped_episodes']} of {len(games)}")
    say(f"Distinct games    {result['distinct_episodes']} of {len(games)}")
    if faults := result["non_finite_values"]:
        say(f"Warning: the env gave {faults} non-finite rewards or observations.")
