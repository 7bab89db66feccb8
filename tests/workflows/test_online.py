import json

import minari
import numpy as np
import pytest

import tf_offrl as rl
from tests.tiny_agents import CASES, tiny
from tf_offrl.data.formats import minari_root, minari_writer

QUIET = {"n_eval_episodes": 0, "jit_compile": False}


def test_an_online_run_resumes_exactly_in_the_middle_of_an_episode(tmp_path):
    settings = tiny(rl.FQF, train_steps=40, n_step=2, prioritized_replay=True, frame_stack=2)
    online = rl.Online(warmup=30, buffer_size=70, updates_per_step=0.5)

    def final_bytes():
        run = rl.train_online(settings, "CartPole-v1", tmp_path, online, save_freq=13, **QUIET)
        assert run.metrics[-1]["env_steps"] == 30 + 80 and "epsilon" in run.metrics[-1]
        return next(tmp_path.glob("checkpoints/ckpt-40.data*")).read_bytes()

    unbroken = final_bytes()
    for step in (40, 39):
        (tmp_path / f"checkpoints/ckpt-{step}.index").unlink()
    assert final_bytes() == unbroken


@pytest.mark.parametrize("name", ["bc", "diffuser"])
def test_an_agent_with_no_explore_policy_is_refused(name):
    with pytest.raises(rl.InputError, match=f"(?i){name} cannot learn online"):
        rl.train_online(CASES[name][0], "Pendulum-v1", "run", rl.Online(warmup=10))


@pytest.mark.learning
@pytest.mark.slow
def test_train_online_collect_train_offline_and_fine_tune(cli):
    sac = [
        "--gin_file=quick/sac.gin",
        "--env_name=Pendulum-v1",
        "--gin_bindings=Experiment.eval_freq=1000",
    ]
    cli("train_online", *sac, "--root_dir=sac", "--eval_target=-250")
    returns = [row["return_mean"] for row in rl.Run("sac").evaluations]
    assert min(returns[-2:]) >= -250 and rl.Run("sac").steps[-1] < 10_000

    collect = [
        "collect_data",
        "--root_dir=sac",
        "--dataset_id=tests/sac-v0",
        "--mix=gaussian3",
        "--n_steps=5050",
    ]
    cli(*collect)
    episodes = list(minari.load_dataset("tests/sac-v0"))
    assert [len(episode) for episode in episodes[:7]] == [200] * 5 + [
        10,
        200,
    ]  # A share begins with a reset.
    assert sum(map(len, episodes)) == 5050 and episodes[5].truncations[-1]
    assert "already exists" in cli(*collect, status=2).err

    cli(
        "train_offline",
        "--gin_file=quick/td3_bc.gin",
        "--dataset=tests/sac-v0",
        "--root_dir=offline",
        "--total_train_steps=200",
    )
    cli(
        "train_online",
        "--init_from=offline",
        "--root_dir=tuned",
        "--total_train_steps=4000",
        "--gin_bindings=Online.buffer_size=5000",
    )
    offline, tuned = rl.Run("offline"), rl.Run("tuned")
    assert tuned.task.normalization == offline.task.normalization
    assert tuned.evaluations[-1]["return_mean"] > offline.evaluations[-1]["return_mean"] + 300
    assert json.loads(cli("evaluate", "--root_dir=tuned", "--json").out) == tuned.evaluations[-1:]


def test_an_interrupted_collection_leaves_no_half_dataset(cli, bc_run, monkeypatch):
    def interrupt(dataset):
        raise KeyboardInterrupt

    monkeypatch.setattr(minari_writer, "_episodes", interrupt)
    cli(
        "collect_data",
        f"--root_dir={bc_run.root_dir}",
        "--dataset_id=halfway/set-v0",
        "--n_steps=10",
        status=1,
    )
    assert list((minari_root.root() / "halfway").iterdir()) == []


@pytest.mark.slow
def test_the_atari_file_trains_on_pong(cli):
    pytest.importorskip("ale_py")
    small = [
        f"--gin_bindings={b}"
        for b in ("Online.warmup=1000", "Online.buffer_size=5000", "FQF.n_quantiles=8")
    ]
    cli(
        "train_online",
        "--gin_file=tasks/atari/fqf.gin",
        "--root_dir=pong",
        "--total_train_steps=500",
        "--n_eval_episodes=1",
        *small,
    )
    last = rl.Run("pong").metrics[-1]
    assert last["env_steps"] == 3000 and np.isfinite(last["quantile_loss"])
