"""A trainer for the DQN family on Atari."""

import os

# Read once, when torch loads. By default its idle threads spin for so long that they stall many
# times over beside any other busy process, such as an env worker or a second run.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
