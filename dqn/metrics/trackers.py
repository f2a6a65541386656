"""Sends statistics to Weights & Biases and MLflow. A resume continues the same run there."""

import atexit
import json
import os
import re
import sys
import threading
import time
import uuid
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from dqn.metrics.collector import BaseDir, Collector, RunInfo, warn_missing
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.support.files import write_json
from dqn.types import State

SEND_SECONDS = 10.0
EXIT_SECONDS = 2.0
PROJECT = "dqn-atari"
RECORD_VERSION = 1
MLFLOW_LOCK = ".mlflow.lock"  # in the working folder, as MLflow's default store is
MLFLOW_LOCK_SECONDS = 120  # without kernel locks, a killed job may leave its lock behind
BY_ITERATION = ("Train/", "Eval/")


class Tracker(Collector):
    """A service cannot be cut back to a checkpoint, so the steps that a resume repeats are skipped.

    `run.json` holds the service's id for the run, and the last step and value sent for each name.
    """

    def __init__(self, base_dir: BaseDir) -> None:
        super().__init__(base_dir)
        self._record = self._folder() / "run.json"
        record = json.loads(self._record.read_bytes()) if self._record.exists() else {}
        first = Path(record.get("file", self._record))
        if first.exists() and not first.samefile(self._record):
            record = {}  # a copy of the folder is a branch, which must not write into the original
        self._status = "finished"
        self._id: str | None = record.get("id")
        self._sent: dict[str, list[float]] = record.get("sent", {})
        self._waiting: list[StatisticsInstance] = []
        self._sent_at = time.monotonic()
        self._connected = self._abandoned = False

    @abstractmethod
    def _connect(self, run: RunInfo, known_id: str | None) -> str:
        """Open the service's run, and return its id."""

    @abstractmethod
    def _send(self, statistics: Sequence[StatisticsInstance]) -> None: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    def start(self, run: RunInfo) -> None:
        self._id, self._connected = self._connect(run, self._id), True
        self._write_record()

    def write(self, statistics: Sequence[StatisticsInstance]) -> None:
        for statistic in statistics:
            if self.check_type(statistic.type):
                step, value = self._sent.get(statistic.name, (-1, None))
                if statistic.step > step or (statistic.step == step and statistic.value != value):
                    self._waiting.append(statistic)
        if time.monotonic() - self._sent_at >= SEND_SECONDS:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._sent_at = self._waiting, [], time.monotonic()
        if waiting:
            if not self._connected:  # the collector is being used without a trainer
                self.start(RunInfo(self._folder().parents[1].name, None, {}))
            self._send(waiting)
            self._sent |= {one.name: [one.step, float(one.value)] for one in waiting}
            self._write_record()

    def load_state_dict(self, state: State) -> None:
        if state.get("started") and not self._record.exists():
            warn_missing([self._record], f"The rest goes into a new {self.get_name()} run.")

    def cut_short(self, status: str) -> None:
        self._status = status

    def close(self) -> None:
        try:
            self.flush()
        finally:
            if self._connected:
                self._connected = False
                self._disconnect()

    def abandon(self) -> None:
        """Called from another thread, while this one waits for the service."""
        self._abandoned = True

    def _write_record(self) -> None:
        if self._abandoned:  # another process may have the run folder by now
            return
        record = {"format_version": RECORD_VERSION, "id": self._id, "sent": self._sent}
        record["file"] = str(self._record.absolute())
        self._folder()  # this makes the folder again if it was deleted
        write_json(self._record, json.loads(json.dumps(record), parse_constant=lambda _: None))


class WandbCollector(Tracker):
    """`WANDB_MODE`, `WANDB_PROJECT` and W&B's other environment variables apply."""

    def get_name(self) -> str:
        return "wandb"

    def abandon(self) -> None:
        """W&B's own exit hook would wait for the upload for ever. A teardown takes it away."""
        super().abandon()
        exiting = threading.Event()

        def tear_down() -> None:
            exiting.wait()
            if wandb := sys.modules.get("wandb"):
                with suppress(Exception):
                    wandb.teardown()

        def end_service() -> None:
            exiting.set()
            thread.join(EXIT_SECONDS)
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    if child.name() == "wandb-core":  # it would keep the command's pipes open
                        child.kill()

        # Python may start no thread once it is exiting.
        (thread := threading.Thread(target=tear_down, daemon=True)).start()
        atexit.register(end_service)

    def _connect(self, run: RunInfo, known_id: str | None) -> str:
        import wandb

        run_id = known_id or uuid.uuid4().hex[:12]
        self._run = wandb.init(
            id=run_id,
            resume="allow",
            reinit="create_new",
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            group=run.experiment,
            name=run.name,
            config=run.settings,
            allow_val_change=True,
            dir=str(self._folder()),
            # A resume refuses links in a run folder, and W&B must not capture the terminal.
            settings=wandb.Settings(symlink=False, console="off", quiet=True),
        )
        self._defined: set[str] = set()
        return run_id

    def _send(self, statistics: Sequence[StatisticsInstance]) -> None:
        rows: defaultdict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
        for statistic in statistics:
            axis = "iteration" if statistic.name.startswith(BY_ITERATION) else "agent_step"
            if statistic.name not in self._defined:
                self._run.define_metric(statistic.name, step_metric=axis)
                self._defined.add(statistic.name)
            rows[axis, statistic.step][statistic.name] = statistic.value
        for (axis, step), values in rows.items():
            self._run.log(values | {axis: step})

    def _disconnect(self) -> None:
        self._run.finish({"finished": 0, "failed": 1, "interrupted": 255}[self._status])


class MlflowCollector(Tracker):
    """`MLFLOW_TRACKING_URI` and MLflow's other environment variables apply."""

    def get_name(self) -> str:
        return "mlflow"

    def _connect(self, run: RunInfo, known_id: str | None) -> str:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        # By default a server that is down would be tried for minutes.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
        from mlflow import MlflowClient
        from mlflow.entities import Param

        with ExitStack() as stack:
            # Without the lock, a sweep's jobs would race to make the store and the experiment.
            with suppress(OSError, NotImplementedError):  # the folder may not allow a lock
                stack.enter_context(FileLock(MLFLOW_LOCK, MLFLOW_LOCK_SECONDS))
            self._client = client = MlflowClient()
            if known_id:
                client.update_run(known_id, status="RUNNING")
                return known_id
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or run.experiment or PROJECT
            found = client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else client.create_experiment(name)
        run_id: str = client.create_run(experiment, run_name=run.name).info.run_id
        params = [Param(_plain_key(key), str(value)) for key, value in run.settings.items()]
        client.log_batch(run_id, params=params)
        return run_id

    def _send(self, statistics: Sequence[StatisticsInstance]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [Metric(_plain_key(s.name), float(s.value), now, s.step) for s in statistics]
        self._client.log_batch(str(self._id), metrics=metrics)

    def _disconnect(self) -> None:
        status = "KILLED" if self._status == "interrupted" else self._status.upper()
        self._client.set_terminated(str(self._id), status)


def _plain_key(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)
