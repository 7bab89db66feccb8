"""Any legal path works, in every command."""

import os
from pathlib import Path

import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.support import needs_tf_agents

ODD = "~Project [2024] a\\b *?"


@pytest.mark.parametrize(
    "name", [ODD, pytest.param(os.fsdecode(b"caf\xe9 100%s"), marks=pytest.mark.slow)]
)
def test_from_a_log_to_an_export(cli, monkeypatch, name):
    Path(name).mkdir()
    rows = "".join(f"{i // 5},{i},{i / 20},{i % 3}\n" for i in range(20))
    Path(name, "log.csv").write_text("episode,obs,action,reward\n" + rows)
    Path(name, "my.gin").write_text(
        "include 'bc.gin'\nBC.actor_layers = (4,)\nExperiment.jit_compile = False"
    )
    train = ["train_offline", f"--gin_file={name}/my.gin", f"--dataset={name}/log.csv"]
    run = f"--root_dir={name}/run"
    cli(*train, run, "--total_train_steps=2")
    printed = cli(*train, run, "--total_train_steps=4").err
    assert "from step 2" in printed and "TensorBoard" not in printed
    cli("export_policy", run, f"--output={name}/policy")
    cli("export_policy", run, f"--output={name}/policy.tflite", "--format=tflite")
    cli("report", run, f"--output={name}/report")
    monkeypatch.setenv("MINARI_DATASETS_PATH", f"{name}/minari")
    cli("convert_data", f"--dataset={name}/log.csv", "--dataset_id=log-v0")
    cli("inspect_data", "--dataset=log-v0", f"--plot={name}/data.png")
    monkeypatch.chdir(f"{name}/report")
    cli("export_policy", "--root_dir=../run", "--output=.")
    assert Path("saved_model.pb").exists() and Path("scores.md").exists()


@needs_tf_agents
@pytest.mark.slow
def test_a_tf_agents_policy(cli, bc_run):
    cli("export_policy", f"--root_dir={bc_run.root_dir}", f"--output={ODD}", "--format=tf_agents")
    assert Path(ODD, "policy_specs.pbtxt").exists()


def test_a_dataset_saved_as_a_checkpoint():
    holder = tf.Module()
    for name in ("_s1", "_a1", "_s2"):
        setattr(holder, name, tf.Variable([[0.5], [0.1]]))
    holder._reward, holder._discount = tf.Variable([1.0, 2.0]), tf.Variable([0.0, 0.0])
    holder._current_size = tf.Variable(2)
    tf.train.Checkpoint(data=holder).write("data [1]/log")
    assert rl.load_dataset("data [1]").returns.tolist() == [1, 2]
