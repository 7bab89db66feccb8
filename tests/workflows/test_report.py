import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from tests.support import contents
from tf_offrl.workflows.report import table_formats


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


def edit(path, change):
    stored = json.loads(path.read_text())
    change(stored)
    path.write_text(json.dumps(stored))


def score_rows(cli):
    printed = cli("report", "--root_dir=runs", "--format=csv").out
    return [row for row in csv.DictReader(io.StringIO(printed)) if row["agent"] != "the data"]


def other_gravity(info):
    info["env_spec"] = json.dumps(json.loads(info["env_spec"]) | {"kwargs": {"g": 3}})


@pytest.mark.parametrize(
    ("seed", "name", "change", "shown"),
    [
        (0, "config", lambda c: c["TableColumns"].update(action=["u"]), "action=['u']"),
        (1, "config", lambda c: c["Experiment"].update(n_eval_episodes=9), "n_eval_episodes=9"),
        (0, "config", lambda c: c["Experiment"].update(strategy="single"), "strategy=single"),
        (1, "run", lambda info: info["dataset"].update(fingerprint="abc"), "fingerprint=abc"),
        (1, "run", other_gravity, "g=3"),
        (0, "run", lambda info: None, "run=runs/b"),
    ],
)
def test_every_run_is_in_one_row_whose_label_shows_what_differs(
    cli, bc_run, seed, name, change, shown
):
    fake_run(bc_run, Path("runs/a"), 0, 10)
    fake_run(bc_run, Path("runs/b"), seed, 30)
    edit(Path(f"runs/b/{name}.json"), change)
    labels = {row["return"]: row["dataset"] + row["agent"] for row in score_rows(cli)}
    assert labels.keys() == {"100.0", "300.0"} and shown in labels["300.0"]


def test_copies_subsamples_and_failed_reruns_stay_in_their_row(cli, bc_run):
    for seed in (0, 1):
        fake_run(bc_run, Path(f"runs/{seed}"), seed, 10 + 20 * seed)
        part = {"fingerprint": f"part {seed}", "whole_fingerprint": "whole"}
        edit(Path(f"runs/{seed}/run.json"), lambda info, part=part: info["dataset"].update(part))
    shutil.copytree("runs/0", "runs/backup")
    Path("runs/1/failure.txt").write_text("runs/1 holds a different run")
    assert [(row["seeds"], row["return"]) for row in score_rows(cli)] == [("2", "200.0")]


@pytest.mark.parametrize("name", ["scores.csv", "overall.tex", "curves.png"])
def test_a_report_replaces_an_earlier_report_and_nothing_else(cli, bc_run, name):
    fake_run(bc_run, Path("runs/a"), 0, 10)
    command = ["report", "--root_dir=runs", "--output=paper"]
    Path("paper").mkdir()
    Path("paper/problems.md").write_text("mine")
    cli(*command)
    cli(*command)
    assert Path("paper/problems.md").read_text() == "mine"
    Path("paper", name).write_text("mine")
    before = contents("paper")
    assert name in cli(*command, status=2).err and contents("paper") == before
