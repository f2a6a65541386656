"""All that reads or writes a run folder: its settings, episodes, checkpoints and policies."""
