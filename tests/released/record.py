"""Records a release: tiny run folders that it wrote, and what programs may rely on.

    git worktree add ../release COMMIT
    PYTHONPATH=../release:tests:tests/helpers python -P -m released.record tests/released/NAME

It uses the release's own import paths, which every later release keeps. A recording is made once
and never edited.
"""

import hashlib
import json
import os
import platform
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from dqn.checkpoint import CheckpointStore
from dqn.policy import Policy
from dqn.training.resume import resume_settings

from dqn import api
from dqn.envs import describe_env
from dqn.networks import build_network

from released import surface
from running import dqn, signal_at

TINY = [
    *("device=cpu", "runner.threads=1", "runner.workers=0", "runner.num_envs=2"),
    *("runner.total_steps=300", "runner.warmup_steps=60", "runner.iteration_steps=100"),
    *("runner.eval_episodes=1", "buffer.capacity=120", "agent.batch_size=8"),
    *("agent.steps_per_update=16", "agent.network.hidden_units=8", "agent.target.period_steps=64"),
]
ATARI = [*TINY, "preprocessing.max_episode_frames=360", "preprocessing.size=36"]
DENSE = ["agent.network.encoder=mlp", "preprocessing.size=12"]
ROLLOUT = ["agent=pqn", "buffer.rollout_steps=16", "runner.warmup_steps=0"]
STOP_STEP = 250
FINISHED = {
    "atari-uniform": ["env=pong", *ATARI, *DENSE, "agent.n_step=3", "preprocessing=nature"],
    "cartpole-prioritized": ["env=cartpole", "agent=rainbow", *TINY],
    "cartpole-rollout": ["env=cartpole", *TINY, *ROLLOUT],
}
STOPPED = {
    "atari-prioritized": ["env=breakout", "agent=fast", *ATARI],
    "atari-rollout": ["env=boxing", *ATARI, *DENSE, *ROLLOUT],
    "cartpole-uniform": ["env=cartpole", *TINY, "buffer.prefetch=true"],
}
SWEEP = ["-m", "name=sweep", "env=cartpole", "agent=double", *TINY, "agent.n_step=1,3", "seed=0,1"]
POLICIES = {
    "nature": ["agent=dueling"],
    "padded": ["experiment=dopamine"],
    "normed": ["agent=pqn"],
    "efficient": ["agent=der"],
    "impala": ["agent=btr", "agent.network.impala.width=1"],
    "quantiles": ["agent=qr"],
}


def replay_digests(folder):
    """A checksum of each field of all the transitions in a run's saved replay."""
    store = CheckpointStore(Path(folder, "checkpoints"))
    checkpoint, replay = store.newest_usable(), api.make_replay(resume_settings(folder))
    store.read_replay(checkpoint, replay.journals())
    replay.load_state_dict(checkpoint.state["replay"])
    batch = replay.gather(replay.order())
    fields = ("states", "actions", "rewards", "next_states", "terminated", "truncated", "discounts")
    arrays = {name: np.ascontiguousarray(getattr(batch, name)) for name in fields}
    return {name: hashlib.sha256(array).hexdigest()[:16] for name, array in arrays.items()}


def q_values(path):
    """Of made-up observations, which depend on no emulator and no random stream."""
    policy = api.load_policy(path)
    shape = (2, *policy.spec.observation_shape)
    pixels = (np.arange(np.prod(shape)) ** 2 % 251).reshape(shape)
    return policy.q_values(pixels.astype(np.uint8) if policy.spec.is_image else pixels / 251)


def write_policy(path, overrides):
    """Its weights take few values, so that the archive stays small."""
    settings = api.configure(*overrides, "agent.network.hidden_units=8", "preprocessing.size=44")
    spec = describe_env(settings.env, settings.preprocessing)
    weights = build_network(spec, settings.agent.network).weights()
    for name, array in weights.items():
        if array.ndim > 1:
            weights[name] = np.sign(array) * np.abs(array).mean()
    Policy(settings.env, settings.preprocessing, settings.agent.network, spec, weights, 0).save(
        path
    )


def write_stored():
    for name, overrides in FINISHED.items():
        assert dqn("train", *overrides, f"name={name}") == 0
    for name, overrides in STOPPED.items():
        with signal_at(STOP_STEP, signal.SIGTERM):
            assert dqn("train", *overrides, f"name={name}") == 128 + signal.SIGTERM
    assert dqn("train", *SWEEP) == 0
    Path("outputs/policies").mkdir()
    for name, overrides in POLICIES.items():
        write_policy(Path(f"outputs/policies/{name}.safetensors"), overrides)
    runs = sorted(path.parent for path in Path("outputs").glob("*/*/config.yaml"))
    policies = [*(run / "policy.safetensors" for run in runs), *Path("outputs/policies").iterdir()]
    return {
        "replays": {str(run): replay_digests(run) for run in runs},
        "q_values": {str(path): q_values(path).tolist() for path in sorted(policies)},
    }


def write_json(path, content):
    """One line for each entry of each section."""
    sections = [
        f"{json.dumps(name)}: {{\n"
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for name, entries in content.items()
    ]
    path.write_text("{\n" + ",\n".join(sections) + "\n}\n")


def main():
    destination = Path(sys.argv[1]).absolute()
    destination.mkdir()
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.object(platform, "node", return_value="release"),
        mock.patch.object(sys, "executable", "python"),
    ):
        os.chdir(scratch)
        write_json(destination / "stored.json", write_stored())
        with tarfile.open(destination / "stored.tar.xz", "w:xz") as archive:
            archive.add("outputs")
        described = surface.describe_code() | surface.describe_configs()
        write_json(destination / "surface.json", described | surface.describe_outputs())


if __name__ == "__main__":
    main()
