"""A trainer for the DQN family on Atari."""
