import dataclasses
import json
import os
import re
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_offrl as rl
from tests.support import close, script, toy_dataset
from tests.tiny_agents import tiny
from tf_offrl.base import files
from tf_offrl.runs.directory import RunDirectory
from tf_offrl.training.learner import Learner


@pytest.fixture
def copy(bc_run, tmp_path):
    shutil.copytree(bc_run.root_dir, tmp_path / "run")
    return ["train_offline", "--gin_file=run/config.gin", "--root_dir=run"]


def test_what_a_run_holds(bc_run):
    assert bc_run.steps == [10, 20, 30] and [row["step"] for row in bc_run.evaluations] == [20, 30]
    assert {"step", "phase", "steps_per_second", "actor_loss"} <= set(bc_run.metrics[0])
    assert tf.train.latest_checkpoint(bc_run.root_dir / "checkpoints").endswith("ckpt-30")
    events = EventAccumulator(str(bc_run.root_dir / "tensorboard")).Reload()
    close(
        [e.value for e in events.Scalars("train/actor_loss")],
        [row["actor_loss"] for row in bc_run.metrics],
    )
    assert (bc_run.root_dir / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_config_gin_runs_it_again_however_often_it_reports(cli, bc_run, tmp_path):
    cli(
        "train_offline",
        f"--gin_file={bc_run.root_dir}/config.gin",
        "--gin_bindings=Experiment.save_freq=7",
        "--gin_bindings=Checkpoints.keep=2",
        "--n_eval_episodes=0",
    )
    again = rl.Run("runs/example_pendulum/bc/seed0")
    assert again.steps == [28, 30]
    assert (
        len(
            {
                next(run.root_dir.glob("checkpoints/ckpt-30.data*")).read_bytes()
                for run in (again, bc_run)
            }
        )
        == 1
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--gin_bindings=BC.batch_size=4", "BC.batch_size was 16 and is now 4"),
        ("--seed=1", "Experiment.seed was 0"),
        ("--total_train_steps=20", "total_train_steps was 30"),
        ("--dataset=other.npz", "had other contents"),
    ],
)
def test_a_changed_run_is_refused_and_left_alone(cli, copy, tmp_path, change, message):
    np.savez("other.npz", obs=np.ones((4, 3)), action=np.linspace(-2, 2, 4), reward=np.ones(4))
    before = {path: path.read_bytes() for path in tmp_path.glob("run/*.*") if path.name != ".lock"}
    assert message in cli(*copy, change, status=2).err
    assert before == {path: path.read_bytes() for path in before}


def test_scaled_phases_are_kept_when_the_run_is_lengthened():
    settings = tiny(rl.BRACPrimal, train_steps=100, behavior_steps=50, warm_start_steps=0)
    for total in (10, 14, 14):
        run = rl.train(settings, toy_dataset(), "run", total_train_steps=total, jit_compile=False)
    assert [(row["step"], row["phase"]) for row in run.metrics] == [
        (5, "behavior"),
        (10, "main"),
        (14, "main"),
    ]


@pytest.mark.parametrize("damaged", ["ckpt-30.index", "ckpt-30.data-00000-of-00001"])
def test_a_damaged_newest_checkpoint_falls_back(cli, copy, bc_run, tmp_path, damaged):
    path = tmp_path / "run/checkpoints" / damaged
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 8])
    assert "is damaged" in cli("evaluate", "--root_dir=run", "--checkpoint=30", status=2).err
    assert "Falling back" in cli(*copy).err
    assert path.read_bytes() == whole and rl.Run("run").evaluations == bc_run.evaluations


def test_a_full_disk_loses_no_earlier_checkpoint(cli, copy, monkeypatch):
    flush = files.flush_to_disk

    def full(path):
        if "checkpoints" in path.parts:
            raise OSError(28, "No space left on device")
        flush(path)

    monkeypatch.setattr(files, "flush_to_disk", full)
    assert (
        "No space left"
        in cli(*copy, "--total_train_steps=40", "--gin_bindings=Checkpoints.keep=1", status=1).err
    )
    assert rl.Run("run").steps == [10, 20, 30] and rl.load_policy("run")([1, 0, 0]).shape == (1,)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint():
    settings = tiny(rl.TD3BC, optimizer="sgd", critic_learning_rate=30.0, train_steps=100)
    with pytest.raises(
        rl.TrainingError, match=r"critic_loss.* finite at step \d+.*last good checkpoint is step"
    ):
        rl.train(settings, toy_dataset(), "run", save_freq=1, jit_compile=False)
    assert np.isfinite(rl.load_policy("run")([0, 0, 0])).all()


def test_a_second_process_is_refused(cli, copy):
    with RunDirectory("run").locked():
        assert "Another process" in cli(*copy, status=2).err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint(cli, copy, monkeypatch, number):
    advance = Learner.advance
    monkeypatch.setattr(
        Learner, "advance", lambda self, stop: (os.kill(os.getpid(), number), advance(self, stop))
    )
    assert (
        f"Stopped by {number.name} at step 31" in cli(*copy, "--total_train_steps=99", status=1).err
    )
    assert rl.Run("run").steps[-1] == 31


@pytest.mark.learning
def test_the_quick_start_beats_its_data_and_survives_kill_9(cli, tmp_path):
    flags = ["--gin_file=gin_configs/quick/brac_dual.gin", "--total_train_steps=4000"]
    cli("train_offline", *flags, "--root_dir=unbroken")
    with subprocess.Popen(
        [*script("train_offline"), *flags, "--root_dir=killed"], stderr=subprocess.PIPE
    ) as process:
        while not (tmp_path / "killed/checkpoints/ckpt-2000.index").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.kill()
        assert not re.search(rb"^[IWE]0000|WARNING|tensorflow", process.stderr.read(), re.M)
    assert "Resuming" in cli("train_offline", *flags, "--root_dir=killed").err
    unbroken, killed = rl.Run("unbroken"), rl.Run("killed")
    assert (
        len(
            {
                next(run.root_dir.glob("checkpoints/ckpt-4000.data*")).read_bytes()
                for run in (unbroken, killed)
            }
        )
        == 1
    )
    assert killed.evaluations == unbroken.evaluations and len(killed.metrics) == len(
        unbroken.metrics
    )
    assert (
        unbroken.evaluations[-2]["return_mean"]
        > -300
        > -900
        > unbroken.info["dataset"]["return_mean"]
    )


def test_primal_brac_takes_its_behaviour_from_a_bc_run(bc_run):
    settings = tiny(
        rl.BRACPrimal,
        behavior_steps=0,
        warm_start_steps=0,
        behavior_run=bc_run.root_dir,
        normalize_observations=True,
    )
    run = rl.train(settings, "example/pendulum", "run", n_eval_episodes=0, jit_compile=False)
    np.testing.assert_equal(
        run.load_agent()[0].behavior.get_weights(), bc_run.load_agent()[0].actor.get_weights()
    )
    for change, message in (
        ({"behavior_layers": (4,)}, "Set behavior_layers"),
        ({"normalize_observations": False}, "other units"),
    ):
        with pytest.raises(rl.InputError, match=message):
            rl.train(dataclasses.replace(settings, **change), "example/pendulum", "other")


def test_a_run_from_a_newer_release_is_refused(copy, tmp_path):
    (tmp_path / "run/run.json").write_text('{"format_version": 99}')
    with pytest.raises(rl.InputError, match="Upgrade"):
        rl.Run("run")


def test_a_stored_run_cannot_choose_a_module_to_import(copy, tmp_path, monkeypatch):
    (tmp_path / "unrelated.py").write_text("open('ran', 'w').close()\n")
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "run/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"agent_module": "unrelated"}))
    with pytest.raises(rl.InputError, match="unrelated"):
        rl.load_policy("run")
    assert not (tmp_path / "ran").exists()
