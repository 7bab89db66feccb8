"""What each release promised. The stored files are never regenerated: a new one adds its own."""

import dataclasses
import importlib
import inspect
import json
import re
import shutil
import sys

import numpy as np
import pytest

import tf_offrl as rl
from tests.support import PROJECT, close
from tf_offrl.agents import AGENT_MODULES
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.layouts import nest
from tf_offrl.runs import checkpoints

RELEASES = {
    path.stem.removeprefix("names_"): json.loads(path.read_text())
    for path in sorted((PROJECT / "tests/stored").glob("names_*.json"))
}
RUNS = PROJECT / "tests/stored/format_1/agents"
STORED = sorted(path.parent.name for path in RUNS.glob("*/run.json"))
BY_DEFAULT = (
    *("bc_channels_first", "brac_dual", "custom", "diffuser_goal", "fqf_online", "rebrac"),  # 1.0.0
    *("discrete_iql", "mopo"),  # 1.1.0
)
# In 2.0.0. A stored run keeps its own value of each: see tests/config/test_migrations.py.
CHANGED_DEFAULTS = {"normalize_observations", "reward_tune", "critic_layer_norm", "alpha_threshold"}
# Removed with an upgrade step in CHANGELOG.md, or never shown by the manual.
RETIRED = {"rules", "init_from", "frames", "from_json", "to_json"}


def promised(kind):
    return [(release, name) for release, names in RELEASES.items() for name in names[kind]]


def test_each_name_is_stored_with_a_release_or_announced_for_the_next():
    assert rl.__version__ in RELEASES
    new = {f"tf_offrl.{name}" for name in rl.__all__} - {name for _, name in promised("python")}
    unreleased = (PROJECT / "CHANGELOG.md").read_text().partition(f"## {rl.__version__}")[0]
    assert not [name for name in new if name.removeprefix("tf_offrl.") not in unreleased]


@pytest.mark.parametrize(("release", "name"), promised("python"))
def test_python_names_and_their_parameters_stay(release, name):
    module, _, attribute = name.rpartition(".")
    if module == "tf_offrl.tf_agents" and not importlib.util.find_spec("tf_agents"):
        pytest.skip("needs the tf-agents extra")
    found = getattr(importlib.import_module(module), attribute)
    released = RELEASES[release]["python"][name]
    assert not [
        member
        for member in released.get("members", ())
        if not hasattr(found, member) and member not in RETIRED
    ]
    if "parameters" not in released:
        return
    now = inspect.signature(found).parameters
    positional = [key for key, kind in released["parameters"] if kind == "POSITIONAL_OR_KEYWORD"]
    positional = [key for key in positional if key not in RETIRED]
    if attribute == "Dataset":  # The manual makes one only through functions.
        return
    assert list(now)[: len(positional)] == positional
    known = {key for key, _ in released["parameters"]} - RETIRED
    assert known <= set(now)
    added = [now[key] for key in set(now) - known]
    assert not [p for p in added if p.default is p.empty and p.kind is not p.VAR_KEYWORD]


@pytest.mark.parametrize(("release", "section"), promised("gin"))
def test_gin_names_and_their_defaults_stay(release, section):
    settings = Experiment if section == "Experiment" else getattr(rl, section)
    defaults = {field.name: field.default for field in dataclasses.fields(settings)}
    released = RELEASES[release]["gin"][section]
    if (release, section) == ("1.0.0", "FQE"):
        # Its discount valued the wrong thing, and these follow from that.
        corrected = ("discount", "train_steps", "critic_learning_rate", "update_rate")
        released = released | {name: defaults[name] for name in corrected}
    kept = released.keys() - RETIRED - (CHANGED_DEFAULTS if release < "2" else set())
    assert set(released) - RETIRED <= set(defaults)
    assert {n: json.loads(json.dumps(defaults[n])) for n in kept} == {n: released[n] for n in kept}


@pytest.mark.parametrize(("release", "command"), promised("flags"))
def test_flags_stay(cli, release, command):
    offered = re.findall(r"^  --(?:\[no\])?(\w+)", cli(command, "--help").out, re.M)
    assert set(RELEASES[release]["flags"][command]) <= set(offered)
    assert (PROJECT / f"run/{command}.py").is_file()


def test_gin_files_stay():
    assert not [name for _, name in promised("gin_files") if not (PROJECT / name).is_file()]


def test_every_released_agent_has_a_stored_run():
    configs = (PROJECT / "tests/stored").rglob("config.json")
    stored = {json.loads(path.read_text())["Experiment"]["agent"] for path in configs}
    assert set(AGENT_MODULES) & {name for _, name in promised("gin")} <= stored


def released_dataset(name):
    """1.0.0 was given these pixels as uint8, took them for numbers, and stored them as floats."""
    dataset = rl.load_dataset(RUNS / "datasets" / name)
    if name not in ("image_in_dict", "channels_first"):
        return dataset
    parts = dataset.observation_layout.parts
    nested = dataset.observation_layout.unflatten(dataset.observations)
    arrays = [part.pick(nested) for part in parts]
    layout = rl.Dataset.from_arrays(
        nest(
            [
                (p.path, a.astype("u1" if a.ndim > 2 else "f4"))
                for p, a in zip(parts, arrays, strict=True)
            ],
            dict,
            tuple,
        ),
        *np.zeros((2, len(arrays[0]))),
    ).observation_layout
    assert layout.has_images
    return dataclasses.replace(
        dataset, observations=layout.flatten(arrays), observation_layout=layout
    )


def last_checkpoint(root_dir):
    values = {}
    checkpoints.restore(root_dir / "checkpoints", 6, values.update)
    return values


@pytest.mark.contract
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in BY_DEFAULT)) for n in STORED]
)
def test_a_released_run_loads_acts_alike_and_resumes(name, tmp_path, monkeypatch):
    shutil.copytree(RUNS / name, tmp_path / "run")
    monkeypatch.syspath_prepend(RUNS)
    monkeypatch.delitem(sys.modules, "my_agent", raising=False)
    expected, run = json.loads((RUNS / name / "expected.json").read_text()), rl.Run("run")
    for label, released in expected["actions"].items():
        if label != "explore" or name == "fqf_online":
            policy, inputs = run.policy(3, label), expected.get("inputs", {})
            close([policy(expected["observations"], **inputs) for _ in released], released)

    (tmp_path / "run/checkpoints/ckpt-6.index").unlink()
    options = {"save_freq": 3, "n_eval_episodes": 0, "jit_compile": False}
    if expected["dataset"]:
        rl.train(run.settings, released_dataset(expected["dataset"]), "run", **options)
    else:
        rl.train_online(run.settings, "CartPole-v1", "run", run.experiment.online, **options)
    found, released = last_checkpoint(tmp_path / "run"), last_checkpoint(RUNS / name)
    assert found.keys() == released.keys()  # The names in checkpoints are part of the format.
    # A softmax ignores this bias, and Adam turns its gradient of pure rounding into steps.
    for key in found.keys() - {"agent/guidance/mlp/last/bias"}:
        np.testing.assert_allclose(found[key], released[key], 1e-4, 1e-5, err_msg=key)
    sys.modules.pop("my_agent", None)


def test_a_run_of_format_1_still_opens_acts_and_resumes(cli, tmp_path):
    shutil.copytree(PROJECT / "tests/stored/format_1", tmp_path, dirs_exist_ok=True)
    expected = json.loads((tmp_path / "expected.json").read_text())
    close(rl.load_policy("run")(expected["observations"]), expected["actions"])
    cli(
        "train_offline",
        "--gin_file=run/config.gin",
        "--root_dir=run",
        "--dataset=dataset",
        "--total_train_steps=8",
    )
    close(rl.load_policy("run")(expected["observations"]), expected["actions_at_step_8"], 1e-4)


def test_a_run_of_format_2_still_opens_acts_and_resumes(cli, tmp_path):
    """Written by 2.0.0: SVG on a table, with a history, a mixed action and both kinds of limit."""
    stored = PROJECT / "tests/stored/format_2"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    expected, policy = json.loads((stored / "expected.json").read_text()), rl.load_policy("run")
    close([policy(expected["observations"]) for _ in range(2)], expected["actions"])
    (tmp_path / "run/checkpoints/ckpt-6.index").unlink()
    printed = cli("train_offline", "--gin_file=tank.gin", "--dataset=tank.csv", "--root_dir=run")
    assert "from step 3" in printed.err
    found, released = last_checkpoint(tmp_path / "run"), last_checkpoint(stored / "run")
    assert found.keys() == released.keys()
    for key in found:
        np.testing.assert_allclose(found[key], released[key], 1e-4, 1e-5, err_msg=key)
