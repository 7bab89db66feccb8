"""Replay buffers as datasets, and recordings that join an earlier log."""

import gymnasium
import numpy as np
import pytest

import tf_offrl as rl
from tests.support import close
from tests.tiny_agents import tiny

QUIET = {"n_eval_episodes": 0, "jit_compile": False}


@pytest.mark.parametrize(("buffer_size", "n_kept"), [(1000, 110), (50, 50)])
def test_a_replay_buffer_becomes_the_steps_that_were_played(cli, buffer_size, n_kept):
    online = rl.Online(warmup=30, buffer_size=buffer_size, updates_per_step=0.1)
    rl.train_online(tiny(rl.QRDQN, train_steps=8), "CartPole-v1", "online", online, **QUIET)
    dataset_id = f"tests/replay_{buffer_size}-v0"
    cli("collect_data", "--root_dir=online", "--replay_buffer", f"--dataset_id={dataset_id}")
    log = rl.load_dataset(dataset_id)
    assert log.n_transitions == n_kept and log.terminated.any() and "CartPole-v1" in log.env_spec
    close(log.returns, log.lengths)
    cart = gymnasium.make("CartPole-v1").unwrapped
    for episode, (start, length) in enumerate(zip(log.starts, log.lengths, strict=True)):
        cart.reset()
        for row in range(start, start + length):
            cart.state = log.observations[row + episode]
            following, _, fell, *_ = cart.step(int(log.actions[row]))
            np.testing.assert_allclose(log.observations[row + episode + 1], following, atol=1e-5)
        assert fell == log.terminated[episode]


def test_a_noisy_recording_follows_the_log_that_it_includes(cli, bc_run):
    record = ["collect_data", f"--root_dir={bc_run.root_dir}", "--policy=main", "--n_steps=300"]
    cli(*record, "--dataset_id=tests/first-v0")
    cli(*record, "--dataset_id=tests/both-v0", "--include=tests/first-v0", "--noise=0.1")
    first, both = rl.load_dataset("tests/first-v0"), rl.load_dataset("tests/both-v0")
    assert both.lengths.tolist() == [200, 100, 200, 100]
    assert both.select([0, 1]).fingerprint == first.fingerprint
    added = both.select([2])
    noise = added.actions - bc_run.policy(policy="main")(added.observations[:-1])
    assert noise.std() == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--replay_buffer"], "trained offline"),
        (["--replay_buffer", "--n_steps=5", "--noise=1"], "drop --n_steps and --noise"),
        (["--include=example/cartpole"], "logged in CartPole-v1"),
        (["--noise=nan"], "--noise"),
    ],
)
def test_what_cannot_be_collected_is_refused(cli, bc_run, flags, message):
    command = ["collect_data", f"--root_dir={bc_run.root_dir}", "--dataset_id=tests/refused-v0"]
    assert message in cli(*command, *flags, status=2).err
