import csv
import io
import json
import shutil

import pytest

from tests.support import run_isolated
from tests.workflows import cluster_scenarios
from tf_offrl.workflows.report import table_formats

SWEEP = [
    "--gin_file=quick/bc.gin",
    "--gin_bindings=Experiment.total_train_steps=2000",
    "--gin_bindings=Experiment.n_eval_episodes=2",
]


def fake_run(bc_run, folder, seed, score, **settings):
    shutil.copytree(
        bc_run.root_dir, folder, ignore=shutil.ignore_patterns("checkpoints", "tensorboard")
    )
    config = json.loads((folder / "config.json").read_text())
    config["Experiment"]["seed"] = seed
    config["BC"] |= settings
    (folder / "config.json").write_text(json.dumps(config))
    rows = [(20, "main", 999), (30, "main", score), (30, "other", 999)][: 1 if score is None else 3]
    lines = [
        json.dumps({"step": s, "policy": p, "return_mean": 10.0 * v, "normalized_score": float(v)})
        for s, p, v in rows
    ]
    (folder / "eval.jsonl").write_text("\n".join(lines))


def test_a_report_pools_only_seeds_and_shows_what_is_missing(cli, bc_run, tmp_path):
    for seed, score in enumerate([10, 30, None]):
        fake_run(bc_run, tmp_path / f"runs/small/seed{seed}", seed, score)
    fake_run(bc_run, tmp_path / "runs/large/seed0", 0, 50, batch_size=64)
    (tmp_path / "runs/sweep.json").write_text('{"runs": ["large/seed0", "large/seed1"]}')
    printed = cli("report", "--root_dir=runs", "--output=report").out
    assert (
        "| example/pendulum | BC (batch_size=16) | 30 | 2 | 1 | 200.0 | 141.4 | 20.0 | 14.1 |"
        in printed
    )
    assert "| example/pendulum | BC (batch_size=64) | 30 | 1 | 1 | 500.0 |  | 50.0 |  |" in printed
    assert "| BC (batch_size=16) | 1 | 2 | 20.0 | 10.0 | 30.0 |" in printed
    assert "unfinished" in printed and "not started" in printed
    assert {"scores.tex", "scores.csv", "curves.png"} <= {
        path.name for path in (tmp_path / "report").iterdir()
    }


@pytest.mark.parametrize(("value", "n_pooled"), [(1, 2), (4, 1)])
def test_a_run_from_before_a_setting_existed_had_its_default(
    cli, bc_run, tmp_path, value, n_pooled
):
    fake_run(bc_run, tmp_path / "runs/new", 0, 10, frame_stack=value)
    fake_run(bc_run, tmp_path / "runs/old", 1, 30)
    config = json.loads((tmp_path / "runs/old/config.json").read_text())
    del config["BC"]["frame_stack"]
    (tmp_path / "runs/old/config.json").write_text(json.dumps(config))
    assert f"| 30 | {n_pooled} | 0 |" in cli("report", "--root_dir=runs").out


def test_users_text_stays_text():
    table = table_formats.Table("", ["name", "x"], [["=1+1|<b>_a_\n50% & \\x", -1.5]])
    assert r"| =1+1\|\<b\>\_a\_ 50% \& \\x | -1.5 |" in table_formats.to_markdown(table)
    assert r"\_a\_ 50\% \& \textbackslash{}x & -1.5" in table_formats.to_latex(table)
    assert list(csv.reader(io.StringIO(table_formats.to_csv(table))))[1] == [
        "'" + table.rows[0][0],
        "-1.5",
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
    ]
    printed = cli(*command, status=1).err
    assert (
        "missing.csv/bc/seed0 FAILED: The dataset missing.csv" in printed
        and "pendulum/bc/seed0 finished" in printed
    )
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
