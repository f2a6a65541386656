"""`dqn evaluate` scores a stored policy, and writes `evaluation.json` and any films."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from dqn.envs.human_scores import human_normalized
from dqn.envs.protocol import describe_protocol
from dqn.errors import ConfigError, DqnError, explain
from dqn.evaluation.evaluator import Evaluator, game_seed, mean_score
from dqn.evaluation.video.encoders import encode_gif, write_mp4
from dqn.evaluation.video.film import Film, Picture
from dqn.runs.folder import RunFolder
from dqn.runs.policy import find_policy, open_policy
from dqn.settings import EvaluateSettings
from dqn.settings.keys import idle_keys
from dqn.support.devices import choose_device, torch_threads
from dqn.support.extras import require_extra
from dqn.support.files import user_path, write_bytes, write_json
from dqn.support.terminal import StatusLine, say
from dqn.types import Episode, VectorStep

EVALUATION_VERSION = 1
BOOTSTRAP_SAMPLES = 5_000


def evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Plays the episodes, prints the table, writes `evaluation.json` and returns its content."""
    if settings.checkpoint is None:
        raise ConfigError("Say what to evaluate: checkpoint=RUN_FOLDER or checkpoint=POLICY_FILE.")
    filming = settings.video or settings.gif
    if settings.panel and not filming:
        raise ConfigError("panel=true is part of a film. Add video=true or gif=true.")
    if settings.video:
        require_extra("video", "video=true")
    for key, reason in idle_keys(settings).items():
        if getattr(settings, key) != getattr(EvaluateSettings(), key):
            say(f"Warning: {key} has no effect, because {reason}.")
    path = find_policy(settings.checkpoint, "checkpoint")
    policy, device = open_policy(path, settings.trust), choose_device(settings.device)
    if settings.fire_on_life_start and not policy.env.is_atari:
        say("Warning: fire_on_life_start has no effect, because this env is not an Atari game.")
    output = user_path(settings.output) if settings.output else path.parent
    output.mkdir(parents=True, exist_ok=True)
    evaluator = Evaluator(
        policy.env,
        policy.preprocessing,
        policy.spec,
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
                finished / settings.episodes, f"{finished}/{settings.episodes} episodes", "playing"
            )

    network = policy.build().to(device)
    filmed = min(settings.video_episodes, settings.episodes) if filming else 0
    actions: dict[int, list[int]] = {index: [] for index in range(filmed)}
    with StatusLine() as line:
        episodes = evaluator.play(network, settings.episodes, settings.seed, on_step, actions)

    scores, mean = [episode.score for episode in episodes], mean_score(episodes)
    result = {
        "format_version": EVALUATION_VERSION,
        "game": policy.env.id,
        "policy": str(path),
        "policy_steps": policy.steps,
        "seed": settings.seed,
        "scores": scores,
        "lengths": [episode.length for episode in episodes],
        "mean": mean,
        "mean_interval": mean_interval(scores),
        "human_normalized": human_normalized(policy.env.id, mean),
        "capped_episodes": sum(episode.truncated for episode in episodes),
        "distinct_episodes": len({episode.digest for episode in episodes}),
        "non_finite_values": faults,
        "protocol": evaluator.protocol.model_dump(mode="json") | {"epsilon": settings.epsilon},
    }
    _print(episodes, result)
    write_json(RunFolder(output).evaluation, result)
    say(f"Wrote {RunFolder(output).evaluation}")
    for index, taken in actions.items():  # films come last, so that a failure loses no score
        panel = network if settings.panel else None
        film = Film(evaluator, game_seed(settings.seed, index), taken, episodes[index], panel)
        _write_films(film, output / f"game-{index + 1}", settings)
    return result


def mean_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Returns the mean's 95% percentile-bootstrap interval, or None for a single episode."""
    if len(scores) < 2:
        return None
    rng, values = np.random.default_rng(0), np.array(scores)
    means = [rng.choice(values, len(values)).mean() for _ in range(BOOTSTRAP_SAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def _write_films(film: Film, stem: Path, settings: EvaluateSettings) -> None:
    def shown(pictures: Iterator[Picture]) -> Iterator[Picture]:
        expected = len(film.actions) * film.evaluator.protocol.frame_skip
        for count, picture in enumerate(pictures):
            if line.due:
                line.show(count / expected, f"{count:,} frames", f"filming {stem.name}")
            yield picture

    try:
        with torch_threads(1):
            if settings.video:
                with StatusLine() as line:
                    write_mp4(stem.with_suffix(".mp4"), shown(film.pictures()))
                say(f"Wrote {stem}.mp4")
            if settings.gif:
                gif = encode_gif(film.pictures(steady=True), settings.gif_seconds)
                write_bytes(stem.with_suffix(".gif"), gif)
                say(f"Wrote {stem}.gif")
    except Exception as error:
        raise DqnError(f"The scores are saved, but filming failed. {explain(error)}") from error


def _print(episodes: list[Episode], result: dict[str, Any]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("Episode", "Score", "Steps", "Capped"):
        table.add_column(heading, justify="right")
    for number, episode in enumerate(episodes, 1):
        table.add_row(
            str(number), f"{episode.score:,.10g}", f"{episode.length:,}", "yes" * episode.truncated
        )
    Console().print(table)

    interval, normalized = result["mean_interval"], result["human_normalized"]
    spread = f" (95% interval {interval[0]:,.2f} to {interval[1]:,.2f})" if interval else ""
    say(f"Mean score        {result['mean']:,.2f}{spread}")
    share = "no human score for this game" if normalized is None else f"{normalized:.1%}"
    say(f"Human-normalised  {share}")
    say(f"Capped episodes   {result['capped_episodes']} of {len(episodes)}")
    say(f"Distinct episodes {result['distinct_episodes']} of {len(episodes)}")
    if faults := result["non_finite_values"]:
        say(f"Warning: the env gave {faults} non-finite rewards or observations.")
