import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import contents, run_isolated
from tests.workflows import cluster_scenarios
from tf_offrl.cli import sweep_worker
from tf_offrl.runs.directory import read_rows
from tf_offrl.workflows.sweep import workers

SWEEP = [
    "--gin_file=quick/bc.gin",
    "--gin_bindings=Experiment.total_train_steps=2000",
    "--gin_bindings=Experiment.n_eval_episodes=2",
]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--vary=BEAR.mmd_sigma=[1]", "no effect"),
        ("--vary=BC.batch_size=[8, 0]", "at least 1"),
        ("--vary=BC.batch_size=8", "Cannot read"),
        ("--seeds=0,0", "would share"),
        ("--seeds=a", "whole numbers"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run_starts(cli, tmp_path, flag, message):
    assert message in cli("sweep", *SWEEP, "--root_dir=study", flag, status=2).err
    assert not (tmp_path / "study").exists()


@pytest.mark.learning
def test_a_failed_run_stops_no_other_and_a_finished_one_is_not_repeated(cli):
    command = [
        "sweep",
        *SWEEP,
        "--root_dir=study",
        "--dataset=missing.csv",
        "--dataset=example/pendulum",
        "--workers=1",
        "--gin_bindings=import marker",
        "--gin_bindings=Experiment.callbacks=[@marker.Mark()]",
    ]
    Path("marker.py").write_text(
        "import tf_offrl\nclass Mark(tf_offrl.Callback):\n"
        "    def on_end(self, run): (run.root_dir / 'heard').touch()\n"
    )
    printed = cli(*command, status=1).err
    assert (
        "missing.csv/bc/seed0 FAILED: The dataset missing.csv" in printed
        and "pendulum/bc/seed0 finished" in printed
    )
    assert Path("study/example_pendulum/bc/seed0/heard").exists()
    assert "failed: The dataset" in cli("report", "--root_dir=study").out
    assert "1 have already finished" in cli("sweep", *SWEEP, "--root_dir=study").err


@pytest.mark.slow
@pytest.mark.parametrize("on_ray", [False, True])
def test_a_killed_sweep_gives_the_table_of_an_unbroken_one(cli, on_ray):
    flags = [*SWEEP, "--seeds=0,1,2", "--gin_bindings=Experiment.save_freq=100"]
    if on_ray:
        pytest.importorskip("ray")
        run_isolated(cluster_scenarios.the_same_on_two_ray_nodes, *flags)
    else:
        cluster_scenarios.kill_a_sweep_and_run_it_again(*flags)
    table = cli("report", "--root_dir=killed").out
    assert "| BC | 2,000 | 3 | 0 |" in table and table == cli("report", "--root_dir=unbroken").out


@pytest.mark.parametrize("name", ["sweep.json", "example_pendulum/bc/seed0/failure.txt"])
def test_a_sweep_replaces_no_file_of_someone_elses(cli, name):
    Path("study", name).parent.mkdir(parents=True)
    Path("study", name).write_text('{"method": "grid"}')
    assert "not this sweep's" in cli("sweep", *SWEEP, "--root_dir=study", status=2).err
    assert contents("study") == {name: b'{"method": "grid"}'}


@pytest.mark.slow
def test_seeds_trained_together_get_the_folders_that_they_would_alone(cli):
    command = ["sweep", *SWEEP, "--seeds=3,4", "--workers=1"]
    Path("together/example_pendulum/bc/seed5").mkdir(parents=True)
    Path("together/example_pendulum/bc/seed5/run.json").write_text("{")
    printed = cli(*command, "--seeds=3,4,5", "--root_dir=together", "--together=3", status=1).err
    assert "seed5 FAILED" in printed and "seed4 finished" in printed
    cli(*command, "--seeds=4", "--root_dir=alone")
    alone, joined = (Path(name, "example_pendulum/bc/seed4") for name in ("alone", "together"))
    assert {path.name for path in alone.iterdir()} == {path.name for path in joined.iterdir()}
    returns = [read_rows(run / "eval.jsonl")[-1]["return_mean"] for run in (alone, joined)]
    assert returns[0] == pytest.approx(returns[1])
    log = (joined / "train.log").read_text()
    assert "seed4" in log and "seed3" not in log


TINY = [
    "--gin_file=quick/bc.gin",
    "--gin_bindings=Experiment.total_train_steps=2",
    "--gin_bindings=Experiment.jit_compile=False",
    "--gin_bindings=Experiment.n_eval_episodes=1",
    "--env_name=Pendulum-v1",
]


def write_log(path, reward):
    rows = np.random.default_rng(0).uniform(-1, 1, (40, 4))
    log = pd.DataFrame(rows, columns=["obs_0", "obs_1", "obs_2", "action"])
    log.assign(reward=reward, terminal=1).to_csv(path, index=False)


def test_runs_of_data_that_has_changed_are_neither_finished_nor_reported(cli, monkeypatch):
    def train_here(team, *options):
        workers._prepare(job := team[0])
        return [(job, "failed" if sweep_worker._train(job.root_dir) else None)]

    monkeypatch.setattr(workers, "run_team", train_here)
    write_log("a.csv", -1), write_log("b.csv", -1)
    command = ["sweep", *TINY, "--dataset=a.csv", "--dataset=b.csv", "--root_dir=s", "--workers=1"]
    cli(*command)
    before = cli("report", "--root_dir=s").out
    write_log("b.csv", -7)
    assert "b.csv had other contents when b/bc/seed0" in cli(*command, status=2).err
    printed = cli("report", "--root_dir=s").out
    assert "| b.csv | BC |  | 0 | 1 |" in printed and "out of date" in printed
    write_log("b.csv", -1)
    assert "2 have already finished" in cli(*command).err
    assert cli("report", "--root_dir=s").out == before
    write_log("b.csv", -7)
    assert "1 have already finished" in cli(*command, "--overwrite").err
    assert "| b.csv | the data |  |  |  | -7" in cli("report", "--root_dir=s").out


def test_a_worker_runs_no_file_of_the_datasets_folder(cli, tmp_path, monkeypatch):
    Path("data").mkdir()
    write_log("data/log.csv", -1)
    for name in ("filelock", "sitecustomize"):
        Path(f"data/{name}.py").write_text("open('ran', 'w')\n")
    monkeypatch.chdir("data")
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])  # As after `import my_agent`.
    cli("sweep", *TINY, "--dataset=.", "--root_dir=../study")
    assert not Path("ran").exists()


@pytest.mark.slow
def test_nor_does_a_worker_on_ray(tmp_path):
    pytest.importorskip("ray")
    Path("data").mkdir()
    write_log("data/log.csv", -1)
    Path("data/gin.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    flags = [*TINY, "--dataset=.", "--root_dir=../study"]
    run_isolated(cluster_scenarios.sweep_on_ray_from_within, "data", *flags)
    assert list(Path("study").glob("*/bc/seed0/eval.jsonl")) and not Path("ran").exists()
