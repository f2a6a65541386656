"""TensorBoard's event files: a scalar or a clip for each statistic, and the run's settings."""

import json
import struct
import time
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from dqn.metrics.collector import BaseDir, Collector, RunInfo
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.support.files import cut_back, own_file, sync
from dqn.types import State

PREFIX = "events.out.tfevents."


class TensorboardCollector(Collector):
    """Writes in the caller's thread, so a full disk is an error and a file's length is exact."""

    def __init__(self, base_dir: BaseDir) -> None:
        super().__init__(base_dir, ["gif"])
        self._events = self._folder()
        self._path: Path | None = None

    def get_name(self) -> str:
        return "tensorboard"

    def start(self, run: RunInfo) -> None:
        """The HParams tab's row. In the scalars' own file, it makes no second TensorBoard run."""
        if not self._files():
            values = {
                key: value if isinstance(value, bool | int | float | str) else json.dumps(value)
                for key, value in run.settings.items()
            }
            name = (
                f"{run.experiment}/{run.name}" if run.experiment else str(self._events.parents[1])
            )
            self._append([(0, hparams_pb(values, trial_id=name))])

    def write(self, statistics: Sequence[StatisticsInstance]) -> None:
        self._append([(int(s.step), _summary(s)) for s in statistics if self.check_type(s.type)])

    def _append(self, summaries: list[tuple[int, Summary]]) -> None:
        events = [Event(wall_time=time.time(), step=step, summary=s) for step, s in summaries]
        if self._path is None:
            # TensorBoard reads files in the order of their names.
            name = f"{PREFIX}{int(time.time())}.{len(self._files()):06d}"
            self._path = own_file(self._events / name)
            events.insert(0, Event(wall_time=time.time(), file_version="brain.Event:2"))
        with self._path.open("ab") as file:
            writer = RecordWriter(file)
            for event in events:
                writer.write(event.SerializeToString())

    def state_dict(self) -> State:
        if self._path:
            sync(self._path)
        return {path.name: path.stat().st_size for path in self._files()}

    def load_state_dict(self, state: State) -> None:
        # `purge_step` cannot do this, as some tags count iterations and others agent steps.
        for path in self._files():
            cut_back(path, state[path.name]) if path.name in state else path.unlink()
        self._path = None

    def _files(self) -> list[Path]:
        return sorted(self._events.glob(f"{PREFIX}*"))


def _summary(statistic: StatisticsInstance) -> Summary:
    if statistic.type == "gif":  # TensorBoard's Images tab plays these
        width, height = struct.unpack("<HH", statistic.value[6:10])
        image = Summary.Image(
            height=height, width=width, colorspace=3, encoded_image_string=statistic.value
        )
        return Summary(value=[Summary.Value(tag=statistic.name, image=image)])
    return Summary(value=[Summary.Value(tag=statistic.name, simple_value=float(statistic.value))])
