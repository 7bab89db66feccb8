import json
import re

import numpy as np
import pytest

from tests.support import run_isolated
from tests.workflows import cluster_scenarios
from tf_offrl import InputError
from tf_offrl.runs import checkpoints
from tf_offrl.training.cluster import place_in_cluster

FLAGS = [
    "--gin_file=quick/bc.gin",
    "--root_dir=run",
    "--total_train_steps=150",
    "--n_eval_episodes=1",
    "--gin_bindings=Experiment.save_freq=10",
    "--gin_bindings=BC.actor_learning_rate=1e-4",
]


def last_checkpoint(root_dir):
    values = {}
    checkpoints.restore_newest(root_dir / "checkpoints", values.update)
    return values


def assert_the_workers_match_one_device(folder):
    found, expected = last_checkpoint(folder / "machine0/run"), last_checkpoint(folder / "run")
    assert found.keys() == expected.keys()
    # QGPO's softmax ignores this bias, and Adam turns its gradient of pure rounding into steps.
    for name in found.keys() - {"agent/guidance/mlp/last/bias"}:
        relative = 1e-5 * ("optimizer" in name)  # Squared gradients run into the hundreds.
        np.testing.assert_allclose(found[name], expected[name], relative, 1e-5, err_msg=name)


@pytest.mark.slow
def test_two_workers_resume_after_one_is_killed_and_match_one_device(cli, tmp_path):
    cli("train_offline", *FLAGS)
    run_isolated(cluster_scenarios.kill_a_worker_and_resume, *FLAGS)
    resumed_at = re.search(r"Resuming run from step (\d+)", (tmp_path / "output0").read_text())
    assert 0 < int(resumed_at[1]) < 150
    assert not list((tmp_path / "machine1").iterdir())
    assert_the_workers_match_one_device(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["td3_bc", "qgpo"])
def test_cycles_and_derived_columns_work_on_two_workers(cli, tmp_path, agent):
    flags = [f"--gin_file=quick/{agent}.gin", "--root_dir=run", "--total_train_steps=12"]
    flags += ["--n_train=400", "--n_eval_episodes=0"]
    cli("train_offline", *flags)
    run_isolated(cluster_scenarios.train_to_the_end, *flags)
    assert_the_workers_match_one_device(tmp_path)


@pytest.mark.slow
def test_a_signal_to_any_worker_saves_a_checkpoint(tmp_path):
    flags = [*FLAGS, "--total_train_steps=100000"]
    run_isolated(cluster_scenarios.signal_a_worker, *flags)
    step = int(last_checkpoint(tmp_path / "machine0/run")["step"])
    for rank in (0, 1):
        assert f"at step {step:,}, which is saved" in (tmp_path / f"output{rank}").read_text()


@pytest.mark.slow
def test_workers_with_different_data_are_all_refused(tmp_path):
    run_isolated(cluster_scenarios.give_the_second_worker_other_data, *FLAGS)
    assert "Worker 1 stopped: Its dataset" in (tmp_path / "output0").read_text()
    assert not list(tmp_path.glob("machine*/*"))


def config(kind="worker", index=0, **cluster):
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (config("worker", 1, worker=["a:1", "b:7"]), (1, 2, 7)),
        (config("worker", 0, worker=["a:1"], chief=["b:7"]), (1, 2, 1)),
        (config("chief", 0, worker=["a:1"], chief=["b:7"]), (0, 2, 7)),
    ],
)
def test_the_chief_has_rank_zero(monkeypatch, text, place):
    monkeypatch.setenv("TF_CONFIG", text)
    assert place_in_cluster() == place


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs TF_CONFIG"),
        ("{'cluster': 1}", "Cannot use TF_CONFIG"),
        ('{"cluster": {}}', "lacks 'task'"),
        (config("worker", 2, worker=["a:1", "b:1"]), "no worker 2"),
        (config(worker=["a", "b:1"]), "no port"),
        (config(worker=["a:1", "a:1"]), "share an address"),
        (config(worker=["a:1"], ps=["b:1"]), "'ps'"),
    ],
)
def test_a_bad_tf_config_is_refused_before_any_port_opens(monkeypatch, text, message):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(InputError, match=message):
        place_in_cluster()


def test_a_worker_names_its_port_before_it_opens_it(cli, monkeypatch):
    def refuse():
        raise RuntimeError("no server in this test")

    monkeypatch.setenv("TF_CONFIG", config("worker", 1, worker=["a:1", "b:2345"]))
    monkeypatch.setattr("tensorflow.distribute.MultiWorkerMirroredStrategy", refuse)
    strategy = "--gin_bindings=Experiment.strategy='multi_worker'"
    printed = cli("train_offline", *FLAGS, strategy, status=2).err
    assert "opens port 2345 on every interface" in printed
