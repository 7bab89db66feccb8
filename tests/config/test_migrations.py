"""Programs that were written for 1.0.0 or 1.1.0, run again today."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import tf_offrl as rl
from tests.support import PROJECT, close, toy_dataset, train_briefly
from tests.tiny_agents import tiny
from tf_offrl.config import gin_reader, stored_config
from tf_offrl.runs import resume
from tf_offrl.runs.directory import RunDirectory

RUNS = PROJECT / "tests/stored/format_1/agents"
RELEASED = json.loads((PROJECT / "tf_offrl/config/released_settings.json").read_text())
PRESETS = [
    pytest.param(agent, file, values, id=f"{file}-{index}")
    for agent, files in RELEASED["presets"].items()
    for file, versions in files.items()
    for index, values in enumerate(versions)
]


def stored_program(release):
    """A released quick preset, run by name on a table. The 1.1.0 one has categories and a clock."""
    shutil.copytree(PROJECT / "tests/stored/programs" / release, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def as_written(run):
    """The run's settings, from a program that names only those that were not the default."""
    stored, name = RunDirectory(run.root_dir).read_config(), type(run.settings).__name__
    defaults = RELEASED["defaults"].get(name, RELEASED["defaults"]["AgentSettings"])
    return type(run.settings)(**{k: v for k, v in stored[name].items() if v != defaults.get(k)})


def resumed_agent(agent, run):
    experiment = dataclasses.replace(run.experiment, agent=agent)
    return resume.resolve_resumed(experiment, RunDirectory(run.root_dir)).agent


@pytest.mark.parametrize("release", ["1.0.0", "1.1.0"])
def test_a_released_command_resumes_its_run_and_gets_the_same_actions(cli, release):
    expected = stored_program(release)
    command, observations = ("train_offline", *expected["flags"]), expected["observations"]
    assert "has already finished" in cli(*command, "--total_train_steps=4").err
    close(rl.load_policy("run")(observations), expected["actions"])
    cli(*command, "--total_train_steps=8")  # The run is no longer as that release wrote it.
    close(rl.load_policy("run")(observations), expected["actions_at_step_8"], 1e-4)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("critic_layer_norm=True", "critic_layer_norm was False and is now True"),
        ("alpha=2.5", "alpha was 200.0 and is now 2.5"),
    ],
)
def test_a_setting_that_the_command_changes_is_still_refused(cli, binding, message):
    flags = (*stored_program("1.1.0")["flags"], f"--gin_bindings=TD3BC.{binding}")
    printed = cli("train_offline", *flags, "--total_train_steps=4", status=2).err
    assert f"different run: TD3BC.{message}. Undo" in printed


@pytest.mark.parametrize("name", sorted(path.parent.name for path in RUNS.glob("*/run.json")))
def test_what_a_python_program_left_unset_keeps_its_stored_value(name, monkeypatch):
    monkeypatch.syspath_prepend(RUNS)
    run = rl.Run(RUNS / name)
    assert resumed_agent(as_written(run), run) == run.settings
    sys.modules.pop("my_agent", None)


def test_a_python_program_that_changes_or_drops_a_setting_is_still_refused():
    run = rl.Run(RUNS / "iql")
    given = {name: getattr(run.settings, name) for name in as_written(run).given_}
    with pytest.raises(rl.InputError, match="run: IQL.reward_tune was 'return_range' and is now"):
        resumed_agent(rl.IQL(**given, reward_tune="mean_abs"), run)
    del given["batch_size"]
    with pytest.raises(rl.InputError, match="run: IQL.batch_size was 8 and is now 256. Undo"):
        resumed_agent(rl.IQL(**given), run)


@pytest.mark.parametrize(("agent", "file", "values"), PRESETS)
def test_every_released_preset_resumes_by_name(agent, file, values):
    today = gin_reader.parse([file], online=True)
    stored = stored_config.to_json(today) | {agent: dict(RELEASED["defaults"][agent])}
    stored["Experiment"]["n_train"] = None
    for name, value in values.items():
        section, setting = name.split(".")
        stored[section][setting] = value
    Path("config.json").write_text(json.dumps(stored))
    info = json.loads((RUNS / "rebrac/run.json").read_text())
    Path("run.json").write_text(json.dumps(info | {"first_train_steps": None}))
    resumed = resume.resolve_resumed(today, RunDirectory("."))
    assert resumed.agent == stored_config.from_json(stored, Path()).agent


def test_a_new_run_does_not_take_an_unset_setting_for_an_old_default():
    train_briefly(agent=tiny(rl.BC, normalize_observations=False))
    with pytest.raises(rl.InputError, match="normalize_observations was False and is now True"):
        train_briefly(agent=tiny(rl.BC))


def test_a_run_that_starts_from_a_released_one_keeps_its_units_and_networks():
    parent = rl.Run(RUNS / "iql")
    dataset = RUNS / "datasets" / json.loads((RUNS / "iql/expected.json").read_text())["dataset"]
    options = {"init_from": parent.root_dir, "jit_compile": False, "n_eval_episodes": 0}
    for _ in ("starts", "resumes"):
        run = rl.train(as_written(parent), dataset, "run", **options)
        assert run.settings == parent.settings
    with pytest.raises(rl.InputError, match="IQL.normalize_observations cannot change"):
        rl.train(tiny(rl.IQL, normalize_observations=True), toy_dataset(), "other", **options)


def test_a_released_run_goes_on_reading_its_table_as_it_did(cli):
    """Its log has a hole, a time limit, a wild cell and copies, which a new run would all mend."""
    shutil.copytree(PROJECT / "tests/stored/format_1/misread", ".", dirs_exist_ok=True)
    with pytest.raises(rl.InputError, match="-9999"):
        rl.load_dataset("log.csv")
    today = rl.load_dataset("log.csv", columns=rl.TableColumns(keep_extremes=True))
    assert not today.terminated.any() and today.n_episodes == 6
    cli("predict", "--root_dir=run", "--dataset=log.csv", "--output=now.csv")
    now, then = (np.genfromtxt(name, delimiter=",", names=True) for name in ("now.csv", "then.csv"))
    np.testing.assert_allclose(now["policy_action"], then["policy_action"], rtol=1e-5)
    flags = ("--gin_file=run/config.gin", "--root_dir=run", "--dataset=log.csv")
    assert "Resuming" in cli("train_offline", *flags, "--total_train_steps=4").err
    agent = dataclasses.replace(rl.Run("run").settings, train_steps=6)
    assert rl.train(agent, today, "run", holdout=0.4, jit_compile=False).steps[-1] == 6
