"""This package reads and writes run folders: settings, episodes, checkpoints and policies."""
