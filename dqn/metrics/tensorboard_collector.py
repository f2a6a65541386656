"""One TensorBoard scalar for each statistic."""

import time
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dqn.files import cut_back, own_file, sync
from dqn.metrics.collector import BaseDir, Collector
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.types import State

PREFIX = "events.out.tfevents."


class TensorboardCollector(Collector):
    """Writes in the caller's thread, so a full disk is an error and a file's length is exact."""

    def __init__(self, base_dir: BaseDir) -> None:
        super().__init__(base_dir)
        self._events = self._folder()
        self._path: Path | None = None

    def get_name(self) -> str:
        return "tensorboard"

    def write(self, statistics: Sequence[StatisticsInstance]) -> None:
        events = [
            Event(
                wall_time=time.time(),
                step=int(statistic.step),
                summary=Summary(
                    value=[Summary.Value(tag=statistic.name, simple_value=float(statistic.value))]
                ),
            )
            for statistic in statistics
            if self.check_type(statistic.type)
        ]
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
