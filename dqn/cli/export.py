"""`dqn export` writes a policy as an ONNX file."""

from collections.abc import Sequence

from dqn.cli.hydra_app import run_command
from dqn.errors import ConfigError
from dqn.settings import ExportSettings
from dqn.support.extras import require_extra
from dqn.support.imports import loading_torch


def run(arguments: Sequence[str], started: float) -> None:
    run_command("export", ExportSettings, job, arguments)


def job(settings: ExportSettings) -> None:
    if settings.checkpoint is None:
        raise ConfigError("Say what to export: checkpoint=RUN_FOLDER or checkpoint=POLICY_FILE.")
    require_extra("export", "dqn export")
    with loading_torch():
        from dqn.evaluation.export import export

    export(settings.checkpoint, settings.output, settings.trust)
