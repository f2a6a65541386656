"""Train an agent: `python train.py env=breakout`."""

from dqn.cli import main

if __name__ == "__main__":
    main("train")
