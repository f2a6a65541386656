"""Play an Atari game from an exported policy, with ONNX Runtime, Gymnasium and ALE alone.

pip install onnxruntime gymnasium ale-py
python play_onnx.py policy.onnx --episodes 30
"""

import argparse
import json
from collections import deque

import numpy as np
import onnxruntime
from ale_py import AtariEnv, roms

EPSILON = 0.001  # as in evaluate.py; it frees a policy that is stuck


def resizer(before, after, kind):
    """Returns (after, before) weights that resize one axis as OpenCV does, to a grey level."""
    scale, new, old = before / after, np.arange(after)[:, None], np.arange(before)
    if kind == "nearest":
        return (old == (new * (1 / (after / before))).astype(int)).astype(float)
    if kind == "area":
        overlap = np.minimum((new + 1) * scale, old + 1) - np.maximum(new * scale, old)
        return overlap.clip(0) / scale
    taps = np.arange(-2, before + 2)  # beyond the edges, the edge's pixel repeats
    x = np.abs((new + 0.5) * scale - 0.5 - taps)
    cubic = np.where(x < 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (x - 1) * (x - 2) ** 2 * (x < 2))
    weights = cubic if kind == "cubic" else (1 - x).clip(0)
    return weights @ (taps.clip(0, before - 1)[:, None] == old)


class Game:
    """Runs the game with the preprocessing that the file's metadata describes."""

    def __init__(self, metadata, seed):
        if metadata["game"] not in roms.get_all_rom_ids():
            raise SystemExit(f"This plays Atari games, and the policy is for {metadata['game']}.")
        self.rules = rules = json.loads(metadata["preprocessing"])
        env = json.loads(metadata.get("env", "{}"))
        if env.get("wrappers") or env.get("observation") == "ram":
            raise SystemExit("This plays from the bare screen, and not with wrappers or from RAM.")
        rules["frame_stack"] = env.get("stack") or rules["frame_stack"]
        self.env = AtariEnv(
            metadata["game"],
            mode=env.get("mode"),
            difficulty=env.get("difficulty"),
            obs_type="grayscale" if rules["grayscale"] else "rgb",
            frameskip=1,
            repeat_action_probability=rules["sticky_probability"],
            full_action_space=True,
            max_num_frames_per_episode=rules["max_episode_frames"],
        )
        meanings = self.env.get_action_meanings()
        self.actions = [meanings.index(name) for name in json.loads(metadata["action_names"])]
        self.rng = np.random.default_rng(seed)
        crop = rules["crop"]
        self.crop = slice(crop["top"], crop["bottom"]), slice(crop["left"], crop["right"])
        height, width = self.env.reset(seed=seed)[0][self.crop].shape[:2]
        self.rows = resizer(height, rules["size"], rules["interpolation"])
        self.columns = resizer(width, rules["size"], rules["interpolation"]).T

    def reset(self):
        rules, (screen, _) = self.rules, self.env.reset()
        self.score, self.over = 0.0, False
        noops = self.rng.integers(rules["noop_min_frames"], rules["noop_max_frames"] + 1)
        frame = self.shrink(self.hold(0, noops)[-1] if noops else screen)
        padding = frame * (rules["stack_padding"] == "repeat")
        self.stack = deque([padding] * rules["frame_stack"], rules["frame_stack"])
        self.stack.append(frame)
        return np.concatenate(self.stack)

    def step(self, action):
        screens = self.hold(self.actions[action], self.rules["frame_skip"])
        self.stack.append(self.shrink(np.max(screens[-2 if self.rules["max_pool"] else -1 :], 0)))
        return np.concatenate(self.stack)

    def hold(self, action, frames):
        screens = []
        while len(screens) < frames and not self.over:
            screen, reward, terminated, truncated, _ = self.env.step(action)
            screens.append(screen)
            self.score += reward
            self.over = terminated or truncated
        return screens

    def shrink(self, screen):
        channels = np.atleast_3d(screen[self.crop]).transpose(2, 0, 1)
        return (self.rows @ channels @ self.columns).round().clip(0, 255).astype(np.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policy")
    parser.add_argument("--episodes", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(arguments.policy, options)
    game, scores = Game(session.get_modelmeta().custom_metadata_map, arguments.seed), []
    for number in range(1, arguments.episodes + 1):
        observation = game.reset()
        while not game.over:
            (action,) = session.run(["action"], {"observations": observation[None]})[0]
            if game.rng.random() < EPSILON:
                action = game.rng.integers(len(game.actions))
            observation = game.step(action)
        scores.append(game.score)
        print(f"Episode {number}: {game.score:g}", flush=True)
    print(f"Mean score {np.mean(scores):.2f}")


if __name__ == "__main__":
    main()
