import csv
import io
import json
import re
import shutil
from pathlib import Path
from unittest.mock import ANY

import pytest

from tests.support import close, contents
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
    assert "| BC (batch_size=16) | 1 | 2 | 20.0 |  |  | 1 |" in printed
    assert "unfinished" in printed and "not started" in printed
    assert {"scores.tex", "scores.csv", "curves.png", "profiles.png"} <= {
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
    named = table_formats.Table("a|b", ["=c|d"], [[1]])  # Agents and datasets are named there too.
    assert table_formats.to_markdown(named).startswith("a\\|b\n\n| =c\\|d |")
    assert table_formats.to_csv(named).startswith("'=c|d")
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
        (1, "run", lambda info: info["dataset"].update(whole_fingerprint="abc"), "fingerprint=abc"),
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


def fake_study(bc_run, scores):
    """`scores` has each seed's, under the batch size that stands for an agent, and a dataset."""
    for (size, dataset), values in scores.items():
        for seed, score in enumerate(values):
            folder = Path(f"runs/{dataset}/{size}/seed{seed}")
            fake_run(bc_run, folder, seed, score, batch_size=size)
            data = {"source": dataset.partition("+")[0], "whole_fingerprint": dataset}
            edit(folder / "run.json", lambda info, data=data: info["dataset"].update(data))


def table(cli, name, *flags):
    printed = cli("report", "--root_dir=runs", "--format=csv", f"--table={name}", *flags).out
    return list(csv.reader(io.StringIO(printed.replace("BC (batch_size=", "("))))[1:]


def test_agents_are_compared_only_on_datasets_that_all_of_them_have(cli, bc_run):
    easy, hard = [90, 100, 110], [10, 20, 30]
    scores = {(1, "easy"): easy, (1, "hard"): hard, (2, "easy"): easy, (2, "hard"): [25, 40, 50]}
    fake_study(bc_run, scores | {(3, "easy"): [80, 80, 80], (2, "extra"): [0]})
    overall = table(cli, "overall")
    assert [row[:3] for row in overall] == [["(2)", "2", "6"], ["(1)", "2", "6"]]
    close([float(row[3]) for row in overall], [70, 60])  # The middle four of six.
    assert all(float(row[4]) < float(row[3]) < float(row[5]) for row in overall)
    ((agent, rival, chance, _, _),) = table(cli, "improvement")
    assert (agent, rival) == ("(2)", "(1)") and float(chance) == pytest.approx((1 / 2 + 8 / 9) / 2)
    shares = {row[0]: list(map(float, row[1:])) for row in table(cli, "profiles")}
    close([shares["20"], shares["100"]], [[4 / 6, 1], [1 / 6, 1 / 6]])
    printed = cli("report", "--root_dir=runs").out
    assert "lack some of these: BC (batch_size=3)." in printed and "lack them: extra." in printed
    assert re.search(r"\| hard \| \S* \| 20.0 ± 10.0 \| 38.3 ± 12.6 \|  \|", printed)
    assert re.search(r"\| mean \| \S* \|  \| 46.1 \|  \|", printed)
    assert r"20.0 $\pm$ 10.0" in cli("report", "--root_dir=runs", "--format=latex").out


def test_draws_of_one_task_are_pooled_on_request(cli, bc_run):
    fake_study(bc_run, {(1, "hop+a"): [60, 70], (1, "hop+b"): [80], (1, "hop2"): [110]})
    assert table(cli, "overall")[0][1:6] == ["3", "4", ANY, "", ""]
    assert "--pool_draws" in cli("report", "--root_dir=runs").err
    pooled = [row[:8] for row in table(cli, "scores", "--pool_draws") if row[1] == "BC"]
    assert pooled[0] == ["hop", "BC", "30", "3", "0", "700.0", "100.0", "70.0"] and len(pooled) == 2
    ((_, n_datasets, n_runs, mean, low, high, _),) = table(cli, "overall", "--pool=hop*")
    assert (n_datasets, n_runs) == ("1", "4") and float(low) < float(mean) == 75 < float(high)
    assert "matches no dataset" in cli("report", "--root_dir=runs", "--pool=x*", status=2).err


def test_another_policy_can_be_reported(cli, bc_run):
    fake_study(bc_run, {(1, "a"): [10, 30, None]})

    def rows(*flags):
        found = [row for row in table(cli, "scores", *flags) if row[1] != "the data"]
        return [(row[1], row[3], row[4], row[7], row[9]) for row in found]

    assert rows() == [("BC", "2", "1", "20.0", "main")]
    other = ("BC: other", "2", "1", "999.0", "other")
    assert rows("--policy=other") == rows("--policy=BC.other") == [other]
    assert rows("--policy=all") == [("BC: main", "2", "1", "20.0", "main"), other]
    for wrong in ("othr", "IQL.other"):
        printed = cli("report", "--root_dir=runs", f"--policy={wrong}", status=2).err
        assert "No run evaluated" in printed
