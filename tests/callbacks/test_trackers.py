"""The real libraries, in their local modes and with no network."""

import importlib.util
import json
import os
from pathlib import Path

import pytest

import tf_offrl as rl
from tests.support import close, run_isolated
from tf_offrl.cli.main import run as run_command

STORE = "sqlite:///store.db"


def train_and_lengthen(*bindings):
    flags = [
        *("--gin_file=quick/qrdqn.gin", "--root_dir=run", "--n_eval_episodes=1"),
        *(f"--gin_bindings={b}" for b in (*bindings, "Experiment.jit_compile=False")),
    ]
    for total in (2, 4):
        assert run_command(["train_offline", *flags, f"--total_train_steps={total}"]) == 0
    return rl.Run("run")


def with_mlflow():
    run = train_and_lengthen("Experiment.callbacks=[@MLflow()]", f"MLflow.tracking_uri='{STORE}'")
    import mlflow

    client = mlflow.MlflowClient(STORE)
    (stored,) = client.search_runs([client.get_experiment_by_name("tf_offrl").experiment_id])
    assert stored.info.status == "FINISHED" and stored.data.params["Experiment.agent"] == "QRDQN"
    assert stored.data.tags["QRDQN.train_steps"] == "4"
    history = client.get_metric_history(stored.info.run_id, "train/quantile_loss")
    close(
        [[m.step, m.value] for m in history], [[r["step"], r["quantile_loss"]] for r in run.metrics]
    )

    mlflow.set_tracking_uri(STORE)
    with mlflow.start_run() as own:
        tracker = rl.callbacks.MLflow()
        tracker.on_start(run)
        tracker.on_evaluation(4, [{"policy": "cvar(level=0.1)", "return_mean": 3.0}])
        tracker.on_end(run)
        stored = client.get_run(own.info.run_id)
    assert stored.info.status == "RUNNING"
    assert stored.data.metrics == {"eval/cvar_level_0.1/return_mean": 3}


def with_wandb():
    run = train_and_lengthen("Experiment.callbacks=[@WandB()]", "WandB.mode='offline'")
    logs = list(Path("wandb").glob("offline-run-*/run-*.wandb"))
    assert {path.stem for path in logs} == {f"run-{run.info.run_id}"}
    written = b"".join(path.read_bytes() for path in logs)
    assert b"QRDQN.batch_size" in written and b"eval/greedy/return_mean" in written
    for row in run.metrics:
        assert json.dumps(row["quantile_loss"]).encode()[:10] in written


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [with_mlflow, with_wandb])
def test_a_resumed_run_is_one_run_in_the_tracker(scenario, monkeypatch):
    if not importlib.util.find_spec(scenario.__name__.removeprefix("with_")):
        pytest.skip("needs the tracker's extra")
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    quiet |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    folders = {f"WANDB_{kind}_DIR": os.getcwd() for kind in ("CONFIG", "CACHE", "DATA")}
    for name, value in (quiet | folders).items():
        monkeypatch.setenv(name, value)
    run_isolated(scenario)
