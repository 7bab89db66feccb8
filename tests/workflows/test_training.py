import dataclasses
import os
import re
import signal
import subprocess
import time

import numpy as np
import pytest

import tf_offrl as rl
from tests.support import script
from tests.tiny_agents import tiny
from tf_offrl.training.learner import Learner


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
    assert unbroken.evaluations[-2]["return_mean"] > -300 > -900 > unbroken.info.dataset.return_mean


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
