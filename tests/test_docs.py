"""The manual's own commands and examples."""

import re
import runpy
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf

import tf_offrl
from tests.support import PROJECT, script

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_gin_files_exist(page):
    text = page.read_text()
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    for name in re.findall(r"gin_configs/[\w/]+\.gin", text):
        assert (PROJECT / name).exists(), name


@pytest.mark.learning
def test_the_tutorial_ends_with_a_policy_that_holds_the_temperature(cli, tmp_path):
    shutil.copytree(PROJECT / "docs/examples", tmp_path / "docs/examples")
    blocks = re.findall(r"```sh\n(.*?)```", (PROJECT / "docs/tutorial.md").read_text(), re.DOTALL)
    commands = [
        shlex.split(line) for block in blocks for line in block.replace("\\\n", " ").splitlines()
    ]
    heater = runpy.run_path(commands[0][1], run_name="__main__")
    for _, program, *flags in commands[1:]:
        cli(program.removeprefix("run/").removesuffix(".py"), *flags)
    loaded = tf.saved_model.load("heater_policy")
    room, errors = 14.0, []
    for _ in range(40):
        power = loaded.signatures["serving_default"](observation=tf.constant([[room, 2.0]]))[
            "action"
        ]
        room, _ = heater["step"](room, 2.0, float(power[0, 0]))
        errors.append(abs(room - 21))
    assert len(commands) == 5 and np.mean(errors[10:]) < 0.5


def test_the_guides_agent_trains_from_outside_the_package_and_reloads(cli, tmp_path):
    (block,) = re.findall(r"```sh\n(.*?)```", (PROJECT / "docs/custom_agents.md").read_text(), re.S)
    copy, train = block.replace("\\\n", " ").splitlines()
    subprocess.run(copy.replace("tf_offrl/", f"'{PROJECT}'/tf_offrl/"), shell=True, check=True)
    cli("train_offline", *shlex.split(train)[2:])
    assert type(tf_offrl.Run("runs/mine").settings).__module__ == "my_agent"
    subprocess.run(
        [*script("export_policy"), "--root_dir=runs/mine", "--output=policy"], check=True
    )
