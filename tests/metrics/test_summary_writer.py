"""`TensorboardCollector.summary_writer`, which Dopamine's users write their own summaries to."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from dqn.metrics import StatisticsInstance
from dqn.metrics.tensorboard_collector import TensorboardCollector

from running import CARTPOLE, run


class WithHistograms(TensorboardCollector):
    def __init__(self, base_dir):
        super().__init__(base_dir)
        self.writer = self.summary_writer  # a resume must leave this reference usable

    def write(self, statistics):
        super().write(statistics)
        for statistic in statistics:
            if statistic.name == "Loss":
                self.writer.add_histogram("Histogram", np.arange(5), statistic.step)
                self.writer.add_scalars("Pair", {"first": 1.0}, statistic.step)


def steps_by_tag(folder, pattern="**/events.*"):
    found = defaultdict(list)
    for path in Path(folder, "metrics/tensorboard").glob(pattern):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                found[value.tag].append(event.step)
    return {tag: sorted(steps) for tag, steps in found.items()}


def test_a_resume_cuts_back_what_a_subclass_wrote():
    subclass = "+metrics.custom.tensorboard._target_=test_summary_writer.WithHistograms"
    run(*CARTPOLE, subclass, "run_dir=run", "runner.total_steps=400")
    max(Path("run/checkpoints").glob("state-*")).unlink()
    resumed = run("resume=run", "trust=true", "runner.total_steps=450")
    assert resumed["provenance"]["restarts"][0]["step"] == 200
    found = steps_by_tag("run")
    assert found["Histogram"] == found["Pair"] == found["Loss"] == list(range(150, 451, 50))
    assert found["_hparams_/session_start_info"] == [0]


def test_one_file_grows_at_a_time_and_closing_the_writer_loses_nothing():
    collector = TensorboardCollector(".")
    collector.write([StatisticsInstance("ours", 1, 0)])
    (first,) = collector.state_dict()
    collector.summary_writer.add_scalar("theirs", 1, 1)
    collector.write([StatisticsInstance("ours", 1, 1)])
    (second,) = collector.state_dict().keys() - {first}
    assert steps_by_tag(".", second) == {"ours": [1], "theirs": [1]}
    collector.summary_writer.close()
    collector.write([StatisticsInstance("ours", 1, 2)])
    collector.close()
    assert steps_by_tag(".") == {"ours": [0, 1, 2], "theirs": [1]}
