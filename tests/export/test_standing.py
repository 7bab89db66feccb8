"""Checkpoints that should not go into service."""

import json
import shutil
from pathlib import Path

import pytest

import tf_offrl as rl
from tests.support import toy_dataset
from tf_offrl.runs.directory import as_lines
from tf_offrl.workflows.export_policy import export


def described():
    return json.loads(Path("policy/policy.json").read_text())


def improved(bc_run, verdict):
    """A folder as `improve` leaves it, with the chosen run and one other."""
    for place in ("a", "a/candidates/chosen/seed0", "a/candidates/other/seed0"):
        shutil.copytree(bc_run.root_dir, place)
    result = {"root_dir": "candidates/chosen/seed0", "step": 30, "policy": bc_run.policy().label}
    record = {"tf_offrl_improve": 1, "result": result | {"verdict": verdict}}
    Path("a/improve.json").write_text(json.dumps(record))


def test_a_diverged_checkpoint_needs_force_and_an_earlier_one_does_not(cli):
    small = {"actor_layers": (8,), "critic_layers": (8,), "batch_size": 8}
    settings = rl.TD3BC(train_steps=2, **small)
    run = rl.train(settings, toy_dataset(), "run", save_freq=1, jit_compile=False)
    first, last = run.metrics
    Path("run/metrics.jsonl").write_text(as_lines([first, last | {"q_mean": 3.5e6}]))
    command = ("export_policy", "--root_dir=run", "--output=policy")
    assert "had diverged" in cli(*command, status=2).err and not Path("policy").exists()
    cli(*command, "--checkpoint=1")
    assert (described()["verdict"], described()["diverged"]) == (None, False)
    assert "had diverged" in cli(*command, "--overwrite", "--force").err
    assert (described()["step"], described()["diverged"]) == (2, True)


@pytest.mark.parametrize("root_dir", ["a", "a/candidates/chosen/seed0"])
@pytest.mark.parametrize("verdict", ["better", "cannot_tell"])
def test_only_what_improve_proved_is_exported_unforced(cli, bc_run, root_dir, verdict):
    improved(bc_run, verdict)
    command = ["export_policy", f"--root_dir={root_dir}", "--output=policy"]
    if verdict != "better":
        assert '"cannot tell"' in cli(*command, status=2).err and not Path("policy").exists()
        command.append("--force")
    cli(*command)
    assert described()["verdict"] == verdict


@pytest.mark.parametrize(
    "flags",
    [
        ["--root_dir=a/candidates/other/seed0"],
        ["--root_dir=a/candidates/chosen/seed0", "--checkpoint=20"],
        ["--root_dir=a", "--policy=sample"],
    ],
)
def test_a_verdict_holds_for_no_other_run_step_or_policy(cli, bc_run, flags):
    improved(bc_run, "better")
    assert "has not proved" in cli("export_policy", *flags, "--output=policy", status=2).err


def test_a_caller_may_give_the_verdict(bc_run):
    improved(bc_run, "cannot_tell")
    with pytest.raises(rl.InputError, match="worse"):
        export(bc_run, Path("policy"), verdict="worse")
    assert export(rl.Run("a"), Path("policy"), verdict="better")["verdict"] == "better"
