"""A run from start to end: its checks, its folder, its checkpoints and its screen."""
