"""Run folders with chosen scores, in the trainer's own formats."""

import json
from pathlib import Path

from dqn.runs.episodes import HEADER, format_row
from dqn.runs.evaluations import keep, kept_path
from dqn.runs.folder import RunFolder
from dqn.settings import Settings


def make_run(
    name, game, seed, final, *, agent="dqn", steps=1000, status="finished", games=10, **more
):
    """Its evaluations average `final + 5` halfway and `final` at the end.

    Its training scores rise in a line to `final - 1`.
    """
    folder = RunFolder(Path("runs", name))
    folder.path.mkdir(parents=True)
    own = {
        "env": {"id": game} | more.pop("env", {}),
        "seed": seed,
        "runner": more.pop("runner", {"total_steps": steps, "num_envs": 1}),
    }
    folder.write_config(Settings(**own, choices={"agent": agent}, **more.pop("settings", {})))
    rows = [("train", steps * at // games, (final - 1) * at / games) for at in range(1, games + 1)]
    rows += [("eval", steps // 2, final + extra) for extra in (4, 6)]
    rows += [("eval", steps, final + extra) for extra in (-2, 2)]
    rows.sort(key=lambda row: row[1])
    lines = [format_row(phase, step, step / 8, float(score), 7, 0) for phase, step, score in rows]
    folder.episodes.write_text(HEADER + "".join(lines))
    summary = {"format_version": 1, "status": status, "steps": steps, "games": len(rows)}
    folder.summary.write_text(json.dumps(summary | more))
    return folder.path


def keep_evaluation(name, mean, episodes=30, policy="policy", steps=1000, asked=None, **departures):
    """Keeps a result as `dqn evaluate` does, for a policy whose file is gone."""
    departures = {k if k == "epsilon" else f"preprocessing.{k}": v for k, v in departures.items()}
    policy_file = Path(f"{policy}.safetensors")
    result = {
        "format_version": 1,
        "policy_file": str(policy_file),
        "policy_checksum": "0" * 64,
        "policy_steps": steps,
        "seed": 0,
        "scores": [mean] * episodes,
        "departures": departures,
        "asked": asked or departures,
    }
    path = kept_path(Path("runs", name), departures, policy_file, "0" * 64, 0, episodes)
    keep(path, result)
    return path
