import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_offrl as rl
from tests.support import close, train_briefly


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


def test_a_run_from_a_newer_release_is_refused(copy, tmp_path):
    (tmp_path / "run/run.json").write_text('{"format_version": 99}')
    with pytest.raises(rl.InputError, match="Upgrade"):
        rl.Run("run")


def test_an_agent_from_a_notebook_says_where_it_cannot_be_reopened(cli, capsys):
    mine = type("Mine", (rl.BC,), {"__module__": "__main__"})
    run = train_briefly(agent=mine(train_steps=2, actor_layers=(4,)))
    assert "another process, such as export_policy, cannot reopen" in capsys.readouterr().err
    assert run.policy()([0, 0, 0]).shape == (2,)
    mine.__name__ = "Gone"  # As another process would find it.
    printed = cli("export_policy", "--root_dir=run", "--output=policy", status=2).err
    assert "Mine, which was defined in a script or a notebook" in printed
