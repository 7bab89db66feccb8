import importlib.util
from pathlib import Path

import pytest

import tf_offrl as rl
from tests.support import contents, train_briefly


class Recorder(rl.Callback):
    def __init__(self, react=lambda step: None):
        self.heard, self.react = [], react

    def on_start(self, run):
        self.heard.append(("start", run.steps))

    def on_summary(self, step, metrics):
        self.heard.append(("summary", step))
        metrics.clear()  # The log has its own copy.
        return self.react(step)

    def on_evaluation(self, step, rows):
        self.heard.append(("evaluation", step, rows[0]["policy"]))

    def on_checkpoint(self, step):
        self.heard.append(("checkpoint", step))

    def on_end(self, run):
        self.heard.append(("end", run.steps))

    def on_error(self, error):
        self.heard.append(("error", type(error)))


def test_a_callback_stops_a_run_that_then_resumes_as_if_unbroken(cli, bc_run):
    options = {"save_freq": 20, "eval_freq": 20, "summary_freq": 10, "n_eval_episodes": 1}
    recorder = Recorder(lambda step: step == 10)
    rl.train(bc_run.settings, "example/pendulum", "run", callbacks=[recorder], **options)
    assert recorder.heard == [
        ("start", []),
        ("summary", 10),
        ("checkpoint", 10),
        ("evaluation", 10, "main"),
        ("end", [10]),
    ]
    assert "| BC | 10 | 1 | 0 |" in cli("report", "--root_dir=run").out
    assert b"Recorder" not in b"".join(contents("run").values())
    run = rl.train(bc_run.settings, "example/pendulum", "run", **options)
    name = "checkpoints/ckpt-30.data-00000-of-00001"
    assert contents("run")[name] == contents(bc_run.root_dir)[name] and run.info.stopped_at is None


def test_stop_training_works_as_in_keras_and_is_reset_for_the_next_run():
    recorder = Recorder(lambda step: setattr(recorder, "stop_training", step == 2))
    assert train_briefly(callbacks=[recorder], summary_freq=2).steps == [2]
    assert train_briefly(callbacks=[recorder], summary_freq=2).steps == [2, 6]


def test_a_callbacks_own_error_comes_out_once_the_run_is_saved():
    recorder = Recorder(lambda step: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train_briefly(callbacks=[recorder], summary_freq=2)
    assert rl.Run("run").steps == [2] and recorder.heard[-1] == ("error", ZeroDivisionError)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (Recorder, "must be an instance"),
        (type("Typo", (rl.Callback,), {"on_evaluate": print})(), "Did you mean on_evaluation"),
    ],
)
def test_a_callback_that_would_hear_nothing_is_refused(callback, message):
    with pytest.raises(rl.InputError, match=message):
        train_briefly(callbacks=[callback])
    assert not Path("run").exists()


def test_a_tracker_names_its_extra(cli, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "mlflow" else find(n))
    flags = ["--gin_file=quick/bc.gin", "--gin_bindings=Experiment.callbacks=[@MLflow()]"]
    assert "needs the mlflow extra" in cli("train_offline", *flags, status=2).err
