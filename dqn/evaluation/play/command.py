"""Opens the policy, prints the page's address, and plays until it is stopped."""

import platform
import queue
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dqn.data.recorder import Recorder
from dqn.data.writer import DatasetWriter
from dqn.envs import describe_env
from dqn.envs.protocol import describe_protocol
from dqn.errors import ConfigError
from dqn.evaluation.arithmetic import computing_as_trained
from dqn.evaluation.evaluator import Evaluator
from dqn.evaluation.play.follower import Follower
from dqn.evaluation.play.server import HOST, PageServer, serving
from dqn.evaluation.play.session import Session
from dqn.evaluation.recording import describe_recording
from dqn.networks import build_network
from dqn.networks.mps import place
from dqn.runs.folder import LATEST_POLICY
from dqn.runs.policy import Policy, find_policy, open_policy
from dqn.runs.published import PRETRAINED, is_address, pretrained_policies
from dqn.runs.trust import allow_local_imports
from dqn.settings import PlaySettings, Settings
from dqn.support.devices import choose_device, torch_threads
from dqn.support.files import user_path
from dqn.support.terminal import say

IDLE_SECONDS = 0.1
FIRST_SHOWN = f"{PRETRAINED}breakout"


def play(settings: PlaySettings, game: Settings | None = None) -> None:
    """`game` describes the env that `settings.game` names."""
    if settings.checkpoint and game:
        raise ConfigError("A policy plays its own env. Give checkpoint= or env=, and not both.")
    if settings.record and not (settings.checkpoint or game):
        raise ConfigError("Say what to record: add env=NAME, or checkpoint=POLICY for its env.")
    writer = DatasetWriter(settings.record) if settings.record else None
    with (
        TemporaryDirectory() as folder,
        torch_threads(1),  # leaves the cores to a run that is training
        suppress(KeyboardInterrupt),  # which is how this command is meant to end
        serving(settings.port) as server,
    ):
        checkpoint = settings.checkpoint or FIRST_SHOWN
        if game:
            _untrained(game).save(Path(checkpoint := str(Path(folder, LATEST_POLICY))))
        while True:
            checkpoint = _show(checkpoint, settings, server, writer)
    if writer:
        say(describe_recording(writer))


def _untrained(game: Settings) -> Policy:
    allow_local_imports(game.env)
    spec, network = describe_env(game.env, game.preprocessing), game.agent.network
    weights = build_network(spec, network).weights()
    return Policy(game.env, game.preprocessing, network, spec, weights, steps=0)


def _show(
    checkpoint: str, settings: PlaySettings, server: PageServer, writer: DatasetWriter | None
) -> str:
    """Plays one policy until the page picks another, which it returns."""
    path, device = find_policy(checkpoint, "checkpoint"), choose_device(settings.device)
    policy = open_policy(path, settings.trust or bool(settings.game))
    if settings.fire_on_life_start and not policy.env.is_atari:
        say("Warning: fire_on_life_start has no effect, because this env is not an Atari game.")
    evaluator = Evaluator(
        policy.env, policy.preprocessing, policy.spec, settings.epsilon, settings.fire_on_life_start
    )
    network, whole_run = place(policy.build(), device), user_path(checkpoint).is_dir()
    follower = Follower(path, policy, network, whole_run)
    rules = f"{describe_protocol(policy.env, evaluator.protocol)}, epsilon {settings.epsilon:g}"
    label = "an untrained network" if settings.game else is_address(checkpoint) and checkpoint
    about: dict[str, Any] = {
        "game": policy.env.id,
        "source": label or str(path.parent if whole_run else path),
        "protocol": rules,
        "pretrained": None,
    }
    if checkpoint.startswith(PRETRAINED) and not writer:  # a data set is of one game
        about["pretrained"] = {"shown": path.stem, "games": [*pretrained_policies()]}
    with (
        computing_as_trained(path, device),
        closing(follower),
        _recording(writer, evaluator) as recorder,
        closing(Session(evaluator, network, follower, settings, recorder)) as session,
    ):
        say(f"Policy   {label or path} ({policy.env.id}, step {policy.steps:,})\nProtocol {rules}")
        if writer:
            say(f"Records  the steps that you play, as {writer.name}")
        if session.no_picture:
            say(f"Warning: {session.no_picture}")
        if not server.is_watched:
            port = server.server_port
            say(
                f"\nOpen     {server.url}\n\nFrom another machine, first run this there:\n"
                f"  ssh -N -L {port}:{HOST}:{port} {platform.node()}\nCtrl-C stops."
            )
        return PRETRAINED + keep_playing(session, server, about)


def _recording(
    writer: DatasetWriter | None, evaluator: Evaluator
) -> AbstractContextManager[Recorder | None]:
    if writer is None:
        return nullcontext()
    return closing(Recorder(writer, evaluator.env, evaluator.protocol, "a person at the keyboard"))


def keep_playing(session: Session, server: PageServer, about: dict[str, Any]) -> str:
    """The game stays in the main thread, as some envs can draw in no other."""
    changed = True
    while True:
        if changed:
            server.publish(session.view() | about)
        wait = session.seconds_to_wait if server.is_watched else None
        try:
            request = server.requests.get(timeout=min(IDLE_SECONDS, 1 if wait is None else wait))
        except queue.Empty:
            if changed := wait is not None and wait <= IDLE_SECONDS:
                session.advance()
        else:
            if about["pretrained"] and request.pretrained in about["pretrained"]["games"]:
                return str(request.pretrained)
            session.obey(request)
            changed = True
        if server.is_watched:
            changed |= session.follow_run()
