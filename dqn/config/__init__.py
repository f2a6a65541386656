"""This package turns config files and command-line overrides into settings, through Hydra."""
