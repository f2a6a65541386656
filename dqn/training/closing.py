"""The closing evaluation, which scores the final policy on enough episodes to be quoted.

It is kept apart from the evaluations of the iterations. Callbacks, logs and checkpoints never see
it, so a run that is taken further equals one that never stopped here.
"""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dqn.agent.held_out import AGREEMENT, LOSS
from dqn.envs.catalog import reference_scores
from dqn.errors import DamagedFileError
from dqn.evaluation.evaluator import Evaluator
from dqn.evaluation.scoring import Scoring
from dqn.evaluation.tally import describe_stuck, shown
from dqn.networks import QNetwork
from dqn.networks.mps import place
from dqn.runs.archive import stored_checksum
from dqn.runs.evaluations import Protocol, keep
from dqn.runs.folder import RunFolder
from dqn.runs.policy import Policy
from dqn.runs.trust import policy_commands
from dqn.support.terminal import command, duration, wrapped
from dqn.training.checks.cautions import why_no_update
from dqn.training.evaluation import FEW_STEPS, QUOTABLE, closing_episodes
from dqn.training.reporter import Closing
from dqn.training.supervisor import RunSupervisor
from dqn.training.verdict import FEWEST_EPISODES, MANY_EPISODES, is_clearly_better, is_open, lead
from dqn.types import Episode

GLANCE_EPISODES = 8
GLANCE_STEPS = 1_000
logger = logging.getLogger(__name__)


def evaluate_closing(supervisor: RunSupervisor) -> None:
    """Call it right after a save, so that the policy file holds the weights that play."""
    runner, folder = supervisor.runner, supervisor.folder
    settings, steps = runner.settings, runner.progress.steps
    stopped = runner.stopped_by_evaluation
    if not (count := closing_episodes(settings, steps, runner.reporter.episode_steps, stopped)):
        return
    default = Protocol.default(runner.evaluation.policy_env(), settings.preprocessing)
    protocol = replace(default, epsilon=settings.runner.eval_epsilon)
    departures, policy = protocol.departures_from(default), folder.latest_policy
    scoring = Scoring(
        policy,
        stored_checksum(policy, "policy"),
        steps,
        runner.envs.spec,
        protocol,
        departures,
        departures,
        count,
        QUOTABLE.seed,
        runner.code,
    )
    used = runner.evaluation.evaluator
    evaluator = scoring.evaluator(used.workers, used.fused)
    watch = runner.evaluation.watching(partial(supervisor.poll, evaluating=True), count)
    episodes, result = scoring.play(runner.agent.policy, evaluator, watch)
    keep(scoring.kept_in(folder.path), result)
    if faults := result["non_finite_values"]:
        logger.warning("In the closing evaluation, the env gave %d non-finite values.", faults)
    compared, best = {}, _earlier_best(supervisor)
    if count >= FEWEST_EPISODES:
        compared = _compare(supervisor, evaluator, episodes, best)
    stuck, best_step = describe_stuck(episodes), best.steps if best else None
    runner.reporter.closing = Closing(
        result["mean"], result["human_normalized"], count, stuck, compared, best_step
    )


def _earlier_best(supervisor: RunSupervisor) -> Policy | None:
    best = supervisor.summary.best
    if best and best[1] != supervisor.runner.progress.steps:
        with suppress(DamagedFileError):
            return Policy.load(supervisor.folder.best_policy)
    return None


def _compare(
    supervisor: RunSupervisor, evaluator: Evaluator, latest: list[Episode], best: Policy | None
) -> dict[str, list[float]]:
    """Has the best policy and random play take the same episodes, and more while that is cheap."""
    runner = supervisor.runner
    played = {"latest": list(latest)}
    players = {"latest": (evaluator, runner.agent.policy)}

    def play(player: Evaluator, network: QNetwork, start: int, stop: int) -> list[Episode]:
        watch = runner.evaluation.watching(partial(supervisor.poll, evaluating=True), stop - start)
        return player.play(network, stop - start, QUOTABLE.seed, watch, start=start)

    def scores_of(count: int) -> dict[str, list[float]]:
        for name, player in players.items():
            played[name] = played.get(name, []) + play(*player, len(played.get(name, [])), count)
        return {name: [one.score for one in episodes] for name, episodes in played.items()}

    if best:
        env = evaluator.env.with_wrapper_states(best.env.wrapper_states)
        players["best"] = (replace(evaluator, env=env), place(best.build(), runner.agent.device))
    scores, random = scores_of(len(latest)), replace(evaluator, epsilon=1.0)
    if not (best and lead(scores["best"], scores["latest"]) > 1):
        count = min(len(latest), GLANCE_EPISODES)
        glance = play(_brief(random, latest), runner.agent.policy, 0, count)
        if is_clearly_better(scores["latest"], [one.score for one in glance]):
            return scores
    players["random"] = (random, runner.agent.policy)
    scores = scores_of(len(latest))
    while is_open(scores) and (count := len(scores["latest"])) < MANY_EPISODES:
        if sum(one.length for episodes in played.values() for one in episodes) > FEW_STEPS:
            break
        scores = scores_of(2 * count)
    return scores


def _brief(random: Evaluator, latest: list[Episode]) -> Evaluator:
    """Random play may take far longer to end an episode, and a good run need not wait for that."""
    rules = random.preprocessing
    steps = max(GLANCE_STEPS, *(episode.length for episode in latest))
    frames = steps * rules.frame_skip + rules.noop_max_frames if random.env.is_atari else steps
    cap = {"max_episode_frames": min(frames, rules.max_episode_frames)}
    return replace(random, preprocessing=rules.model_copy(update=cap))


def log_last_message(supervisor: RunSupervisor) -> None:
    """What a run says when it has finished. Call it once the summary is written."""
    runner, folder, summary = supervisor.runner, supervisor.folder, supervisor.summary.content
    settings, steps, reporter = runner.settings, runner.progress.steps, runner.reporter
    if not runner.agent.updates:
        reason = why_no_update(settings, steps) or "the replay never held agent.batch_size steps."
        logger.warning("Nothing was learned, as the run made no update: %s", reason)
    score = ""
    if summary["eval_score"] is not None:
        episodes = summary["final_eval_episodes"]
        score = f",\nwith an evaluation score of {shown(summary['eval_score'])}"
        score += f" (episodes: {episodes})" * bool(episodes)
    elif reporter.eval_score is not None and reporter.eval_step:
        score = (
            f",\nwith no final evaluation (the last, at step {reporter.eval_step}, "
            f"gave {shown(reporter.eval_score)})"
        )
    cause = ": ".join(runner.callbacks.requests.stop or [f"runner.{summary['stopped_by']}"])
    where = f"{'update' if settings.dataset else 'step'} {steps}"
    lines = [f"Finished at {where} after {duration(runner.watch.seconds)} ({cause}){score}."]
    if reporter.closing and reporter.closing.human_normalized is not None:
        lines.append(f"A human tester scores {reference_scores()[settings.env.id][1]:,g}.")
    if held_out := reporter.held_out:
        lines.append(
            f"On the held-out episodes, the loss is {held_out[LOSS]:.3g},\n"
            f"and the policy takes the logged action in {held_out[AGREEMENT]:.1%} of the steps."
        )
    if settings.env.is_stand_in:
        export = command("export", "checkpoint", folder.path)
        logger.info("\n".join([*lines, "To export the policy:", f"  {export}"]))
        return
    if reporter.closing and reporter.closing.stuck:
        lines.append(wrapped(reporter.closing.stuck, indent=0))
    which, source = "the policy", folder
    if verdict := summary["verdict"]:
        lines.append(wrapped(verdict["text"], indent=0))
        if verdict["kind"] != "no_better_than_random":
            # The command takes a policy file where it takes a folder.
            which, source = "the best policy", RunFolder(folder.best_policy)
    for verb, typed in policy_commands(source, settings).items():
        lines += [f"To {verb} {which}:", f"  {typed}"]
    logger.info("\n".join(lines))
