"""Brings the archives of earlier releases up to date, so that no other code knows an old form.

Stored settings have no version. `dqn.settings.stored` completes them.
"""

import gzip
import json
from collections.abc import Callable

import numpy as np

from dqn.types import State


def _checkpoint_1_to_2(content: State) -> None:
    """Version 2 packs the collectors' histories, and notes that a tracker has a run."""
    collectors = content["state"]["reporter"]["collectors"]
    for name in collectors.keys() & {"pickle", "dopamine_logs"}:
        if history := collectors[name].get("history"):
            packed = gzip.compress(f"{json.dumps(history)}\n".encode(), compresslevel=1, mtime=0)
            collectors[name]["history"] = np.frombuffer(packed, np.uint8)
    for name in collectors.keys() & {"mlflow", "wandb"}:
        collectors[name]["started"] = True


def _checkpoint_2_to_3(content: State) -> None:
    """Version 3 has every field, where those before it lack the ones that came later."""
    state = content["state"]
    _supply(state, callbacks={"parts": {}, "stop": None}, code={}, warm_start=None)
    _supply(state["agent"], horizon_start=0, frozen=[], parts={})
    networks = state["agent"]["networks"]
    _supply(networks, target=networks["online"], policy=networks["online"])
    _supply(state["learner"], named={})
    _supply(state, recall={"states": []})
    _supply(state["progress"], rewards=0)
    _supply(state["replay"], shortest_n_step=None)  # the replay works it out from its windows
    _supply(state["rewards"], **{"$parts": {}})
    path = {"buffer.storage": "host", "runner.graphs": False, "the CPU path": "plain"}
    _supply(state["machine"], **path)
    for player in state["envs"]["players"]:
        _supply(player, attributes={})
        _supply(player["bookmark"], layers=[])
    evaluates = state["settings"]["runner"]["eval_episodes"]
    evaluated = evaluates and state["reporter"]["eval_score"] is not None
    eval_step = state["progress"]["iteration_start"] if evaluated else None
    _supply(state["reporter"], eval_step=eval_step, recent_lengths=[], eval_length=0.0, held_out={})


def _replay_1_to_2(content: State) -> None:
    """Version 2 may compress a frame against a key frame. Those before it have none."""
    if "sizes" in content:
        content |= {"key_of": np.full(len(content["sizes"]), -1), "keys": None}


def _supply(state: State, **fields: object) -> None:
    state |= fields | state


# To change what a kind of archive holds, append a function that edits the content of the version
# before in place. That raises the version of this kind alone. A released function never changes.
MIGRATIONS: dict[str, list[Callable[[State], None]]] = {
    "checkpoint": [_checkpoint_1_to_2, _checkpoint_2_to_3],
    "replay": [_replay_1_to_2],
}
