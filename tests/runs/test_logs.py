import json
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import file_size_limit, train_briefly
from tf_offrl.runs.directory import RunDirectory, read_rows
from tf_offrl.runs.logs import Logs


@pytest.mark.parametrize(
    "returns", [[1.3, 1.2999999999999998], [1e17, 1e17], [np.nan, np.inf], [-1e308, 1e308]]
)
def test_ordinary_and_odd_returns_reach_tensorboard(capsys, returns):
    with Logs(RunDirectory("."), 0) as logs:
        logs.add_evaluations([{"step": 1, "policy": "p", "returns": returns, "return_mean": 1.0}])
        logs.add_metrics({"step": 1, "action_shares": [0.25, 0.75]})
    events = EventAccumulator("tensorboard").Reload()
    assert events.Scalars("eval/p/return_mean")[0].value == 1 and not capsys.readouterr().err
    assert events.Histograms("train/action_shares")[0].histogram_value.bucket == [0.25, 0.75]


def test_rows_that_could_not_be_written_follow_when_they_can():
    with Logs(RunDirectory("."), 0) as logs:
        with file_size_limit(5):
            logs.add_metrics({"step": 1})
        logs.add_metrics({"step": 2})
    assert read_rows(Path("metrics.jsonl")) == [{"step": 1}, {"step": 2}]


@pytest.mark.parametrize(
    "broken", ["tensorflow.summary.create_file_writer", "matplotlib.figure.Figure.savefig"]
)
def test_no_view_of_the_logs_can_stop_a_run(monkeypatch, capsys, broken):
    monkeypatch.setattr(broken, lambda *arguments, **options: json.loads(""))
    assert train_briefly().steps == [6] and "Expecting value" in capsys.readouterr().err
