from pathlib import Path

import pytest

from tests.support import contents, run_isolated
from tests.workflows import cluster_scenarios
from tf_offrl.runs.directory import read_rows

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
