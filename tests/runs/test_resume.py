import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import tf_offrl as rl
from tests.support import contents, toy_dataset, train_briefly
from tests.tiny_agents import tiny
from tf_offrl.runs.directory import RunDirectory


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--gin_bindings=BC.batch_size=4", "BC.batch_size was 16 and is now 4"),
        ("--seed=1", "Experiment.seed was 0"),
        ("--total_train_steps=20", "total_train_steps was 30"),
        ("--dataset=other.npz", "had other contents"),
    ],
)
def test_a_changed_run_is_refused_and_left_alone(cli, copy, tmp_path, change, message):
    np.savez("other.npz", obs=np.ones((4, 3)), action=np.linspace(-2, 2, 4), reward=np.ones(4))
    before = {path: path.read_bytes() for path in tmp_path.glob("run/*.*") if path.name != ".lock"}
    assert message in cli(*copy, change, status=2).err
    assert before == {path: path.read_bytes() for path in before}


def test_scaled_phases_are_kept_when_the_run_is_lengthened():
    settings = tiny(rl.BRACPrimal, train_steps=100, behavior_steps=50, warm_start_steps=0)
    for total in (10, 14, 14):
        run = rl.train(settings, toy_dataset(), "run", total_train_steps=total, jit_compile=False)
    assert [(row["step"], row["phase"]) for row in run.metrics] == [
        (5, "behavior"),
        (10, "main"),
        (14, "main"),
    ]


def test_a_second_process_is_refused(cli, copy):
    with RunDirectory("run").locked():
        assert "Another process" in cli(*copy, status=2).err


def test_a_rerun_says_that_the_run_has_finished(cli, copy):
    assert "has already finished, at step 30" in cli(*copy).err


@pytest.mark.parametrize("evaluates", [True, False])
def test_a_run_whose_checkpoints_were_pruned_is_not_trained_over(cli, copy, evaluates):
    shutil.rmtree("run/checkpoints")
    if not evaluates:
        Path("run/eval.jsonl").write_text("")
    before = contents("run")
    assert "checkpoints are gone" in cli(*copy, "--n_eval_episodes=0", status=2).err
    assert contents("run") == before


def test_overwrite_starts_again_and_deletes_only_the_runs_own_files(cli, copy):
    theirs = ["notes.txt", "checkpoints/best.index", "tensorboard/profile.pb", "selection.png"]
    for name in theirs:
        Path("run", name).write_text("mine")
    before = contents("run")
    cli(*copy, "--overwrite", "--dataset=typo.csv", status=2)
    assert contents("run") == before
    cli(*copy, "--overwrite", "--total_train_steps=5", "--seed=1", "--n_eval_episodes=0")
    run = rl.Run("run")
    assert (run.steps, run.evaluations, len(run.metrics)) == ([5], [], 1)
    assert all(Path("run", name).read_text() == "mine" for name in theirs)


@pytest.mark.parametrize("name", ["run.json", "config.json", "eval.jsonl", ".lock"])
@pytest.mark.parametrize("options", [{}, {"overwrite": True}])
def test_someone_elses_files_are_never_trained_over(name, options):
    Path("run").mkdir()
    Path("run", name).write_text('{"mine": 1}')
    with pytest.raises(rl.InputError, match="not a run"):
        train_briefly(**options)
    assert Path("run", name).read_text() == '{"mine": 1}'


def test_an_agents_warnings_outlive_a_resume_and_reach_the_report(cli, copy, bc_run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(type(bc_run.build_agent()), "warnings", lambda self, metrics: ["Q ran away."])
        cli(*copy, "--total_train_steps=32")
    closing = cli(*copy, "--total_train_steps=34").err.partition("Finished at")[2]
    assert "At step 32: Q ran away." in closing
    assert "| run | 32 | Q ran away. |" in cli("report", "--root_dir=run").out


def test_a_longer_run_says_what_becomes_of_its_schedules(capsys):
    schedule = keras.optimizers.schedules.CosineDecay(1.0, 2, alpha=0.001)
    settings = tiny(rl.IQL, train_steps=2, actor_learning_rate=0.01, value_learning_rate=schedule)
    for total in (2, 4):
        train_briefly(agent=settings, total_train_steps=total)
    printed = capsys.readouterr().err
    assert re.search(r"actor_optimizer now spans .* rises from 0 to 0.005\.", printed)
    assert "value_optimizer keeps its schedule, which is not stretched. It is at 0.001" in printed
