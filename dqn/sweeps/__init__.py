"""This package checks a sweep's jobs and coordinates them under any of Hydra's launchers."""
